"""Features, forest and calibrator: all that an executor needs to turn columns into scores."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from calibration.calibrators import Calibrator, OnLeaves
from calibration.calibrators.outputs import Outputs
from calibration.errors import InputError, shown
from calibration.features import Feature, LocalTable, take_columns
from calibration.forest.arrays import Forest
from calibration.forest.runner import Runner
from calibration.forest.shapley import Shapley
from calibration.logits import sigmoid


@dataclass(frozen=True)
class ScoreColumn:
    """Another system's scores in place of a forest.

    Scores that lay in [0, 1] at calibration pass unchanged, and `spread` is None. Others are
    standardised and read as logits. A missing score gives a missing probability.
    """

    centre: float = 0.0
    spread: float | None = None

    def score(self, name: str, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float64)
        if self.spread:
            return sigmoid((values - self.centre) / self.spread)
        if len(outside := values[(values < 0) | (values > 1)]):
            raise InputError(
                f"Score column {shown(name)} lay in [0, 1] when this model was calibrated, but "
                f"now holds {outside[0]:g}.\nCheck the feed, or calibrate again on the new scale."
            )
        return values


@dataclass(frozen=True, eq=False)
class Scorer:
    """`values`, below, holds the numbers of the `used` features, in that order.

    `ranking` is a parent's regression on the leaves. Where there is one, the calibrator starts
    from its probability and not from the forest's score.
    """

    features: tuple[Feature, ...]
    source: Forest | ScoreColumn
    leaf_weight: np.ndarray | None
    calibrator: Calibrator
    ranking: OnLeaves | None = None
    leaf_cover: np.ndarray | None = None  # the share of the training population in each leaf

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

    @cached_property
    def used(self) -> tuple[Feature, ...]:
        """The features that decide a score. Only these travel to Python."""
        if isinstance(self.source, ScoreColumn):
            return self.features
        return tuple(self.features[index] for index in self.source.used_features())

    @property
    def stages(self) -> tuple[Calibrator, ...]:
        """Each reads the probability of the one before it. Only the first may read the leaves."""
        return (self.ranking, self.calibrator) if self.ranking else (self.calibrator,)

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
        return [feature.read(columns[feature.name]) for feature in self.used]

    def outputs(self, values: Sequence[np.ndarray], n_rows: int) -> Outputs:
        if isinstance(self.source, ScoreColumn):
            return Outputs(self.source.score(self.features[0].name, values[0]), np.zeros(n_rows))
        sums = self._runner.sums(values, n_rows)
        return Outputs(self.source.score(sums[:, 0]), sums[:, 1])

    def predict(self, values: Sequence[np.ndarray], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's score and probability."""
        outputs = self.outputs(values, n_rows)
        ranked = replace(outputs, score=self.ranking.apply(outputs)) if self.ranking else outputs
        return outputs.score, self.calibrator.apply(ranked)

    def leaf_ranking(self) -> "Scorer | None":
        """The part of this scorer that orders rows otherwise than the forest, if it has one."""
        if self.ranking:
            return replace(self, calibrator=self.ranking, ranking=None)
        return self if self.calibrator.reads_leaves else None

    def leaves(self, values: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
        """Rows x trees, in the library's own numbers."""
        return self.forest.leaf_number.take(self._runner.leaves(values, n_rows))
