"""The public functions that hold rows out and judge a model on them."""

import warnings
from typing import TYPE_CHECKING

from calibration import names
from calibration.checks import Checks
from calibration.engines import Table, frame_of
from calibration.engines import split as splitting
from calibration.jobs.labelling import Tables
from calibration.model import GivenModels, opened_by_name
from calibration.names import OneOrMany
from calibration.outcome import Outcome
from calibration.settings.declaring import validated
from calibration.settings.grades import GivenGrades
from calibration.settings.groups import (
    BINS,
    TOLERANCE,
    Binning,
    LabelOptions,
    ReportOptions,
    SplitOptions,
)

if TYPE_CHECKING:
    from calibration.report import Report


def evaluate(
    table: Table,
    label: str | None = None,
    *,
    model: GivenModels | None = None,
    probability: OneOrMany = None,
    positive: object = None,
    classes: names.GivenClasses = None,
    weight: str | None = None,
    id: OneOrMany = None,
    label_input: Table | None = None,
    on: OneOrMany = None,
    unlabelled: str = "exclude",
    title: str | None = None,
    by: OneOrMany = None,
    over: str | None = None,
    grades: GivenGrades = None,
    bins: int = BINS,
    binning: Binning = "uniform",
    tolerance: float = TOLERANCE,
    search: bool = False,
    gate: OneOrMany = None,
    accept: OneOrMany = None,
) -> "Report":
    """Measure how well predictions can be taken as probabilities. No row comes to the driver.

    With neither `model` nor `probability`, it takes the column `probability`, and `score` where
    that is present. The label arguments are those of `train`.

    Args:
        model: A model or its path. It scores the table first, and supplies the label, ids and
            positive value. A dict by name gives `NAME_score` and `NAME_probability` for each.
        probability: The columns to evaluate, from any system. Values must lie in [0, 1]. Beside
            a model, they come first, and the model is compared with the first.
        positive: Of several classes, the one to set against the rest, in a report as for two.
        classes: With `probability` P, the classes whose columns P_CLASS are to be evaluated.
        title: The heading of the page.
        by: Segmentations, each a column or several joined by commas.
        over: A column of periods, such as months, for the trend.
        grades: Rating grades to count and test, as `score` takes them.
        bins: The number of reliability bins.
        binning: Bins of equal width, of equal weight, or of equal width in log odds.
        tolerance: The gap that matters to the verdict, as a share of the rarer outcome's
            predicted rate. A gap over 2 percentage points always matters.
        search: Look through each of the model's features for slices where it is off.
        gate: Rules such as `ece<0.03`, or `segments.abs_z<3.3` for every segment, and likewise
            `periods.`, `classes.`, `grades.` and `comparisons.`. A failed one raises nothing:
            see `passed`.
        accept: Checks that may fail without stopping the run, each `CHECK` or `CHECK:COLUMN`.

    >>> report = calibration.evaluate(this_year, model=model, by="plan", gate="auc>0.6")
    >>> report.passed, report.metrics["rows"] == len(this_year)
    (True, True)
    """
    from calibration.jobs.evaluating.evaluation import Evaluation

    label_options = validated(
        LabelOptions,
        label=label,
        positive=positive,
        classes=classes,
        weight=weight,
        id=id,
        on=on,
        unlabelled=unlabelled,
    )
    options = validated(
        ReportOptions,
        probability=probability,
        title=title,
        by=by,
        over=over,
        grades=grades,
        bins=bins,
        binning=binning,
        tolerance=tolerance,
        search=search,
        gate=gate,
    )
    models = {} if model is None else opened_by_name(model)
    records = [one.record for one in models.values()]
    outcome = Outcome.of(label_options, records, has_label_table=label_input is not None)
    checks = Checks(accept)
    evaluation = Evaluation.of(outcome, models, options, checks)
    report = evaluation.run(Tables.of(table, label_input, outcome, checks))
    for warning in report.metrics["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return report


def split(
    table: Table, share: float, *, id: OneOrMany = None, label: str | None = None, seed: int = 0
) -> tuple[Table, Table]:
    """Part a table into training rows and a holdout, by a hash that is the same on every engine.

    The rows of an id go to one side, and so do the copies of a row. Rows that are equal by chance,
    because the features have few combinations, are dealt one by one. A part can be split again.

    Args:
        share: The part of the ids, or else of the rows, to hold out, such as 0.3.
        id: The columns that identify a customer. A month or a date among them parts no customer.
        label: The column that says what happened. Copies agree in it, and that tells them from
            rows that are equal by chance. Without it, a column of two values stands in.

    >>> training, holdout = calibration.split(last_year, 0.3, id="customer_id", label="churned")
    >>> len(training) + len(holdout) == len(last_year), round(len(holdout) / len(last_year), 1)
    (True, 0.3)
    """
    options = validated(SplitOptions, share=str(share) if share is None else share, seed=seed)
    return splitting.split(frame_of(table), options.share, names.as_list(id), label, options.seed)
