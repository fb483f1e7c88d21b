"""Build a `ModelSet` from a user's options. Executors do not import this module.

To add an output column, subclass `AddedColumns` in a new file, list it in `KINDS`, and give
`ColumnOptions` the option that asks for it.
"""

from calibration import names
from calibration.errors import InputError, option, shown
from calibration.parts import reason_groups
from calibration.scoring import ALONE, ModelRun, Models, ModelSet
from calibration.scoring.columns import AddedColumns, Grade, Leaves, Predictions
from calibration.scoring.reasons import Reasons
from calibration.settings.groups import ColumnOptions

KINDS: tuple[type[AddedColumns], ...] = (Predictions, Grade, Leaves, Reasons)  # in column order


def model_set(models: Models, options: ColumnOptions, *, names_model: bool = False) -> ModelSet:
    """Give each model the columns that the options ask for, and refuse one that cannot."""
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
    return ModelSet(tuple(runs), names_model)
