"""The public functions that hold rows out and judge a model on them."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING

from calibration import names
from calibration.model import Model
from calibration.names import OneOrMany
from calibration.settings.declaring import from_arguments
from calibration.settings.grades import GivenGrades
from calibration.settings.groups import BINS, TOLERANCE, Binning, ReportOptions, Unlabelled
from calibration.workflows import models, splitting
from calibration.workflows.label_columns import LabelColumns
from calibration.workflows.tables import Frame, Tables

if TYPE_CHECKING:
    from calibration.report import Report


def evaluate(
    table: Frame,
    label: str | None = None,
    *,
    model: Model | Mapping[str, Model] | None = None,
    probability: OneOrMany = None,
    positive: object = None,
    weight: str | None = None,
    id: OneOrMany = None,
    label_input: Frame | None = None,
    on: OneOrMany = None,
    unlabelled: Unlabelled = "exclude",
    by: OneOrMany = None,
    over: str | None = None,
    grades: GivenGrades = None,
    bins: int = BINS,
    binning: Binning = "uniform",
    tolerance: float = TOLERANCE,
    search: bool = False,
    gate: OneOrMany = None,
) -> "Report":
    """Measure how well predictions can be taken as probabilities. No row comes to the driver.

    With neither `model` nor `probability`, it takes the column `probability`, and `score` where
    that is present. The label arguments are those of `train`.

    Args:
        model: Scores the table first, and supplies the label, ids and positive value. A dict of
            models by name gives the columns `NAME_score` and `NAME_probability` for each.
        probability: The columns to evaluate, from any system. Values must lie in [0, 1].
        by: Segmentations, each a column or several joined by commas.
        over: A column of periods, such as months, for the trend.
        grades: Rating grades to count and test, as `score` takes them.
        bins: The number of reliability bins.
        binning: Bins of equal width, of equal weight, or of equal width in log odds.
        tolerance: The gap that matters to the verdict, as a share of the rarer outcome's
            predicted rate. A gap over 2 percentage points always matters.
        search: Look through each of the model's features for slices where it is off.
        gate: Rules such as `ece<0.03`, or `segments.abs_z<3.3` for every segment. A failed one
            raises nothing: see `Report.passed`.

    >>> report = calibration.evaluate(this_year, model=model, by="plan", gate="auc>0.6")
    >>> report.passed, report.metrics["rows"] == len(this_year)
    (True, True)
    """
    arguments = dict(locals())
    from calibration.workflows.evaluate import Evaluation

    by_name = {} if model is None else models.by_name(model)
    options = from_arguments(ReportOptions, arguments)
    report = Evaluation(
        LabelColumns.from_arguments(arguments, by_name.values()), by_name, options
    ).run(Tables(table, label_input))
    for warning in report.metrics["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return report


def split(
    table: Frame, share: float, *, id: OneOrMany = None, label: str | None = None, seed: int = 0
) -> tuple[Frame, Frame]:
    """Part a table into training rows and a holdout, by a hash that is the same on every engine.

    The rows of an id go to one side, and so do the copies of a row. Rows that are equal by chance,
    because the features have few combinations, are dealt one by one.

    Args:
        share: The part of the ids, or else of the rows, to hold out, such as 0.3.
        id: The columns that identify a customer.
        label: The column that says what happened. Copies agree in it, and that tells them from
            rows that are equal by chance. Without it, a column of two values stands in.

    >>> training, holdout = calibration.split(last_year, 0.3, id="customer_id", label="churned")
    >>> len(training) + len(holdout) == len(last_year), round(len(holdout) / len(last_year), 1)
    (True, 0.3)
    """
    return splitting.split(table, share, names.as_list(id), label, seed)
