"""Features, a head and stages: all that an executor needs to turn columns into probabilities."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from calibration import calibrators
from calibration.calibrators import Calibrator, Stage
from calibration.calibrators.base import Prediction
from calibration.calibrators.correction import Correction
from calibration.errors import InputError, shown
from calibration.features import Feature, LocalTable, take_columns
from calibration.names import class_columns
from calibration.parts.heads import ForestHead, Head
from calibration.parts.lookups.counters import Counters
from calibration.parts.lookups.rates import RateTable, slots_of

_COUNTED_ROWS = 16_384


@dataclass(frozen=True, eq=False)
class DerivedInput:
    """One of the numbers that a table gives for the values of some features."""

    table: RateTable | Counters
    which: int
    features: tuple[Feature, ...]


Input: TypeAlias = Feature | DerivedInput
Values: TypeAlias = Mapping[Input, np.ndarray]


class Predicted(NamedTuple):
    """Of several classes, the first two are those of the positive one, or else of the `likeliest`.

    The last two are classes x rows.
    """

    score: np.ndarray
    probability: np.ndarray
    likeliest: np.ndarray = np.empty(0)
    scores: np.ndarray = np.empty((0, 0))
    probabilities: np.ndarray = np.empty((0, 0))


@dataclass(frozen=True, eq=False)
class Scorer:
    """Each of the `stages` reads the probability of the one before. Only the first reads leaves.

    They are one calibrator, perhaps after those of a parent, and perhaps before a correction.
    """

    features: tuple[Feature, ...]
    head: Head
    stages: tuple[Stage, ...] = ()
    rates: tuple[RateTable, ...] = ()
    classes: tuple[str, ...] = ()  # where there are several
    counters: Counters | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out what is cached: each process builds its own."""
        return Scorer, (
            self.features,
            self.head,
            self.stages,
            self.rates,
            self.classes,
            self.counters,
        )

    @property
    def has_forest(self) -> bool:
        return isinstance(self.head, ForestHead)

    @property
    def forest_head(self) -> ForestHead:
        if not isinstance(self.head, ForestHead):
            raise InputError(
                f"This model calibrates the column {shown(self.features[0].name)}: it has no "
                "forest, and so no leaves and no reasons.\n"
                "Calibrate the forest that made those scores instead."
            )
        return self.head

    @property
    def corrections(self) -> list[Correction]:
        return [stage for stage in self.stages if isinstance(stage, Correction)]

    @property
    def own_stages(self) -> tuple[tuple[Stage, ...], Calibrator, Correction | None]:
        """The stages of a parent, and then this model's own calibrator and correction."""
        *earlier, last = self.stages
        if isinstance(last, Correction):
            *earlier, calibrator = earlier
            assert not isinstance(calibrator, Correction)
            return tuple(earlier), calibrator, last
        return tuple(earlier), last, None

    @cached_property
    def inputs(self) -> list[Input]:
        """As the head numbers them."""
        derived = (
            DerivedInput(table, which, tuple(self.features[place] for place in table.places))
            for table in self.rates
            for which in range(len(table.inputs))
        )
        counted = (
            DerivedInput(counters, which, tuple(self.features[place] for place in places))
            for counters in filter(None, [self.counters])
            for which, places in enumerate(counters.layout.places_behind)
        )
        return [*self.features, *derived, *counted]

    @cached_property
    def head_inputs(self) -> list[Input]:
        return [self.inputs[place] for place in self.head.reads]

    @cached_property
    def _counted(self) -> list[Input]:
        return self.inputs[len(self.features) :] if self.counters else []

    @cached_property
    def used(self) -> tuple[Feature, ...]:
        """The features that decide a probability. Only these travel to Python."""
        inputs = [*self.head_inputs, *self._counted]
        wanted = {feature.name for one in inputs for feature in features_behind(one)}
        wanted |= {correction.feature.name for correction in self.corrections}
        return tuple(one for one in self.features if one.name in wanted)

    @cached_property
    def readers(self) -> tuple[Feature, ...]:
        """The used features, and then the corrections' own readings of their columns."""
        return tuple(dict.fromkeys([*self.used, *(one.feature for one in self.corrections)]))

    def values(
        self, encode: Callable[[Feature], np.ndarray], also: Iterable[Feature] = ()
    ) -> Values:
        """The numbers of all that the model reads, and `also` of some other features."""
        found: dict[Input, np.ndarray] = {
            feature: encode(feature) for feature in dict.fromkeys([*self.readers, *also])
        }
        slots = cache(lambda feature: slots_of(found[feature]))
        look_up = cache(lambda table, features: table.look_up([*map(slots, features)]))
        for one in self.head_inputs if self.rates else ():
            if isinstance(one, DerivedInput):
                found[one] = look_up(one.table, one.features)[one.which]
        return found

    def read(self, table: LocalTable, also: Iterable[Feature] = ()) -> Values:
        """The `values` of a table, which must hold every feature."""
        wanted = [feature.name for feature in self.features]
        columns = dict(zip(wanted, take_columns(table, wanted, "feature"), strict=True))
        return self.values(lambda feature: feature.read(columns[feature.name]), also)

    def for_head(self, values: Values) -> Values:
        """A model may have hundreds of counters, so those are looked up only now."""
        if self.counters:
            given = {place: values[self.features[place]] for place in self.counters.places}
            found = self.counters.look_up(self.features, given)
            values = {**values, **dict(zip(self._counted, found, strict=True))}
        return {one: values[one] for one in self.head_inputs}

    def _first(self, values: Values, n_rows: int) -> Prediction:
        if not self.counters or n_rows <= _COUNTED_ROWS:
            return self.head.predict(self.for_head(values), n_rows)
        parts = [
            self._first(
                {one: values[one][start : start + _COUNTED_ROWS] for one in values},
                min(_COUNTED_ROWS, n_rows - start),
            )
            for start in range(0, n_rows, _COUNTED_ROWS)
        ]
        scores, leaf_logits = zip(*((one.score, one.leaf_logit) for one in parts), strict=True)
        return Prediction(np.concatenate(scores, -1), np.concatenate(leaf_logits, -1))

    def predictions(self, values: Values, n_rows: int) -> list[Prediction]:
        first = self._first(values, n_rows)
        return calibrators.through(self.stages, replace(first, inputs=values))

    def predict(self, values: Values, n_rows: int, positive: int | None = None) -> Predicted:
        predictions = self.predictions(values, n_rows)
        score, probability = predictions[0].score, predictions[-1].score
        if not self.classes:
            return Predicted(score, probability)
        likeliest = probability.argmax(axis=0)
        chosen = (likeliest, np.arange(n_rows)) if positive is None else positive
        return Predicted(score[chosen], probability[chosen], likeliest, score, probability)

    @cached_property
    def output_types(self) -> dict[str, str]:
        """The columns that every run adds, with their types in Spark."""
        first = {"prediction": "string"} if self.classes else {}
        return first | dict.fromkeys(
            ["score", "probability", *class_columns(self.classes)], "double"
        )

    def outputs(self, predicted: Predicted) -> list[np.ndarray]:
        """Those columns. A row that lacks a score has NaN, and no prediction."""
        found = [predicted.score, predicted.probability, *predicted.probabilities]
        if not self.classes:
            return found
        places = np.where(np.isnan(predicted.probability), -1, predicted.likeliest)
        return [np.array([*self.classes, None], dtype=object)[places], *found]

    def leaves(self, values: Values, n_rows: int) -> np.ndarray:
        return self.forest_head.leaves(self.for_head(values), n_rows)


def features_behind(one: Input) -> tuple[Feature, ...]:
    return one.features if isinstance(one, DerivedInput) else (one,)
