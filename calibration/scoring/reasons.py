"""`reason_1`, `reason_1_effect` and so on: the features that raise a probability most."""

from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibration.errors import InputError, option
from calibration.features import Feature
from calibration.features.columns import as_arrow, spelt
from calibration.features.feature import MICROSECONDS_A_DAY
from calibration.parts import ModelParts
from calibration.parts.effects import effects, require_covers
from calibration.parts.reason_groups import ReasonGroups
from calibration.scoring.columns import AddedColumns, Batch

if TYPE_CHECKING:
    from calibration.settings.groups import ColumnOptions

_EFFECTS_AT_ONCE = 2**19
_NO_REASON = -1


class Reasons(AddedColumns):
    def __init__(self, options: "ColumnOptions", groups: ReasonGroups) -> None:
        self._count, self._above, self._groups = options.reasons, options.reasons_above, groups
        self._least, self._endings = options.reasons_min_effect, {"": "string", "_effect": "double"}
        if options.reason_values:
            self._endings["_value"] = "string"
        self.values_a_row = len(self._endings) * self._count

    @classmethod
    def of(cls, options: "ColumnOptions", model: ModelParts) -> Self | None:
        if options.reasons:
            require_covers(model.scorer)
            return cls(options, ReasonGroups.of(model.scorer, options.reason_groups))
        asked = {
            "reasons-above": options.reasons_above is not None,
            "reasons-min-effect": options.reasons_min_effect,
            "reason-values": options.reason_values,
        }
        for name in filter(asked.get, asked):
            raise InputError(
                f"{option(name)} is about the rows' reasons.\n"
                f"Say how many each gets, such as {option('reasons', 4)}."
            )
        return None

    def types(self) -> dict[str, str]:
        return {
            f"reason_{rank}{ending}": kind
            for rank in range(1, self._count + 1)
            for ending, kind in self._endings.items()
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
            if "_value" in self._endings:
                arrays.append(self._values(batch, reason))
        return arrays

    def _values(self, batch: Batch, reason: np.ndarray) -> pa.Array:
        texts, places = [pa.nulls(1, pa.string())], np.zeros(len(reason), np.int64)
        for feature, place in zip(batch.scorer.used, self._groups.places, strict=True):
            if place not in self._groups.grouped and len(rows := np.flatnonzero(reason == place)):
                places[rows] = sum(map(len, texts)) + np.arange(len(rows))
                given = batch.column(feature).take(rows)
                texts.append(_as_text(feature, batch.values[feature][rows], given))
        return pa.concat_arrays(texts).take(places)

    def _largest(self, by_reason: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ranks x rows of places, and of effects. Among equals, `argmax` takes the first."""
        by_row, rows = by_reason.T.copy(), np.arange(by_reason.shape[1])
        places, sizes = [], []
        for _ in range(self._count):
            places.append(by_row.argmax(axis=1))
            sizes.append(by_row[rows, places[-1]])
            by_row[rows, places[-1]] = 0.0
        found = np.array(sizes)
        return np.where((found > 0) & (found >= self._least), places, _NO_REASON), found


def _as_text(feature: Feature, numbers: np.ndarray, given: pa.Array) -> pa.Array:
    """From the model's own numbers where it can be, as those are the same on every route."""
    if feature.kind == "category" or pa.types.is_boolean(given.type):
        return spelt(as_arrow(given))
    values = pa.array(numbers, from_pandas=True)
    if feature.kind == "time":
        milliseconds = pc.round(pc.multiply(values.cast(pa.float64()), MICROSECONDS_A_DAY / 1000))
        times = milliseconds.cast(pa.int64()).cast(pa.timestamp("ms")).cast(pa.string())
        return pc.replace_substring_regex(times, r"( 00:00:00)?\.000$", "")
    is_whole = np.isfinite(numbers) & (np.abs(numbers) < 2**62) & (numbers == np.round(numbers))
    whole = pa.array(np.where(is_whole, numbers, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(is_whole, whole, values.cast(pa.string()))
