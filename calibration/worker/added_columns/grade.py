"""`grade`: the name of the range that holds the probability."""

from typing import Self

import numpy as np
import pyarrow as pa

from calibration.model.parts import ModelParts
from calibration.options.shared import ColumnOptions
from calibration.values.grades import Grades
from calibration.worker.added_columns.base import AddedColumns, ScoredBatch


class Grade(AddedColumns):
    def __init__(self, grades: Grades) -> None:
        self._grades = grades

    @classmethod
    def of(cls, options: ColumnOptions, model: ModelParts) -> Self | None:
        if options.grades is None:
            return None
        return cls(Grades.of(options.grades, model.record.baseline.probability_edges))

    def types(self) -> dict[str, str]:
        return {"grade": "string"}

    def compute(self, batch: ScoredBatch) -> list[pa.Array]:
        places = np.searchsorted(self._grades.uppers[:-1], batch.probability)
        names = pa.array(self._grades.names, pa.string())
        return [names.take(pa.array(places, mask=np.isnan(batch.probability)))]
