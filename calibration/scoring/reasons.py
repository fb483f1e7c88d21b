"""`reason_1`, `reason_1_effect` and so on: the features that raise a probability most."""

from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from calibration.errors import InputError, option
from calibration.model.effects import effects, require_covers
from calibration.model.parts import ModelParts
from calibration.model.reason_groups import ReasonGroups
from calibration.scoring.columns import AddedColumns, Batch

if TYPE_CHECKING:
    from calibration.settings.groups import ColumnOptions

_EFFECTS_AT_ONCE = 2**19
_NO_REASON = -1


class Reasons(AddedColumns):
    def __init__(self, count: int, above: float | None, groups: ReasonGroups) -> None:
        self._count, self._above, self._groups = count, above, groups
        self.values_a_row = 2 * count

    @classmethod
    def of(cls, options: "ColumnOptions", model: ModelParts) -> Self | None:
        count, above = options.reasons, options.reasons_above
        if above is not None and not count:
            raise InputError(
                f"{option('reasons-above')} says which rows get reasons.\n"
                f"Say how many each gets, such as {option('reasons', 4)}."
            )
        if not count:
            return None
        require_covers(model.scorer)
        return cls(count, above, ReasonGroups.of(model.scorer, options.reason_groups))

    def types(self) -> dict[str, str]:
        return {
            f"reason_{rank}{ending}": kind
            for rank in range(1, self._count + 1)
            for ending, kind in (("", "string"), ("_effect", "double"))
        }

    def compute(self, batch: Batch) -> list[pa.Array]:
        shape = (self._count, len(batch.probability))
        reasons, sizes = np.full(shape, _NO_REASON, dtype=np.int32), np.zeros(shape)
        chosen = np.flatnonzero(batch.probability > (-1 if self._above is None else self._above))
        step = _EFFECTS_AT_ONCE // max(len(batch.scorer.features), len(batch.scorer.classes))
        for start in range(0, len(chosen), step):
            rows = chosen[start : start + step]
            found = effects(
                batch.scorer,
                {one: batch.values[one][rows] for one in batch.values},
                len(rows),
                batch.positive,
            )
            reasons[:, rows], sizes[:, rows] = self._largest(self._groups.summed(found.by_feature))
        names = pa.array(self._groups.names, pa.string())
        arrays = []
        for reason, size in zip(reasons, sizes, strict=True):
            absent = reason == _NO_REASON
            arrays += [names.take(pa.array(reason, mask=absent)), pa.array(size, mask=absent)]
        return arrays

    def _largest(self, by_reason: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ranks x rows of places, and of effects. Among equals, `argmax` takes the first."""
        by_row, rows = by_reason.T.copy(), np.arange(by_reason.shape[1])
        places, sizes = [], []
        for _ in range(self._count):
            places.append(by_row.argmax(axis=1))
            sizes.append(by_row[rows, places[-1]])
            by_row[rows, places[-1]] = 0.0
        return np.where(np.array(sizes) > 0, places, _NO_REASON), np.array(sizes)
