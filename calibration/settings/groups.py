"""The options that the public functions and the commands share. api/ describes them in full."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from calibration import limits
from calibration.settings.declaring import (
    FITTING,
    LABELLED,
    READING,
    REPORTING,
    Flag,
    Name,
    Names,
    Params,
    declare,
)

MAX_ROWS = 1_000_000
Binning = Literal["uniform", "quantile", "logit"]
BINS, TOLERANCE = 20, 0.2
ReasonGroups = dict[Name, Names]
_GRADES = "A=0.01,B=1|deciles|model"
_BOUNDS = "Give each one's upper bound; or take the training rows' deciles, or those saved."
_GATE_HELP = {
    "score": "Publish only if this holds, such as 'max_feature_psi<0.1'. Metrics: rows, "
    "mean_probability, expected_auc, psi, max_feature_psi, max_null_shift, max_unseen_share, "
    "max_outside_share, repeated_id_share. 'features.COL.psi<0.1' judges one feature, and "
    "'NAME.psi<0.2' one of --models.",
    "evaluate": "End with status 3 unless this holds, such as 'ece<0.03' or 'gini>0.4'. Any metric "
    "of the report will do, and 'segments.abs_z<3.3' judges every segment. So do "
    "'periods.', 'classes.', 'grades.' and 'comparisons.' for those.",
}
Share = Annotated[float, Field(gt=0, lt=1)]
SHARE_ADVICE = "Give a number between 0 and 1, such as 0.3"
# pydantic would read True as 1. As text, it is refused.
_NO_SWITCH = BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)


@dataclass(frozen=True)
class SplitOptions:
    share: Share = declare(0.5, advice=SHARE_ADVICE)
    seed: int = declare(0)


@dataclass(frozen=True)
class LabelOptions:
    id: Names = declare(
        (),
        Flag(READING, "COL", "A column that identifies a row or customer. A model remembers it."),
    )
    label: Name | None = declare(
        None,
        Flag(
            LABELLED, "COL", "The column that says what happened. A model remembers it.", "Labels"
        ),
    )
    positive: Any = declare(
        None,
        Flag(
            READING,
            "VALUE",
            {
                **dict.fromkeys(
                    LABELLED,
                    "The label's value for the event. Not needed for 1, yes or true. Of several "
                    "classes, the one that a report sets against the rest.",
                ),
                "score": "Of several classes, the one that probability, grade and reasons are for.",
            },
            "Labels",
        ),
    )
    classes: Names = declare(
        (),
        Flag(LABELLED, "A,B,C|all", "The label's classes, where it has 3 to 100.", "Labels"),
    )
    weight: Name | None = declare(
        None,
        Flag(
            LABELLED,
            "COL",
            "A column of row weights. A model remembers it, and none turns it off.",
            "Labels",
        ),
    )
    on: Names = declare(
        (),
        Flag(LABELLED, "COL[=LABEL_COL]", "A key of the labels' join. Default: the id.", "Labels"),
    )
    unlabelled: Name = declare(
        "exclude",
        Flag(
            LABELLED,
            "exclude|negative|CLASS",
            "Leave out the rows that --label-input lacks, count them as negative, or give them "
            "one of several classes.",
            "Labels",
        ),
    )


@dataclass(frozen=True)
class ForestOptions:
    category: Names = declare(
        (), Flag(("train",), "COL", "A feature of numbers to read as categories.")
    )
    forest: Any = declare(
        "lightgbm", Flag(("train",), "KIND", "One of {forests}."), key="forest.kind"
    )
    forest_params: Params = declare({}, key="forest.params")
    category_rates: bool = declare(True)
    monotone: dict[Name, Annotated[int, Field(ge=-1, le=1)]] = declare(
        {},
        Flag(
            ("train",),
            "COL=1|-1",
            "As this feature rises, the probability never falls (1) or never rises (-1).",
        ),
        advice="Give 1 if the probability rises with it, or -1 if it falls, as in {'income': -1}",
    )


@dataclass(frozen=True)
class FittingOptions:
    drop: Names = declare((), Flag(FITTING, "COL", "A column that is not a feature."))
    calibrator: str = declare(
        "auto", Flag(FITTING, "KIND", "One of auto, {calibrators}."), key="calibrator.kind"
    )
    calibrator_params: Params = declare({}, key="calibrator.params")
    base_rate: Share | None = declare(
        None,
        Flag(
            FITTING,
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
    grades: Any = declare(None, Flag(("calibrate",), _GRADES, "Save rating grades in the model."))


@dataclass(frozen=True)
class ColumnOptions:
    """Which columns scoring adds."""

    prefix: str = declare("", Flag(("score",), "TEXT", "Goes before each added column's name."))
    leaves: bool = declare(False, Flag(("score",), None, "Also write each tree's leaf."))
    reasons: Annotated[int, Field(ge=0, le=limits.REASONS), _NO_SWITCH] = declare(
        0,
        Flag(("score",), "N", "Also write the N features that raise each probability most."),
        advice=f"Give from 0 to the limit of {limits.REASONS}, or use model.explain",
    )
    reasons_above: Annotated[float, Field(ge=0, le=1)] | None = declare(
        None,
        Flag(("score",), "P", "Give reasons only to rows with a probability over P."),
        advice="Give a probability, such as 0.2",
    )
    reasons_min_effect: Annotated[float, Field(ge=0, allow_inf_nan=False)] = declare(
        0.0,
        Flag(("score",), "X", "Leave out reasons whose effect, in log odds, is under X."),
        advice="Give an effect in log odds, such as 0.05",
    )
    reason_values: bool = declare(False, Flag(("score",), None, "Also write each reason's value."))
    reason_groups: ReasonGroups = declare({}, advice="Give a dict of names and columns")
    grades: Any = declare(
        None, Flag(("score",), _GRADES, f"Also write each row's grade. {_BOUNDS}")
    )


@dataclass(frozen=True)
class ReportOptions:
    probability: Names = declare(
        (),
        Flag(
            ("evaluate",),
            "COL",
            "A column of probabilities to evaluate. Beside a model, the two are compared.",
        ),
    )
    title: Name | None = declare(
        None, Flag(REPORTING, "TEXT", "The heading of the page.", "Report"), dated=True
    )
    by: Names = declare(
        (), Flag(REPORTING, "COL[,COL]", "Also evaluate each segment of these columns.", "Report")
    )
    over: Name | None = declare(
        None, Flag(REPORTING, "COL", "Show the trend over this column's periods.", "Report")
    )
    grades: Any = declare(
        None,
        Flag(
            REPORTING,
            _GRADES,
            {
                "train": "Save rating grades in the model, and test them in any report.",
                "evaluate": f"Test each rating grade. {_BOUNDS}",
            },
            "Report",
        ),
    )
    bins: Annotated[int, Field(ge=1, le=limits.BINS)] = declare(
        BINS,
        Flag(REPORTING, "N", "The number of reliability bins.", "Report"),
        advice=f"Give a whole number from 1 to the limit of {limits.BINS:,}",
    )
    binning: Binning = declare(
        "uniform", Flag(REPORTING, "uniform|quantile|logit", "logit suits rare events.", "Report")
    )
    tolerance: Annotated[float, Field(gt=0, le=1)] = declare(
        TOLERANCE,
        Flag(
            REPORTING,
            "SHARE",
            "The gap that matters to the verdict, "
            "as a share of the rarer outcome's predicted rate.",
            "Report",
        ),
        advice="Give a share above 0 and at most 1, such as 0.1",
    )
    search: bool = declare(
        False,
        Flag(
            ("evaluate",),
            None,
            "Look through each feature for slices where the model is off.",
            "Report",
        ),
    )
    gate: Names = declare((), Flag(("score", "evaluate"), "RULE", _GATE_HELP, "Gates"))
