"""Score batches of rows with a set of models, on any engine.

A batch runs downward: `ModelSet`, `batches.BatchFunction`, `Scorer`, the forest, the calibrators.
Executors import this folder, all but `requested`, which builds a `ModelSet` from a user's options.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from calibration import limits, names
from calibration.errors import InputError, shown
from calibration.features import Feature
from calibration.parts import ModelParts
from calibration.scoring.added_columns import AddedColumns

Models: TypeAlias = Mapping[str, ModelParts]
ALONE = ""  # the name of a model that runs alone


@dataclass(frozen=True)
class ModelRun:
    """One model of a set, and the columns that it adds, each after the `prefix`."""

    name: str
    model: ModelParts
    prefix: str
    columns: tuple[AddedColumns, ...]

    @property
    def used(self) -> list[Feature]:
        """The features that the model reads, and then any that its added columns read."""
        for_columns = [feature for added in self.columns for feature in added.reads]
        return [*self.model.scorer.readers, *for_columns]

    @property
    def computed(self) -> dict[str, str]:
        """The names and Spark types of the columns that are worked out for each row."""
        return {
            self.prefix + name: kind
            for added in self.columns
            for name, kind in added.types().items()
        }


@dataclass(frozen=True)
class ModelSet:
    """The models that run over one table.

    With `adds_model_id`, each model's columns end with its `model_id`, as published scores do.
    `ids` are the columns that the totals of a night count ids in. They reach the workers too.
    """

    runs: tuple[ModelRun, ...]
    adds_model_id: bool = False
    ids: tuple[str, ...] = ()

    @property
    def computed(self) -> dict[str, str]:
        """The names and Spark types of every model's computed columns, in order."""
        return {name: kind for run in self.runs for name, kind in run.computed.items()}

    @property
    def added(self) -> dict[str, str | None]:
        """Every added column in order, with its text if that is the same in all rows."""
        added: dict[str, str | None] = {}
        for run in self.runs:
            added |= dict.fromkeys(run.computed)
            if self.adds_model_id:
                added[f"{run.prefix}model_id"] = run.model.model_id
        return added

    @property
    def features(self) -> list[Feature]:
        """Every model's features, used or not. A table must hold them all."""
        return [feature for run in self.runs for feature in run.model.scorer.features]

    @property
    def used(self) -> list[Feature]:
        """The features whose values must reach Python."""
        return [feature for run in self.runs for feature in run.used]

    def readers(self, columns: Sequence[str]) -> dict[str, list[Feature]]:
        """Map each table column that must reach Python to the features that are read from it.

        An id that is no feature maps to an empty list. Raise `InputError` if the table lacks an id
        or any feature, even an unused one.

        """
        names.find_all(columns, dict.fromkeys(feature.name for feature in self.features), "feature")
        readers: dict[str, list[Feature]] = {}
        spellings = names.find_all(columns, (feature.name for feature in self.used), "feature")
        for name, feature in zip(spellings, self.used, strict=True):
            readers.setdefault(name, []).append(feature)
        for name in names.find_all(columns, self.ids, "id"):
            readers.setdefault(name, [])
        return readers


def by_name(models: Any) -> dict[str, Any]:
    """Turn a model, a path or a dict of those into a dict by name, and check the names."""
    if not isinstance(models, Mapping):
        return {ALONE: models}
    if not models:
        raise InputError("The dict of models is empty.\nGive at least one, under its name.")
    limits.check(len(models), limits.MODELS, "models", "Score them in several runs.")
    spellings: dict[str, str] = {}
    for name in models:
        if not isinstance(name, str) or not name or name != name.strip():
            raise InputError(
                f"A model's name is {shown(name)}.\n"
                "Give each some text, with no space round it: the name goes before its columns."
            )
        earlier = spellings.setdefault(names.folded(name), name)
        if earlier != name:
            raise InputError(
                f"The models {shown(earlier)} and {shown(name)} would add the same columns.\n"
                "Rename one: letter case does not tell columns apart."
            )
    return dict(models)
