"""How a feed differs from the rows that a model was trained on, from totals kept while scoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from calibration.model.record import Baseline

METRICS = ("rows", "mean_probability", "psi", "max_null_shift", "max_unseen_share")
_LEAST_SHARE = 1e-4  # stands in for an empty bin's share, whose logarithm PSI needs


def decile_edges(probability: np.ndarray, weight: np.ndarray) -> tuple[float, ...]:
    """Inner edges that lie between distinct values, so that rounding moves no tied rows across."""
    values, place = np.unique(probability, return_inverse=True)
    at_or_below = np.cumsum(np.bincount(place, weight))
    last = np.unique(np.searchsorted(at_or_below, np.arange(1, 10) * at_or_below[-1] / 10))
    last = last[last < len(values) - 1]
    return tuple(((values[last] + values[last + 1]) / 2).tolist())


@dataclass(frozen=True)
class DriftTotals:
    """Totals over scored rows, which add up. `nulls` and `unseen` follow the used features."""

    rows: int
    probability_sum: float
    in_bins: np.ndarray  # rows with no probability are in no bin
    nulls: np.ndarray
    unseen: np.ndarray

    @classmethod
    def empty(cls, n_edges: int, n_features: int) -> Self:
        return cls(0, 0.0, *(np.zeros(n, np.int64) for n in (n_edges + 1, n_features, n_features)))

    @classmethod
    def of(
        cls,
        probability: np.ndarray,
        edges: Sequence[float],
        values: Sequence[np.ndarray],
        unseen: Sequence[int],
    ) -> Self:
        known = probability[~np.isnan(probability)]
        above = np.array([len(known), *(np.count_nonzero(known > edge) for edge in edges), 0])
        missing = [
            np.count_nonzero(np.isnan(column)) if column.dtype.kind == "f" else 0
            for column in values
        ]
        new = np.array(unseen, dtype=np.int64)
        return cls(
            len(probability),
            float(known.sum()),
            -np.diff(above),
            np.array(missing, dtype=np.int64) - new,
            new,
        )

    def __add__(self, other: "DriftTotals") -> "DriftTotals":
        return DriftTotals(
            self.rows + other.rows,
            self.probability_sum + other.probability_sum,
            self.in_bins + other.in_bins,
            self.nulls + other.nulls,
            self.unseen + other.unseen,
        )

    def summary(self, names: Sequence[str], baseline: Baseline) -> dict[str, Any]:
        """The figures of `score`'s summary. With no rows they are undefined."""
        features = {
            name: {
                "null_share": float(nulls / self.rows) if self.rows else None,
                "training_null_share": baseline.null_share[name],
                "unseen_share": float(unseen / self.rows) if self.rows else None,
                "training_unseen_share": baseline.unseen_share[name],
            }
            for name, nulls, unseen in zip(names, self.nulls, self.unseen, strict=True)
        }
        summary: dict[str, Any] = dict.fromkeys(METRICS) | {"rows": self.rows}
        if scored := int(self.in_bins.sum()):
            now = np.maximum(self.in_bins / scored, _LEAST_SHARE)
            then = np.maximum(baseline.probability_shares, _LEAST_SHARE)
            summary["mean_probability"] = self.probability_sum / scored
            summary["psi"] = float((now - then) @ np.log(now / then))
        if self.rows:
            shift = self.nulls / self.rows - [baseline.null_share[name] for name in names]
            summary["max_null_shift"] = float(np.abs(shift).max(initial=0))
            summary["max_unseen_share"] = float(self.unseen.max(initial=0) / self.rows)
        return summary | {"features": features}
