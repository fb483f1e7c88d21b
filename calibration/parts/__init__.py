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
    """An open model. Its `scorer` travels to the executors. Its `record` stays on the driver."""

    model_id: str
    format: int
    scorer: Scorer
    record: Record
    data: bytes = field(repr=False)  # the model's file
    registered: Registered | None = None  # where it was read from MLflow's registry
    positive: int | None = None  # the one of several classes that a run is about

    def for_class(self, positive: object, *, strict: bool = True) -> Self:
        """Select one of several classes as the positive one, for a one-against-the-rest view.

        Unless `strict`, a model of two classes passes over the name, which may be for other models.
        """
        classes, record = self.scorer.classes, self.record
        if positive is None:
            return self
        if not classes:
            if strict and meaning(positive) != meaning(record.positive):
                raise InputError(
                    f"This model has two classes, and predicts {shown(record.positive)}.\n"
                    f"Leave out {option('positive')}: the other's probability is 1 minus that."
                )
            return self
        index = find_class(positive, classes)
        baseline = replace(
            record.baseline,
            probability_edges=record.classes[index].probability_edges,
            probability_shares=record.classes[index].probability_shares,
        )
        record = replace(record, positive=classes[index], baseline=baseline)
        return replace(self, record=record, positive=index)

    def grades(self, wanted: object) -> Grades:
        """Give the grades that the option asks for: bounds, deciles, or the model's saved ones."""
        if self.scorer.classes and self.positive is None:
            raise refuse_classes("grades", self.scorer.classes)
        if word_for(wanted) != "model":
            return Grades.of(wanted, self.record.baseline.probability_edges)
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
        """Whether a column was missing in every training row, so that its kind is a guess."""
        return feature.kind == "number" and self.record.baseline.null_share[feature.name] == 1

    def spreads(self, needed_by: str) -> dict[str, Spread]:
        """Give each feature's spread at training, and refuse a model that has none."""
        if not self.record.baseline.spreads:
            raise _format_1_lacks(f"the features' baselines that {needed_by} needs")
        return self.record.baseline.spreads

    def require_reasons(self) -> None:
        """Refuse a model that cannot give reasons: it has no forest, or no covers of its leaves."""
        if self.scorer.forest_head.leaf_cover is None:
            raise _format_1_lacks("the covers that reasons need")


def _format_1_lacks(what: str) -> InputError:
    """Make the error for a model that is too old to hold something."""
    return InputError(
        f"This model has format 1, which lacks {what}.\n"
        f"Add them with calibrate {option('from')}, on rows that the forest has not seen."
    )
