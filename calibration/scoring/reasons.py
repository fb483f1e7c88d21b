"""`reason_1`, `reason_1_effect` and so on: the features that raise a probability most."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibration.errors import InputError, option
from calibration.features import Feature
from calibration.features.arrow_columns import spelt
from calibration.parts import ModelParts
from calibration.parts.effects import effects
from calibration.parts.reason_groups import ReasonGroups
from calibration.parts.scorer import take
from calibration.scoring.added_columns import AddedColumns, Computed, Texts
from calibration.scoring.rows import ScoredBatch
from calibration.timing import MICROSECONDS_A_DAY

if TYPE_CHECKING:
    from calibration.scoring.requested import ColumnOptions

_EFFECTS_AT_ONCE = 2**19
_LEAST_ROWS = 256  # at once, however many inputs the forest has
_NO_REASON = -1


class Reasons(AddedColumns):
    """Each row's largest positive effects. Where it has too few, the last columns are null."""

    def __init__(self, options: "ColumnOptions", groups: ReasonGroups) -> None:
        self._count = options.reasons
        self._above = -1.0 if options.reasons_above is None else options.reasons_above
        self._least_effect = options.reasons_min_effect
        self._with_values = options.reason_values
        self._groups = groups
        self.values_a_row = len(self.types())

    @classmethod
    def of(cls, options: "ColumnOptions", model: ModelParts) -> Self | None:
        if options.reasons:
            model.require_reasons()
            return cls(options, ReasonGroups.of(model.scorer, options.reason_groups))
        asked = {
            "reasons-above": options.reasons_above is not None,
            "reasons-min-effect": options.reasons_min_effect,
            "reason-values": options.reason_values,
        }
        for name, is_asked in asked.items():
            if is_asked:
                raise InputError(
                    f"{option(name)} is about the rows' reasons.\n"
                    f"Say how many each gets, such as {option('reasons', 4)}."
                )
        return None

    def types(self) -> dict[str, str]:
        types = {}
        for rank in range(1, self._count + 1):
            types[f"reason_{rank}"] = "string"
            types[f"reason_{rank}_effect"] = "double"
            if self._with_values:
                types[f"reason_{rank}_value"] = "string"
        return types

    def compute(self, batch: ScoredBatch) -> Sequence[Computed]:
        """Explain the rows over the threshold, in chunks, and give the columns rank by rank."""
        shape = (self._count, batch.rows.n_rows)
        reasons = np.full(shape, _NO_REASON, dtype=np.int32)
        sizes = np.zeros(shape)
        explained = np.flatnonzero(batch.predicted.probability > self._above)
        scorer = batch.scorer
        width = max(len(scorer.features), len(scorer.head.reads), len(scorer.classes))
        step = max(_EFFECTS_AT_ONCE // width, _LEAST_ROWS)
        for start in range(0, len(explained), step):
            rows = explained[start : start + step]
            by_feature, _ = effects(scorer, take(batch.values, rows), len(rows), batch.positive)
            reasons[:, rows], sizes[:, rows] = self._largest(self._groups.summed(by_feature))
        columns: list[Computed] = []
        for reason, size in zip(reasons, sizes, strict=True):
            is_null = reason == _NO_REASON
            columns += [Texts(self._groups.names, reason, is_null), pa.array(size, mask=is_null)]
            if self._with_values:
                columns.append(self._values(batch, reason))
        return columns

    def _largest(self, by_reason: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each row's top reasons and their effects, as ranks x rows. The first tie wins."""
        by_row, rows = by_reason.T.copy(), np.arange(by_reason.shape[1])
        reasons = np.empty((self._count, len(rows)), np.int64)
        sizes = np.empty(reasons.shape)
        for rank in range(self._count):
            reasons[rank] = by_row.argmax(axis=1)
            sizes[rank] = by_row[rows, reasons[rank]]
            by_row[rows, reasons[rank]] = 0.0
        is_worth_giving = (sizes > 0) & (sizes >= self._least_effect)
        return np.where(is_worth_giving, reasons, _NO_REASON), sizes

    def _values(self, batch: ScoredBatch, reason: np.ndarray) -> pa.Array:
        """Give the value of each row's reason, as text. A group has none."""
        texts = [pa.nulls(1, pa.string())]
        index_of_text = np.zeros(len(reason), np.int64)
        for feature, index in zip(batch.scorer.used, self._groups.indices, strict=True):
            rows = np.flatnonzero(reason == index)
            if len(rows) and index not in self._groups.grouped:
                index_of_text[rows] = sum(map(len, texts)) + np.arange(len(rows))
                column = batch.rows.column(feature.name).take(rows)
                texts.append(_as_text(feature, batch.values[feature][rows], column))
        return pa.concat_arrays(texts).take(index_of_text)


def _as_text(feature: Feature, numbers: np.ndarray, column: pa.Array) -> pa.Array:
    """Write a feature's values as text, for `reason_N_value`.

    Numbers and times are written from the encoded `numbers`, so that every route agrees.
    """
    if feature.kind == "category" or pa.types.is_boolean(column.type):
        return spelt(column)
    values = pa.array(numbers, from_pandas=True)
    if feature.kind == "time":
        milliseconds = pc.round(pc.multiply(values.cast(pa.float64()), MICROSECONDS_A_DAY / 1000))
        times = milliseconds.cast(pa.int64()).cast(pa.timestamp("ms")).cast(pa.string())
        return pc.replace_substring_regex(times, r"( 00:00:00)?\.000$", "")
    is_whole = np.isfinite(numbers) & (np.abs(numbers) < 2**62) & (numbers == np.round(numbers))
    whole = pa.array(np.where(is_whole, numbers, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(is_whole, whole, values.cast(pa.string()))
