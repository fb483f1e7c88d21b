"""The options that several commands and public functions share. api.py describes them in full.

Each command's own options, in jobs/, inherit the groups that it takes.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from calibration import limits
from calibration.checks import CHECKS
from calibration.settings.declaring import REQUIRED, Flag, declare
from calibration.settings.types import (
    AcceptedChecks,
    DayOrRunDate,
    HorizonText,
    LibraryParams,
    Name,
    Names,
    Number,
    Share,
    Value,
    WholeNumber,
)

MAX_ROWS = 1_000_000
Binning = Literal["uniform", "quantile", "logit"]
BINS, TOLERANCE = 20, 0.2
SHARE_ADVICE = "Give a number between 0 and 1, such as 0.3"
GRADES_METAVAR = "A=0.01,B=1|deciles|model"
GRADES_HELP = "Give each one's upper bound; or take the training rows' deciles, or those saved."


@dataclass(frozen=True)
class SplitOptions:
    """How the function `split` parts a table."""

    share: Share = declare(REQUIRED, advice=SHARE_ADVICE)
    id: Names = declare(())
    label: Name | None = declare(None)
    seed: int = declare(0)


@dataclass(frozen=True)
class RowOptions:
    """The options of every job that reads rows: the id columns, and the accepted checks."""

    id: Names = declare(
        (), Flag("COL", "A column that identifies a row or customer. A model remembers it.")
    )
    accept: AcceptedChecks = declare(
        (),
        Flag(
            "CHECK[:COL]",
            f"Go on though this check fails, for every column or for one: {', '.join(CHECKS)}.",
            "Gates",
        ),
    )


@dataclass(frozen=True)
class LabelOptions(RowOptions):
    """What is predicted. `Outcome.of` fills in the gaps from what a model remembers."""

    label: Name | None = declare(
        None, Flag("COL", "The column that says what happened. A model remembers it.", "Labels")
    )
    positive: Value = declare(
        None,
        Flag(
            "VALUE",
            "The label's value for the event. Not needed for 1, yes or true. Of several classes, "
            "the one that a report sets against the rest.",
            "Labels",
        ),
    )
    classes: Names = declare(
        (), Flag("A,B,C|all", "The label's classes, where it has 3 to 100.", "Labels")
    )
    weight: Name | None = declare(
        None,
        Flag(
            "COL", "A column of row weights. A model remembers it, and none turns it off.", "Labels"
        ),
    )
    on: Names = declare(
        (), Flag("COL[=LABEL_COL]", "A key of the labels' join. Default: the id.", "Labels")
    )
    unlabelled: Name = declare(
        "exclude",
        Flag(
            "exclude|negative|CLASS",
            "Leave out the rows that --label-input lacks, count them as negative, or give them "
            "one of several classes.",
            "Labels",
        ),
    )
    time: Name | None = declare(
        None, Flag("COL", "When a row's features were known. A model remembers it.", "Time")
    )
    horizon: HorizonText | None = declare(
        None,
        Flag(
            "90d|4w|3m",
            "How long after that the outcome takes to be known. A model remembers it.",
            "Time",
        ),
    )
    label_time: Name | None = declare(
        None,
        Flag(
            "COL",
            "--label-input lists events, at these times. A row is positive if one falls within "
            "its horizon.",
            "Time",
        ),
    )
    as_of: DayOrRunDate | None = declare(
        None,
        Flag(
            "DATE",
            "Outcomes are complete up to and including this day. Default: today, or the last "
            "event's day.",
            "Time",
        ),
        dated=True,
    )


@dataclass(frozen=True)
class ForestOptions:
    """How `train` grows its forest."""

    category: Names = declare((), Flag("COL", "A feature of numbers to read as categories."))
    forest: Value = declare("lightgbm", Flag("KIND", "One of {forests}."), key="forest.kind")
    forest_params: LibraryParams = declare({}, key="forest.params")
    category_rates: bool = declare(True)
    monotone: dict[Name, Annotated[WholeNumber, Field(ge=-1, le=1)]] = declare(
        {},
        Flag(
            "COL=1|-1",
            "As this feature rises, the probability never falls (1) or never rises (-1).",
        ),
        advice="Give 1 if the probability rises with it, or -1 if it falls, as in {'income': -1}",
    )


@dataclass(frozen=True)
class FittingOptions:
    """How `train` and `calibrate` draw their sample and fit the calibrator."""

    drop: Names = declare((), Flag("COL", "A column that is not a feature."))
    calibrator: str = declare(
        "auto", Flag("KIND", "One of auto, {calibrators}."), key="calibrator.kind"
    )
    calibrator_params: LibraryParams = declare({}, key="calibrator.params")
    base_rate: Share | None = declare(
        None,
        Flag(
            "P",
            "The true share of positives, where the table was balanced beforehand, or a long-run "
            "rate is wanted.",
            "Labels",
        ),
        advice="Give a share between 0 and 1, such as 0.03",
    )
    max_rows: Annotated[int, Field(ge=10, le=limits.SAMPLE_ROWS)] = declare(
        MAX_ROWS,
        key="sample.max_rows",
        advice=f"Give from 10 to the limit of {limits.SAMPLE_ROWS:,}",
    )
    seed: Annotated[int, Field(ge=0, lt=2**31)] = declare(0)
    grades: object = declare(
        None, Flag(GRADES_METAVAR, "Save rating grades in the model, and test them in any report.")
    )


@dataclass(frozen=True)
class SectionOptions:
    """What a report shows, whether `evaluate` makes it or `train` does on its holdout."""

    title: Name | None = declare(
        None, Flag("TEXT", "The heading of the page.", "Report"), dated=True
    )
    by: Names = declare(
        (), Flag("COL[,COL]", "Also evaluate each segment of these columns.", "Report")
    )
    over: Name | None = declare(
        None, Flag("COL", "Report by this column's periods, in place of the time's.", "Report")
    )
    grades: object = declare(
        None, Flag(GRADES_METAVAR, f"Test each rating grade. {GRADES_HELP}", "Report")
    )
    bins: Annotated[int, Field(ge=1, le=limits.BINS)] = declare(
        BINS,
        Flag("N", "The number of reliability bins.", "Report"),
        advice=f"Give a whole number from 1 to the limit of {limits.BINS:,}",
    )
    binning: Binning = declare(
        "uniform", Flag("uniform|quantile|logit", "logit suits rare events.", "Report")
    )
    tolerance: Annotated[Number, Field(gt=0, le=1)] = declare(
        TOLERANCE,
        Flag(
            "SHARE",
            "The gap that matters to the verdict, as a share of the rarer outcome's predicted "
            "rate.",
            "Report",
        ),
        advice="Give a share above 0 and at most 1, such as 0.1",
    )
    search: bool = declare(False)


@dataclass(frozen=True)
class ReportOptions(SectionOptions):
    """What `evaluate` judges and shows."""

    probability: Names = declare(
        (),
        Flag("COL", "A column of probabilities to evaluate. Beside a model, the two are compared."),
    )
    search: bool = declare(
        False, Flag(None, "Look through each feature for slices where the model is off.", "Report")
    )
    gate: Names = declare(
        (),
        Flag(
            "RULE",
            "End with status 3 unless this holds, such as 'ece<0.03' or 'gini>0.4'. Any metric of "
            "the report will do, and 'segments.abs_z<3.3' judges every segment. So do 'periods.', "
            "'classes.', 'grades.' and 'comparisons.' for those.",
            "Gates",
        ),
    )
