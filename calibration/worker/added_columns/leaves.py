"""`leaves`: the leaf that a row reaches in each tree."""

from typing import Self

import pyarrow as pa

from calibration.model.parts import ModelParts
from calibration.options.shared import ColumnOptions
from calibration.worker.added_columns.base import AddedColumns, ScoredBatch, as_lists


class Leaves(AddedColumns):
    def __init__(self, n_trees: int) -> None:
        self.values_a_row = n_trees

    @classmethod
    def of(cls, options: ColumnOptions, model: ModelParts) -> Self | None:
        return cls(model.scorer.forest.n_trees) if options.leaves else None

    def types(self) -> dict[str, str]:
        return {"leaves": "array<int>"}

    def compute(self, batch: ScoredBatch) -> list[pa.Array]:
        return [as_lists(batch.scorer.leaves(batch.values, len(batch.score)))]
