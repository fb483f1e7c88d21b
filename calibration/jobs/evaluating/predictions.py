"""Which predictions a report has, what it calls them, and which columns hold them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from calibration import names
from calibration.errors import InputError, shown
from calibration.names import class_columns
from calibration.outcome import Outcome
from calibration.scoring import ALONE, Models, ModelSet
from calibration.scoring.added_columns import AddedColumns, ClassScores, SeenMarks
from calibration.scoring.requested import ColumnOptions, model_set
from calibration.settings.groups import ReportOptions
from calibration.spelling import find_class

_KINDS = ("score", "probability")
_HIDDEN = "__leafcal_model"  # so that no added column takes the name of one of the table's


@dataclass(frozen=True)
class Predictions:
    """A report's predictions. The table's own come first, so that models are compared with them.

    Attributes:
        columns: By each name in the report, its column in the scored table, or each class's.
        judged: The names that get a verdict, each with its model's name, or None for the table's
            own. A `score` is only there to be compared with, unless it was asked for.
        of_model: The report's names for each model's score and probability.
        marks: The column of `SeenMarks` of each model that knows its training rows.
    """

    columns: dict[str, list[str]]
    judged: dict[str, str | None]
    of_model: dict[str, list[str]]
    marks: dict[str, str]

    @classmethod
    def of(
        cls, present: Sequence[str], models: Models, outcome: Outcome, options: ReportOptions
    ) -> Self:
        """Find the predictions among the `present` columns, and name those of the models."""
        columns: dict[str, list[str]] = {}
        if stems(options, models):
            columns = _ready_columns(present, options.probability, outcome)
        asked = list(columns) if options.probability else list(columns)[-1:]
        judged: dict[str, str | None] = dict.fromkeys(asked)

        of_model, marks = {}, {}
        for model_name, model in models.items():
            of_model[model_name] = [_reported(model_name, kind, options) for kind in _KINDS]
            for kind, name in zip(_KINDS, of_model[model_name], strict=True):
                if names.has(columns, name):
                    raise InputError(
                        f"A model and a column would both be reported as {shown(name)}.\n"
                        "Give the model another name."
                    )
                columns[name] = _added(
                    f"{_HIDDEN}{model_name}_{kind}", model.scorer.classes, outcome
                )
            judged[of_model[model_name][-1]] = model_name
            if SeenMarks.of(ColumnOptions(), model):
                marks[model_name] = f"{_HIDDEN}{model_name}_mark"
        return cls(columns, judged, of_model, marks)


def stems(options: ReportOptions, models: Models) -> Sequence[str]:
    """Give the user's names for those of the table's own predictions that are judged."""
    if options.probability or models:
        return options.probability
    return ["probability"]


def scoring(models: Models, outcome: Outcome) -> ModelSet:
    """Give the models under hidden names, each with all of the columns that a report reads."""
    kinds: list[type[AddedColumns]] = [SeenMarks]
    if outcome.judges_several:
        kinds.append(ClassScores)
    hidden = {_HIDDEN + name: model for name, model in models.items()}
    runs = []
    for run in model_set(hidden, ColumnOptions()).runs:
        added = [kind.of(ColumnOptions(), run.model) for kind in kinds]
        runs.append(replace(run, columns=(*run.columns, *filter(None, added))))
    return ModelSet(tuple(runs))


def _ready_columns(
    present: Sequence[str], asked: Sequence[str], outcome: Outcome
) -> dict[str, list[str]]:
    """Find the table's own predictions. With none `asked` for, they are those of `score`."""
    if outcome.judges_several:
        return {
            stem: names.find_all(present, class_columns(outcome.classes, stem), "probability")
            for stem in asked or ["probability"]
        }
    wanted = list(asked or ["probability"])
    if outcome.has_several:
        positive = find_class(outcome.positive, outcome.classes)
        for index, stem in enumerate(wanted):
            of_class = class_columns(outcome.classes, stem)[positive]
            if names.has(present, of_class):
                wanted[index] = of_class
    elif not asked and names.has(present, "score"):
        wanted.insert(0, "score")
    return {name: [name] for name in names.find_all(present, wanted, "probability")}


def _added(stem: str, model_classes: Sequence[str], outcome: Outcome) -> list[str]:
    """Give a model's column, or that of each class in the outcome's order."""
    if not outcome.judges_several:
        return [stem]
    by_class = dict(zip(model_classes, class_columns(model_classes, stem), strict=True))
    return [by_class[name] for name in outcome.classes]


def _reported(model_name: str, kind: str, options: ReportOptions) -> str:
    """Name a model's score or probability in the report. The table's own keep their names."""
    if model_name != ALONE:
        return f"{model_name}_{kind}"
    is_taken = any(names.has(options.probability, name) for name in _KINDS)
    return f"model_{kind}" if is_taken else kind
