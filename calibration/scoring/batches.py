"""What is done with each batch of Arrow arrays, on either route and on pandas."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, Self

import numpy as np
import pyarrow as pa

from calibration import limits
from calibration.features import Feature
from calibration.forest.runner import precompile
from calibration.measures.drift.ids import IdTotals
from calibration.measures.drift.totals import Bounds, DriftTotals, Encoded
from calibration.names import folded
from calibration.parts import ModelParts
from calibration.parts.scorer import Scorer
from calibration.scoring import ModelSet
from calibration.scoring.columns import AddedColumns, Batch


@dataclass(frozen=True)
class ShippedModel:
    """A model on its way to the workers. `packed` is its scorer, or a broadcast of that."""

    model_id: str
    packed: Any = field(compare=False)

    def __call__(self) -> Scorer:
        return _unpacked(self)


@lru_cache(limits.MODELS)
def _unpacked(model: ShippedModel) -> Scorer:
    """A worker lays a model out once, for all the tasks that bring it."""
    scorer: Scorer = getattr(model.packed, "value", model.packed)
    if scorer.has_forest:
        prepare_worker()
    return scorer


@cache
def prepare_worker() -> None:
    """Import numba and compile, which makes many objects that last.

    Searching those for garbage, now and after each task, would take a worker a second.
    """
    gc.disable()
    try:
        precompile()
        import_module("calibration.measures.drift.counting")
    finally:
        gc.freeze()
        gc.enable()


class FeedTotals(list[DriftTotals]):
    """Each model's totals so far. It adds as one of Spark's accumulators does."""

    @classmethod
    def empty(cls, models: ModelSet) -> Self:
        return cls(DriftTotals.empty(Bounds.of(run.model), len(models.ids)) for run in models.runs)

    def add(self, more: Sequence[DriftTotals]) -> None:
        self[:] = [one + other for one, other in zip(self, more, strict=True)]


@dataclass(frozen=True)
class BatchFunction:
    """`inputs` names a batch's arrays. Each batch adds every model's `DriftTotals` to `totals`."""

    inputs: Sequence[str]
    runs: Sequence[tuple[Callable[[], Scorer], Sequence[AddedColumns], Bounds, int | None]]
    ids: Sequence[str]
    totals: Any = None

    @classmethod
    def of(
        cls,
        models: ModelSet,
        inputs: Sequence[str],
        ship: Callable[[ModelParts], Callable[[], Scorer]],
        totals: Any,
    ) -> Self:
        runs = [
            (ship(run.model), run.columns, Bounds.of(run.model), run.model.positive)
            for run in models.runs
        ]
        return cls([*map(folded, inputs)], runs, [*map(folded, models.ids)], totals)

    @property
    def values_a_row(self) -> int:
        return sum(added.values_a_row for _, columns, *_ in self.runs for added in columns)

    def __call__(self, arrays: Sequence[pa.Array], n_rows: int) -> list[pa.Array]:
        """Every model's computed columns, in order."""
        by_name, computed, totals = dict(zip(self.inputs, arrays, strict=False)), [], []

        def column(feature: Feature) -> pa.Array:
            return by_name[folded(feature.name)]

        @cache  # models often read a column alike
        def encode(feature: Feature) -> tuple[np.ndarray, int]:
            return feature.encode(column(feature))

        ids = IdTotals.of([by_name[name] for name in self.ids])
        for unpack, columns, bounds, positive in self.runs:
            scorer, also = unpack(), (feature for added in columns for feature in added.reads)
            batch = Batch(
                scorer,
                {one: encode(one)[0] for one in (*scorer.readers, *also)},
                n_rows,
                positive,
                column,
            )
            computed += [array for added in columns for array in added.compute(batch)]
            if self.totals is not None:
                encoded = [
                    Encoded(one.without_unseen(batch.values[one]), encode(one)[1], column(one))
                    for one in scorer.used
                ]
                totals.append(DriftTotals.of(batch.predicted, encoded, ids, bounds))
        if totals:
            self.totals.add(totals)
        return computed
