"""Features, forest and calibrator: all that an executor needs to turn columns into scores."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np

from calibration.calibrators import Calibrator
from calibration.calibrators.base import Outputs
from calibration.calibrators.correction import Correction, shifted
from calibration.errors import InputError, shown
from calibration.features import Feature, LocalTable, take_columns
from calibration.forest.arrays import Forest
from calibration.forest.runner import Runner
from calibration.forest.shapley import Shapley
from calibration.logits import sigmoid
from calibration.model.rates import INPUTS_A_TABLE, RateTable, slots_of

Stage: TypeAlias = Calibrator | Correction


@dataclass(frozen=True)
class ScoreColumn:
    """Another system's scores in place of a forest.

    Scores that lay in [0, 1] at calibration pass unchanged, and `spread` is None. Others are
    standardised and read as logits. Where there are `knots`, a score is first put on the line that
    joins their `levels`. A missing score gives a missing probability.
    """

    centre: float = 0.0
    spread: float | None = None
    knots: tuple[float, ...] = ()
    levels: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if len(self.knots) != len(self.levels) or not (np.diff(self.knots) > 0).all():
            raise ValueError("the score column's knots do not rise, or lack their levels")

    def logits(self, values: np.ndarray) -> np.ndarray:
        if self.knots:
            inside = np.minimum(np.maximum(values, self.knots[0]), self.knots[-1])
            values = np.interp(inside, self.knots, self.levels)
        return (values - self.centre) / (self.spread or 1.0)

    def score(self, name: str, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float64)
        if self.spread:
            return sigmoid(self.logits(values))
        if len(outside := values[(values < 0) | (values > 1)]):
            raise InputError(
                f"Score column {shown(name)} lay in [0, 1] when this model was calibrated, but "
                f"now holds {outside[0]:g}.\nCheck the feed, or calibrate again on the new scale."
            )
        return values


@dataclass(frozen=True, eq=False)
class Scorer:
    """`values`, below, holds the numbers of each of the `readers`, and then the `rate_inputs`.

    `ranking` holds the stages of a parent that order rows otherwise than the forest. Where there
    are any, the calibrator starts from their probability and not from the forest's score.
    """

    features: tuple[Feature, ...]
    source: Forest | ScoreColumn
    leaf_weight: np.ndarray | None
    calibrator: Calibrator
    ranking: tuple[Stage, ...] = ()
    correction: Correction | None = None
    leaf_cover: np.ndarray | None = None  # the share of the training population in each leaf
    rates: tuple[RateTable, ...] = ()
    also_uses: frozenset[str] = frozenset()  # features to be read though they decide nothing

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is cached: each process builds its own."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def forest(self) -> Forest:
        if isinstance(self.source, ScoreColumn):
            raise InputError(
                f"This model calibrates the column {shown(self.features[0].name)}: it has no "
                "forest, and so no leaves."
            )
        return self.source

    @property
    def stages(self) -> tuple[Stage, ...]:
        """Each reads the probability of the one before it. Only the first may read the leaves."""
        return (*self.ranking, self.calibrator, *filter(None, [self.correction]))

    @property
    def corrections(self) -> list[Correction]:
        return [stage for stage in self.stages if isinstance(stage, Correction)]

    @cached_property
    def _sources(self) -> list[tuple[int, ...]]:
        """For each input that the forest reads, the places of the features that it comes from."""
        if isinstance(self.source, ScoreColumn):
            return [(0,)]
        own = [
            (place,) for place in self.source.used_features().tolist() if place < len(self.features)
        ]
        return [*own, *(self.rates[n // INPUTS_A_TABLE].places for n in self.rate_inputs)]

    @cached_property
    def rate_inputs(self) -> list[int]:
        """Which of the rate tables' inputs the forest reads."""
        places = self.forest.used_features() - len(self.features) if self.rates else np.empty(0)
        return places[places >= 0].tolist()

    @cached_property
    def used(self) -> tuple[Feature, ...]:
        """The features that decide a probability. Only these travel to Python."""
        wanted = {self.features[place].name for places in self._sources for place in places}
        wanted |= {correction.feature.name for correction in self.corrections} | self.also_uses
        return tuple(one for one in self.features if one.name in wanted)

    @cached_property
    def readers(self) -> tuple[Feature, ...]:
        """The used features, and then the corrections' own readings of their columns."""
        return tuple(dict.fromkeys([*self.used, *(one.feature for one in self.corrections)]))

    @cached_property
    def _used_places(self) -> dict[str, int]:
        return {feature.name: place for place, feature in enumerate(self.used)}

    def used_place(self, name: str) -> int:
        return self._used_places[name]

    @cached_property
    def owners(self) -> list[list[int]]:
        """`_sources`, as places among the used features."""
        return [
            [self.used_place(self.features[n].name) for n in places] for places in self._sources
        ]

    def forest_columns(self, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        own = self.owners[: len(self.owners) - len(self.rate_inputs)]
        return [*(values[place] for (place,) in own), *values[len(self.readers) :]]

    def with_rates(self, encoded: Sequence[np.ndarray]) -> list[np.ndarray]:
        """From the readers' numbers to `values`."""

        @cache
        def slots(place: int) -> np.ndarray:
            return slots_of(encoded[self.used_place(self.features[place].name)])

        @cache
        def inputs(table: RateTable) -> np.ndarray:
            return table.look_up([slots(place) for place in table.places])

        wanted = (divmod(number, INPUTS_A_TABLE) for number in self.rate_inputs)
        return [*encoded, *(inputs(self.rates[table])[which] for table, which in wanted)]

    @cached_property
    def shapley(self) -> Shapley:
        assert self.leaf_cover is not None
        return Shapley(self.forest, self.leaf_cover)

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.forest, self.leaf_weight)

    def read(self, table: LocalTable) -> list[np.ndarray]:
        """The `values` of a table, which must hold every feature."""
        wanted = [feature.name for feature in self.features]
        columns = dict(zip(wanted, take_columns(table, wanted, "feature"), strict=True))
        return self.with_rates([feature.read(columns[feature.name]) for feature in self.readers])

    def outputs(self, values: Sequence[np.ndarray], n_rows: int) -> Outputs:
        if isinstance(self.source, ScoreColumn):
            return Outputs(self.source.score(self.features[0].name, values[0]), np.zeros(n_rows))
        sums = self._runner.sums(self.forest_columns(values), n_rows)
        return Outputs(self.source.score(sums[:, 0]), sums[:, 1])

    def predict(self, values: Sequence[np.ndarray], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's score and probability."""
        outputs = self.outputs(values, n_rows)
        probability = outputs.score
        for stage in self.stages:
            if isinstance(stage, Correction):
                probability = shifted(
                    probability, stage.shifts_of(values[self.readers.index(stage.feature)])
                )
            else:
                probability = stage.apply(replace(outputs, score=probability))
        return outputs.score, probability

    def leaves(self, values: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
        """Rows x trees, in the library's own numbers."""
        return self.forest.leaf_number.take(
            self._runner.leaves(self.forest_columns(values), n_rows)
        )
