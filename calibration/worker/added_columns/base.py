"""What a kind of added column must do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from calibration.model.parts import ModelParts
from calibration.model.scorer import Scorer
from calibration.options.shared import ColumnOptions


@dataclass(frozen=True)
class ScoredBatch:
    """Some rows under one model. `values` holds the numbers of the features that it uses."""

    scorer: Scorer
    values: Sequence[np.ndarray]
    score: np.ndarray
    probability: np.ndarray

    @classmethod
    def of(cls, scorer: Scorer, values: Sequence[np.ndarray], n_rows: int) -> Self:
        return cls(scorer, values, *scorer.predict(values, n_rows))


class AddedColumns(ABC):
    """Made on the driver for one model, and sent to the workers."""

    values_a_row = 1  # so that a worker can size its batches

    @classmethod
    @abstractmethod
    def of(cls, options: ColumnOptions, model: ModelParts) -> Self | None:
        """None unless the options ask for these columns. Refuse a model that cannot give them."""

    @abstractmethod
    def types(self) -> dict[str, str]:
        """The columns' names, before any prefix, and their types in Spark."""

    @abstractmethod
    def compute(self, batch: ScoredBatch) -> list[pa.Array]: ...


def as_lists(matrix: np.ndarray) -> pa.Array:
    """A list for each row."""
    starts = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(starts, matrix.ravel())
