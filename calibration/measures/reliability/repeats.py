"""Chance where ids repeat: the rows of one unit are not independent.

Adding up a unit's residuals before squaring them gives a variance that allows for this. Its ratio
to the same sum over single rows is the *design effect* (Kish 1965), by which a variance is
multiplied. It is 6 where each row stands six times, and near 1 for unrelated rows. A few large
units may all lie in one bin, grade or slice, so each of those has its own. A segment with
quantile or logit bins of its own takes that of the whole table's nearest bin.

In a large table the sums come from a sample: rows are drawn, and bring their whole units. So large
units, which matter most, are sure to be taken. Each counts by one over its chance (Horvitz and
Thompson 1952).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

NEAREST = 1e-9  # to 0 or 1, that a prediction counts as where its logit is needed
WHOLE = "whole"  # the binning with no edges
Edges = Mapping[str, np.ndarray]  # the inner edges of each binning of one column
_SQUARES = ("level", "mixed", "slope", "rank")


def row_terms(
    prediction: Any, logit: Any, label: Any, weight: Any, influence: Any
) -> dict[str, Any]:
    """What a row adds to its unit's sums, in numpy or in Spark. `influence` is that on AUC."""
    residual = weight * (label - prediction)
    terms = {"residual": residual, "tilted": residual * logit, "influence": influence}
    variance = weight * weight * prediction * (1.0 - prediction)
    return terms | _squares(**terms) | {"variance": variance}


def unit_terms(sums: Any, rows: Any) -> dict[str, Any]:
    """What a unit of so many rows adds to the totals, from its `sums` of `row_terms`."""
    of_unit = _squares(sums["residual"], sums["tilted"], sums["influence"])
    return {
        **{f"unit_{name}": of_unit[name] for name in _SQUARES},
        **{name: sums[name] for name in (*_SQUARES, "variance")},
        **{f"crowded_{name}": (rows - 1) * sums[name] for name in ("level", "rank", "variance")},
    }


def _squares(residual: Any, tilted: Any, influence: Any) -> dict[str, Any]:
    products = (residual * residual, residual * tilted, tilted * tilted, influence * influence)
    return dict(zip(_SQUARES, products, strict=True))


def design_effect(totals: Any, name: str = "level") -> Any:
    """From totals of `unit_terms`. It is never below 1, which would claim more than rows show.

    Large units that happen to have no event have small residuals, and would pass for light ones.
    So their rows' correlation is also applied to the variance that the predictions expect.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = (totals[f"unit_{name}"] - totals[name]) / totals[f"crowded_{name}"]
        correlation = np.where(totals[f"crowded_{name}"] > 0, np.minimum(correlation, 1.0), 0.0)
        expected = 1 + correlation * totals["crowded_variance"] / totals["variance"]
        return np.fmax(np.fmax(totals[f"unit_{name}"] / totals[name], expected), 1.0)


@dataclass(frozen=True)
class DesignEffects:
    """For one column in one group."""

    level: float = 1.0
    slope: float = 1.0
    rank: float = 1.0
    unit_rows: float = 1.0  # in the unit of a usual row
    edges: Edges = field(default_factory=dict)
    by_bin: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, totals: pd.DataFrame, edges: Edges, mean_logit: float) -> Self:
        """`totals` has the keys `binning` and `bin`, and the sums of `unit_terms`."""
        sums = totals.groupby(["binning", "bin"]).sum(numeric_only=True)
        whole = sums.loc[WHOLE, 0]

        def about_the_mean(prefix: str) -> float:
            level, mixed, slope, _ = (whole[prefix + name] for name in _SQUARES)
            return slope - 2 * mean_logit * mixed + mean_logit**2 * level

        has_spread = about_the_mean("") > 1e-9 * whole["slope"]
        return cls(
            level=float(design_effect(whole)),
            rank=float(design_effect(whole, "rank")),
            slope=max(about_the_mean("unit_") / about_the_mean(""), 1.0) if has_spread else 1.0,
            unit_rows=1 + whole["crowded_variance"] / (whole["variance"] or np.inf),
            edges=edges,
            by_bin={
                name: np.asarray(design_effect(sums.loc[name].reindex(range(len(inner) + 1))))
                for name, inner in edges.items()
            },
        )

    def at(self, binning: str, prediction: np.ndarray) -> np.ndarray:
        """The effect in the bin that holds each prediction."""
        if binning not in self.edges:
            return np.ones(len(prediction))
        return self.by_bin[binning][np.searchsorted(self.edges[binning], np.nan_to_num(prediction))]
