"""`slices`, which `evaluate --search` adds for itself: the slice of each of a row's values."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from calibration.model.parts import ModelParts
from calibration.model.slicing import Slicing
from calibration.options.shared import ColumnOptions
from calibration.worker.added_columns.base import AddedColumns, ScoredBatch, as_lists


class Slices(AddedColumns):
    """The slices of all used features are numbered on from one feature to the next."""

    def __init__(self, slicings: Sequence[Slicing]) -> None:
        self.slicings, self.values_a_row = slicings, len(slicings)

    @classmethod
    def of(cls, options: ColumnOptions, model: ModelParts) -> Self:
        spreads = model.spreads("a search")
        return cls([Slicing(feature, spreads[feature.name]) for feature in model.scorer.used])

    def types(self) -> dict[str, str]:
        return {"slices": "array<int>"}

    def compute(self, batch: ScoredBatch) -> list[pa.Array]:
        firsts = np.cumsum([0, *(slicing.size for slicing in self.slicings[:-1])], dtype=np.int32)
        by_feature = [
            one.slices(values) for one, values in zip(self.slicings, batch.values, strict=False)
        ]
        return [as_lists(np.array(by_feature).T + firsts)]
