"""`score` and `probability`, which every run adds."""

from typing import Self

import pyarrow as pa

from calibration.model.parts import ModelParts
from calibration.options.shared import ColumnOptions
from calibration.worker.added_columns.base import AddedColumns, ScoredBatch


class Predictions(AddedColumns):
    @classmethod
    def of(cls, options: ColumnOptions, model: ModelParts) -> Self:
        return cls()

    def types(self) -> dict[str, str]:
        return {"score": "double", "probability": "double"}

    def compute(self, batch: ScoredBatch) -> list[pa.Array]:
        """NaN, from a missing score column, becomes null."""
        return [pa.array(values, from_pandas=True) for values in (batch.score, batch.probability)]
