"""Reliability bins from totals, each with its counts and a 95% interval."""

import numpy as np
import pandas as pd

from calibration.logits import logit
from calibration.options.shared import Binning
from calibration.reliability.totals import Curve

_Z = 1.959963984540054
_OUTLIERS = 0.001  # the share at each end that does not stretch logit bins


def bins(curve: Curve, n_bins: int, binning: Binning) -> pd.DataFrame:
    """A row for each bin. A bin holds `lower < prediction <= upper`, and the first holds 0 too.

    `expected_variance` is the variance of the observed rate if the predictions were true.
    """
    edges = edges_of(curve, n_bins, binning)
    place = np.searchsorted(edges[1:-1], curve.high)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(place, values, len(edges) - 1)

    weight = total(curve.mass)
    with np.errstate(invalid="ignore", divide="ignore"):
        rate = total(curve.weight[1]) / weight
        mean_prediction = total(curve.expected) / weight
        effect = curve.effects.at(mean_prediction)
        sums, squares = (
            np.array([*map(total, by_label)]) for by_label in (curve.weight, curve.weight_squared)
        )
        mean_weights = curve.weight.sum(axis=1) / curve.rows.sum(axis=1)
        low, high = _wilson(rate, _effective_size(sums, squares, mean_weights) / effect)
        return pd.DataFrame(
            {
                "bin": np.arange(len(weight)),
                "lower": edges[:-1],
                "upper": edges[1:],
                "rows": total(curve.rows.sum(axis=0)).astype(np.int64),
                "positives": total(curve.rows[1]).astype(np.int64),
                "weight": weight,
                "mean_prediction": mean_prediction,
                "observed_rate": rate,
                "rate_low": low,
                "rate_high": high,
                "expected_variance": effect * total(curve.variance.sum(axis=0)) / weight**2,
            }
        )


def edges_of(curve: Curve, n_bins: int, binning: Binning) -> np.ndarray:
    """Edges that no cell straddles. Those of quantile and logit bins are tops of cells."""
    if binning == "uniform":
        return np.append(np.arange(n_bins) * (1.0 / n_bins), 1.0)
    share = np.cumsum(curve.mass) / curve.mass.sum()
    if binning == "quantile":
        last = np.searchsorted(share, np.arange(1, n_bins) / n_bins - 1e-12)
    else:
        # Exact zeros and ones have no logit, so they too join the end bins.
        tops = logit(curve.high)
        finite = tops[(curve.high > 0) & (curve.high < 1)]
        span = tops[np.searchsorted(share, [_OUTLIERS, 1 - _OUTLIERS])]
        span = np.clip(span, finite.min(initial=np.inf), finite.max(initial=-np.inf))
        low, high = np.nan_to_num(span, neginf=0)
        inner = np.linspace(low, high, n_bins + 1)[1:-1]
        last = np.searchsorted(tops, inner, side="right") - 1
    last = np.unique(last[(last >= 0) & (last < len(share) - 1)])
    return np.concatenate([[0.0], curve.high[last], [1.0]])


def _effective_size(sums: np.ndarray, squares: np.ndarray, mean_weights: np.ndarray) -> np.ndarray:
    """As many equal rows as would give each bin's rate its weighted variance.

    The arguments hold the negatives' weights and then the positives'. Where the rate is 0 or 1
    that variance is 0, and Kish's effective size stands in.
    """
    weight = sums.sum(axis=0)
    rate, kish = sums[1] / weight, weight**2 / squares.sum(axis=0)
    # A few events seldom include a heavy row, and would then look surer than they are. So the
    # bin's rarer class is taken to be at least as uneven as its other class.
    as_uneven = sums * (squares / sums / mean_weights[:, None])[::-1] * mean_weights[:, None]
    squares = np.where(sums < sums[::-1], np.fmax(squares, as_uneven), squares)
    variance = (squares[1] * (1 - rate) ** 2 + squares[0] * rate**2) / weight**2
    return np.where((rate > 0) & (rate < 1), rate * (1 - rate) / variance, kish)


def _wilson(rate: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = (rate + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    half = _Z * np.sqrt(rate * (1 - rate) / size + _Z**2 / (4 * size**2)) / (1 + _Z**2 / size)
    return np.clip(centre - half, 0, rate), np.clip(centre + half, rate, 1)
