"""What a Python worker does with each batch of Arrow arrays, on either route."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from calibration import limits
from calibration.features import Feature
from calibration.model.scorer import Scorer
from calibration.monitoring.totals import Bounds, DriftTotals
from calibration.scoring.columns import AddedColumns, ScoredBatch

_loaded: dict[str, Scorer] = {}


@dataclass(frozen=True)
class ShippedModel:
    """A model on its way to the workers. `packed` is its scorer, or a broadcast of that."""

    model_id: str
    packed: Any

    @property
    def scorer(self) -> Scorer:
        """Loaded and laid out once in each worker, when its first rows arrive."""
        if self.model_id not in _loaded:
            if len(_loaded) == limits.MODELS:
                del _loaded[next(iter(_loaded))]
            _loaded[self.model_id] = getattr(self.packed, "value", self.packed)
        return _loaded[self.model_id]


@dataclass(frozen=True)
class ShippedRun:
    """`places` says which of a batch's arrays each of the scorer's readers reads."""

    model: ShippedModel
    places: tuple[int, ...]
    columns: tuple[AddedColumns, ...]
    bounds: Bounds


@dataclass(frozen=True)
class BatchScorer:
    """Where there is an `accumulator`, each batch adds every model's `DriftTotals` to it."""

    runs: tuple[ShippedRun, ...]
    accumulator: Any = None

    @property
    def values_a_row(self) -> int:
        return sum(added.values_a_row for run in self.runs for added in run.columns)

    def __call__(self, arrays: Sequence[pa.Array], n_rows: int) -> list[pa.Array]:
        """Every model's computed columns, in order."""
        computed, totals = [], []

        @cache  # models often read a column alike
        def encode(feature: Feature, place: int) -> tuple[np.ndarray, int]:
            return feature.encode(arrays[place])

        for run in self.runs:
            scorer = run.model.scorer
            encoded = list(map(encode, scorer.readers, run.places))
            batch = ScoredBatch.of(
                scorer, scorer.with_rates([values for values, _ in encoded]), n_rows
            )
            computed += [array for added in run.columns for array in added.compute(batch)]
            if self.accumulator is not None:
                n_used = len(scorer.used)
                values = [
                    one.without_unseen(column)
                    for one, column in zip(scorer.used, batch.values, strict=False)
                ]
                unseen = [count for _, count in encoded[:n_used]]
                totals.append(DriftTotals.of(batch.probability, values, unseen, run.bounds))
        if totals:
            self.accumulator.add(totals)
        return computed


def one_batch(name: str, values: Sequence[object]) -> Iterator[pa.RecordBatch]:
    yield pa.RecordBatch.from_pydict({name: values})
