"""What a model holds. Inner code is handed this, and never the public `Model`."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from calibration.errors import InputError, option, shown
from calibration.features import Feature
from calibration.outcome import refuse_classes
from calibration.parts.record import Record
from calibration.parts.scorer import Scorer
from calibration.parts.spread import Spread
from calibration.settings.grades import Grades, word_for
from calibration.spelling import find_class, meaning


class Registered(NamedTuple):
    """A version of a model in MLflow's registry."""

    name: str
    version: int

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"


@dataclass(frozen=True)
class ModelParts:
    """The `scorer` travels to the executors, and the `record` stays on the driver."""

    model_id: str
    format: int
    scorer: Scorer
    record: Record
    data: bytes = field(repr=False)  # the model's file
    registered: Registered | None = None  # where it was read from MLflow's registry
    positive: int | None = None  # the one of several classes that a run is about

    def for_class(self, positive: object, *, strict: bool = True) -> Self:
        """With one of several classes named, it is a model of two to all that reads it.

        Unless `strict`, a model of two classes passes over the name, which may be for other models.
        """
        classes, record = self.scorer.classes, self.record
        if positive is None or not (classes or strict):
            return self
        if not classes:
            if meaning(positive) != meaning(record.positive):
                raise InputError(
                    f"This model has two classes, and predicts {shown(record.positive)}.\n"
                    f"Leave out {option('positive')}: the other's probability is 1 minus that."
                )
            return self
        place = find_class(positive, classes)
        own = record.classes[place]
        baseline = replace(
            record.baseline,
            probability_edges=own.probability_edges,
            probability_shares=own.probability_shares,
        )
        record = replace(record, positive=classes[place], baseline=baseline)
        return replace(self, record=record, positive=place)

    def grades(self, given: object) -> Grades:
        if self.scorer.classes and self.positive is None:
            raise refuse_classes("grades", self.scorer.classes)
        if word_for(given) != "model":
            return Grades.of(given, self.record.baseline.probability_edges)
        if self.record.grades is None:
            raise InputError(
                "This model has no saved grades.\n"
                f"Give their bounds, or save them with {option('grades')} on train or calibrate."
            )
        graded = self.record.graded_class
        if graded is not None and graded != self.record.positive:
            raise InputError(
                f"This model's saved grades are for the class {shown(graded)}, and not for "
                f"{shown(self.record.positive)}.\nGive that class's bounds, or deciles."
            )
        return self.record.grades

    def was_empty(self, feature: Feature) -> bool:
        """Such a column was taken for numbers, but nothing is known of what it will hold."""
        return feature.kind == "number" and self.record.baseline.null_share[feature.name] == 1

    def spreads(self, needed_by: str) -> dict[str, Spread]:
        if self.record.baseline.spreads is None:
            raise lacking(f"the features' baselines that {needed_by} needs")
        return self.record.baseline.spreads


def lacking(what: str) -> InputError:
    return InputError(
        f"This model has format 1, which lacks {what}.\n"
        f"Add them with calibrate {option('from')}, on rows that the forest has not seen."
    )
