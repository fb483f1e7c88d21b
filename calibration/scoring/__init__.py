"""Which models run over a table, and which columns each adds. Executors import this folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from calibration import limits, names
from calibration.errors import InputError, option, shown
from calibration.features import Feature
from calibration.names import folded
from calibration.parts import ModelParts, reason_groups
from calibration.scoring.columns import AddedColumns, Grade, Leaves, Predictions
from calibration.scoring.reasons import Reasons

if TYPE_CHECKING:
    from calibration.settings.groups import ColumnOptions

KINDS: tuple[type[AddedColumns], ...] = (Predictions, Grade, Leaves, Reasons)
Models: TypeAlias = Mapping[str, ModelParts]
ALONE = ""  # the name of a model that runs alone


@dataclass(frozen=True)
class ModelRun:
    name: str  # empty for a model that runs alone
    model: ModelParts
    prefix: str
    columns: tuple[AddedColumns, ...]

    @property
    def also_reads(self) -> list[Feature]:
        return [feature for added in self.columns for feature in added.reads]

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
    """With `names_model`, each model's columns end with its `model_id`, as published scores do.

    `ids` are the columns that the totals of a night count ids in. They reach the workers too.
    """

    runs: tuple[ModelRun, ...]
    names_model: bool = False
    ids: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        models: Models,
        options: "ColumnOptions",
        *,
        positive: object = None,
        names_model: bool = False,
    ) -> Self:
        if options.prefix and any(models):
            raise InputError(
                f"{option('prefix')} is for a single model.\n"
                "Leave it out: the columns of each named model begin with its name."
            )
        if options.reasons:
            features = (one.name for model in models.values() for one in model.scorer.features)
            reason_groups.check(options.reason_groups, features)
        runs = []
        for name, whole in models.items():
            prefix = f"{name}_" if name else options.prefix
            try:
                model = whole.for_class(positive, strict=False)
                asked_for = [kind.of(options, model) for kind in KINDS]
            except InputError as error:
                raise InputError(f"Model {shown(name)}: {error}" if name else str(error)) from None
            runs.append(ModelRun(name, model, prefix, tuple(filter(None, asked_for))))
        added = [column for run in runs for column in run.computed]
        names.find_all(added, added, "added")  # one model's class may spell another's column
        return cls(tuple(runs), names_model)

    @property
    def computed(self) -> dict[str, str]:
        return {name: kind for run in self.runs for name, kind in run.computed.items()}

    @property
    def added(self) -> dict[str, str | None]:
        """Every added column in order, with its text if that is the same in all rows."""
        found: dict[str, str | None] = {}
        for run in self.runs:
            found |= dict.fromkeys(run.computed)
            if self.names_model:
                found[f"{run.prefix}model_id"] = run.model.model_id
        return found

    @property
    def features(self) -> list[Feature]:
        return [feature for run in self.runs for feature in run.model.scorer.features]

    @property
    def used(self) -> list[Feature]:
        return [
            feature for run in self.runs for feature in (*run.model.scorer.readers, *run.also_reads)
        ]

    def readers(self, columns: Sequence[str]) -> dict[str, list[Feature]]:
        """The table's columns that some model uses, each with the features that read it.

        The table must hold the features that go unused too. An id that is no feature has none.
        """
        names.find_all(columns, dict.fromkeys(feature.name for feature in self.features), "feature")
        found: dict[str, list[Feature]] = {}
        spellings = names.find_all(columns, (feature.name for feature in self.used), "feature")
        for name, feature in zip(spellings, self.used, strict=True):
            found.setdefault(name, []).append(feature)
        for name in names.find_all(columns, self.ids, "id"):
            found.setdefault(name, [])
        return found


def by_name(given: Any) -> dict[str, Any]:
    """From a public function's argument: a model or its path, or a dict of those."""
    if not isinstance(given, Mapping):
        return {ALONE: given}
    if not given:
        raise InputError("The dict of models is empty.\nGive at least one, under its name.")
    limits.check(len(given), limits.MODELS, "models", "Score them in several runs.")
    spellings: dict[str, str] = {}
    for name in given:
        if not isinstance(name, str) or not name or name != name.strip():
            raise InputError(
                f"A model's name is {shown(name)}.\n"
                "Give each some text, with no space round it: the name goes before its columns."
            )
        if (earlier := spellings.setdefault(folded(name), name)) != name:
            raise InputError(
                f"The models {shown(earlier)} and {shown(name)} would add the same columns.\n"
                "Rename one: letter case does not tell columns apart."
            )
    return dict(given)
