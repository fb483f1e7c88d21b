"""Chance where ids repeat: the rows of one id are not independent.

Adding up an id's residuals before squaring them gives a variance that allows for this. Its ratio
to the same sum over single rows is the *design effect* (Kish 1965), by which every variance of the
report is multiplied. It is 6 where each row stands six times, and near 1 for unrelated rows.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

ALL_BINS = -1  # the bin of the totals that cover every prediction
NEAREST = 1e-9  # to 0 or 1, that a prediction counts as where its logit is needed
SQUARES = ("level", "mixed", "slope", "rank")


def squares(residual: Any, tilted: Any, influence: Any) -> dict[str, Any]:
    """Of one row's terms, or of one id's sums of them.

    `tilted` is the residual times the logit, and `influence` is that on the whole table's AUC.
    """
    products = (residual * residual, residual * tilted, tilted * tilted, influence * influence)
    return dict(zip(SQUARES, products, strict=True))


@dataclass(frozen=True)
class DesignEffects:
    """For one column in one group. None is below 1: that would claim more than the rows show."""

    level: float = 1.0
    slope: float = 1.0
    rank: float = 1.0
    inner_edges: np.ndarray = field(default_factory=lambda: np.empty(0))
    by_bin: np.ndarray = field(default_factory=lambda: np.ones(1))

    @classmethod
    def of(cls, totals: pd.DataFrame, inner_edges: np.ndarray, mean_logit: float) -> Self:
        """`totals` has `bin`, and each of `SQUARES` summed as `id_NAME` and as `row_NAME`."""
        sums = totals.groupby("bin")[
            [f"{unit}_{name}" for unit in ("id", "row") for name in SQUARES]
        ].sum()
        by_bin = (sums["id_level"] / sums["row_level"]).reindex(range(len(inner_edges) + 1))
        whole = sums.loc[ALL_BINS]

        def about_the_mean(unit: str) -> float:
            level, mixed, slope, _ = (whole[f"{unit}_{name}"] for name in SQUARES)
            return slope - 2 * mean_logit * mixed + mean_logit**2 * level

        def ratio(name: str) -> float:
            return (
                max(whole[f"id_{name}"] / whole[f"row_{name}"], 1.0)
                if whole[f"row_{name}"]
                else 1.0
            )

        has_spread = about_the_mean("row") > 1e-9 * whole["row_slope"]
        return cls(
            level=ratio("level"),
            rank=ratio("rank"),
            slope=max(about_the_mean("id") / about_the_mean("row"), 1.0) if has_spread else 1.0,
            inner_edges=inner_edges,
            by_bin=np.fmax(by_bin.to_numpy(), 1.0),
        )

    def at(self, prediction: np.ndarray) -> np.ndarray:
        """The effect in the whole table's bin that holds each prediction."""
        return self.by_bin[np.searchsorted(self.inner_edges, np.nan_to_num(prediction))]
