"""Reliability bins from totals, each with its counts and a 95% interval."""

import numpy as np
import pandas as pd
from scipy.special import betainc

from calibration.logits import logit
from calibration.measures.reliability.curve import Curve
from calibration.measures.reliability.verdict import judge_grade
from calibration.settings.grades import Grades
from calibration.settings.groups import Binning

Z_95 = 1.959963984540054
GRADE_COLUMNS = (
    "grade",
    "upper",
    "rows",
    "positives",
    "mean_prediction",
    "observed_rate",
    "rate_low",
    "rate_high",
    "jeffreys_p",
    "abs_z",
    "verdict",
)
TOTALS = ("expected_total", "observed_total")  # only with weights
_OUTLIERS = 0.001  # the share at each end that does not stretch logit bins


def bins(curve: Curve, n_bins: int, binning: Binning) -> pd.DataFrame:
    """Give a curve's table of up to `n_bins` bins. `between` describes its fields."""
    return between(curve, edges_of(curve, n_bins, binning))


def between(curve: Curve, edges: np.ndarray, binning: str = "bins") -> pd.DataFrame:
    """Give a row for each bin. One holds `lower < prediction <= upper`, and the first holds 0 too.

    `expected_variance` is the variance of the observed rate if the predictions were true.
    `effective_rows` is the number of equal, independent rows that would tell as much.
    """
    bin_of_cell = np.searchsorted(edges[1:-1], curve.high)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(bin_of_cell, values, len(edges) - 1)

    weight = total(curve.mass)
    with np.errstate(invalid="ignore", divide="ignore"):
        rate = total(curve.weight[1]) / weight
        mean_prediction = total(curve.expected) / weight
        effect = curve.effects.at(binning, mean_prediction)
        sums = np.array([total(of_label) for of_label in curve.weight])
        squares = np.array([total(of_label) for of_label in curve.weight_squared])
        size = _effective_size(curve, sums, squares) / effect
        low, high = _wilson(rate, size)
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
                "effective_rows": size,
            }
        )


def rate_interval(curve: Curve) -> tuple[float, float]:
    """Give the 95% interval of the whole group's observed rate."""
    sums = curve.weight.sum(axis=1, keepdims=True)
    squares = curve.weight_squared.sum(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        size = _effective_size(curve, sums, squares)
    low, high = _wilson(sums[1] / sums.sum(), size / curve.effects.level)
    return low.item(), high.item()


def of_grades(curve: Curve, grades: Grades, tolerance: float) -> pd.DataFrame:
    """Give a row for each grade, with Jeffreys' test: a small p says that it predicts too few."""
    table = between(curve, np.array([0.0, *grades.uppers]), "grades")
    size = table["effective_rows"]
    events = size * table["observed_rate"]
    table["jeffreys_p"] = betainc(events + 0.5, size - events + 0.5, table["mean_prediction"])
    gap = table["observed_rate"] - table["mean_prediction"]
    table["abs_z"] = (gap.abs() / np.sqrt(table["expected_variance"])).replace(np.inf, np.nan)
    table["verdict"] = [
        judge_grade(grade, tolerance).words if grade.rows else None for _, grade in table.iterrows()
    ]
    table["expected_total"] = table["weight"] * table["mean_prediction"].fillna(0.0)
    table["observed_total"] = table["weight"] * table["observed_rate"].fillna(0.0)
    return table.assign(grade=grades.names)[[*GRADE_COLUMNS, *TOTALS]]


def edges_of(curve: Curve, n_bins: int, binning: Binning) -> np.ndarray:
    """Give up to `n_bins + 1` rising edges from 0 to 1, none of which cuts through a cell."""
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


def _effective_size(curve: Curve, sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Give the effective sample size behind each bin's weighted rate: shape (bins,).

    `sums` and `squares` are (2, bins), negatives first. Where the rate is 0 or 1 the weighted
    variance is 0. Kish's effective size stands in, or the weight in rows of the absent class.
    """
    weight = sums.sum(axis=0)
    rate, of_one_class = sums[1] / weight, weight**2 / squares.sum(axis=0)
    if curve.class_weights is not None:
        of_one_class = weight / np.where(rate > 0, *curve.class_weights)
    mean_weights = curve.weight.sum(axis=1) / curve.rows.sum(axis=1)
    # A few events seldom include a heavy row, and would then look surer than they are. So the
    # bin's rarer class is taken to be at least as uneven as its other class.
    as_uneven = sums * (squares / sums / mean_weights[:, None])[::-1] * mean_weights[:, None]
    squares = np.where(sums < sums[::-1], np.fmax(squares, as_uneven), squares)
    variance = (squares[1] * (1 - rate) ** 2 + squares[0] * rate**2) / weight**2
    return np.where((rate > 0) & (rate < 1), rate * (1 - rate) / variance, of_one_class)


def _wilson(rate: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give Wilson's 95% interval for rates that were observed in so many rows."""
    centre = (rate + Z_95**2 / (2 * size)) / (1 + Z_95**2 / size)
    half = Z_95 * np.sqrt(rate * (1 - rate) / size + Z_95**2 / (4 * size**2)) / (1 + Z_95**2 / size)
    return np.clip(centre - half, 0, rate), np.clip(centre + half, rate, 1)
