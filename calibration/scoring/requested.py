"""The columns that a user may ask for, and the `ModelSet` that gives them. Not for executors.

To add an output column, subclass `AddedColumns` in a new file, list it in `KINDS`, and give
`ColumnOptions` the option that asks for it. A keyword of `calibration.score` goes in api.py.
"""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from calibration import limits, names
from calibration.errors import InputError, option, shown
from calibration.parts import reason_groups
from calibration.scoring import ALONE, ModelRun, Models, ModelSet
from calibration.scoring.added_columns import AddedColumns, Grade, Leaves, Predictions
from calibration.scoring.reasons import Reasons
from calibration.settings.declaring import Flag, declare
from calibration.settings.groups import GRADES_HELP, GRADES_METAVAR
from calibration.settings.types import Name, Names, Number, Value, WholeNumber

KINDS: tuple[type[AddedColumns], ...] = (Predictions, Grade, Leaves, Reasons)  # in column order


@dataclass(frozen=True)
class ExportedColumnOptions:
    """Which columns scoring adds, of those that an MLflow export can give too."""

    positive: Value = declare(
        None,
        Flag("CLASS", "Of several classes, the one that probability, grade and reasons are for."),
    )
    grades: object = declare(
        None, Flag(GRADES_METAVAR, f"Also give each row's grade. {GRADES_HELP}")
    )
    reasons: Annotated[WholeNumber, Field(ge=0, le=limits.REASONS)] = declare(
        0,
        Flag("N", "Also give the N features that raise each probability most."),
        advice=f"Give from 0 to the limit of {limits.REASONS}, or use model.explain",
    )
    reasons_above: Annotated[Number, Field(ge=0, le=1)] | None = declare(
        None,
        Flag("P", "Give reasons only to rows with a probability over P."),
        advice="Give a probability, such as 0.2",
    )
    reasons_min_effect: Annotated[Number, Field(ge=0, allow_inf_nan=False)] = declare(
        0.0,
        Flag("X", "Leave out reasons whose effect, in log odds, is under X."),
        advice="Give an effect in log odds, such as 0.05",
    )
    reason_values: bool = declare(False, Flag(None, "Also give each reason's value."))
    reason_groups: dict[Name, Names] = declare({}, advice="Give a dict of names and columns")


@dataclass(frozen=True)
class ColumnOptions(ExportedColumnOptions):
    """Which columns scoring adds."""

    prefix: str = declare("", Flag("TEXT", "Goes before each added column's name."))
    leaves: bool = declare(False, Flag(None, "Also give each tree's leaf."))


def model_set(models: Models, options: ColumnOptions, *, adds_model_id: bool = False) -> ModelSet:
    """Give each model the columns that the options ask for, or raise `InputError`.

    With `adds_model_id`, each model also adds a `model_id` column.
    """
    if options.prefix and any(models):
        raise InputError(
            f"{option('prefix')} is for a single model.\n"
            "Leave it out: the columns of each named model begin with its name."
        )
    if options.reasons:
        features = [feature.name for model in models.values() for feature in model.scorer.features]
        reason_groups.check(options.reason_groups, features)
    runs = []
    for name, model in models.items():
        try:
            model = model.for_class(options.positive, strict=False)
            asked_for = [kind.of(options, model) for kind in KINDS]
        except InputError as error:
            if name == ALONE:
                raise
            raise InputError(f"Model {shown(name)}: {error}") from None
        prefix = options.prefix if name == ALONE else f"{name}_"
        runs.append(ModelRun(name, model, prefix, tuple(added for added in asked_for if added)))
    added = [column for run in runs for column in run.computed]
    names.find_all(added, added, "added")  # one model's class may spell another's column
    return ModelSet(tuple(runs), adds_model_id)
