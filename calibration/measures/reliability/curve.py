"""Totals per cell and label: sums that add up across partitions, days and segments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from calibration.calibrators import logistic
from calibration.engines import NUMPY, Arithmetic
from calibration.logits import logit
from calibration.measures.reliability import cells
from calibration.measures.reliability.repeats import NEAREST, DesignEffects

SUMS = (
    *("rows", "weight", "tail", "tail_squared", "weight_squared", "variance"),
    *("after", "after_squared"),
)


def terms(prediction: Any, weight: Any, after: Any, math: Arithmetic) -> dict[str, Any]:
    """What one row adds to each sum but `rows`. With no weight, some follow from the others.

    `after` is the row's second prediction where it has two, to be drawn against its first.
    """
    near = cells.tail(prediction, math)
    plain = {"tail": near, "tail_squared": near * near}
    if after is not None:
        plain |= {"after": after, "after_squared": after * after}
    if weight is None:
        return plain
    return {name: weight * term for name, term in plain.items()} | {
        "weight": weight,
        "weight_squared": weight * weight,
        "variance": weight * weight * near * (1.0 - near),
    }


def merge(totals: pd.DataFrame, keys: Sequence[str] = ("cell", "positive")) -> pd.DataFrame:
    """Add up totals that share their keys. `low` and `high` are the extreme predictions."""
    how = {name: "sum" for name in SUMS if name in totals} | {"low": "min", "high": "max"}
    return totals.groupby(list(keys), sort=True, dropna=False).agg(how).reset_index()


def of_rows(
    prediction: np.ndarray, weight: np.ndarray, after: np.ndarray | None = None, **keys: Any
) -> pd.DataFrame:
    """The totals of rows in memory, by the given keys."""
    sums = terms(prediction, weight, after, NUMPY) | {"low": prediction, "high": prediction}
    return merge(pd.DataFrame(keys | sums).assign(rows=1), list(keys))


class Curve:
    """One group's totals as arrays over its cells, in rising order. All figures start here.

    Arrays of shape (2, cells) hold the negative rows' total and then the positive rows'.
    """

    def __init__(self, totals: pd.DataFrame) -> None:
        if "weight" not in totals:
            rows, variance = totals["rows"], totals["tail"] - totals["tail_squared"]
            totals = totals.assign(weight=rows, weight_squared=rows, variance=variance)
        self.cell, place = np.unique(totals["cell"].to_numpy(), return_inverse=True)
        slot = place + len(self.cell) * totals["positive"].to_numpy(dtype=np.int64)

        def by_label(name: str) -> np.ndarray:
            summed = np.bincount(slot, totals[name].to_numpy(dtype=float), 2 * len(self.cell))
            return summed.reshape(2, -1)

        self.rows, self.weight = by_label("rows"), by_label("weight")
        self.tail, self.tail_squared = by_label("tail"), by_label("tail_squared")
        self.weight_squared, self._variance = by_label("weight_squared"), by_label("variance")
        self.after = [by_label(name).sum(axis=0) for name in SUMS[-2:] if name in totals]
        self.low, self.high = np.full(len(self.cell), np.inf), np.full(len(self.cell), -np.inf)
        np.minimum.at(self.low, place, totals["low"].to_numpy())
        np.maximum.at(self.high, place, totals["high"].to_numpy())
        self.is_upper = self.high > 0.5
        self.mass = self.weight.sum(axis=0)
        # The sum of weighted predictions.
        self.expected = np.where(self.is_upper, self.weight - self.tail, self.tail).sum(axis=0)
        # Replaced where ids repeat.
        self.effects = DesignEffects()
        # The usual weights of a negative and a positive, where they differ. See thinning.py.
        self.class_weights: np.ndarray | None = None

    @property
    def variance(self) -> np.ndarray:
        """The variance of the weighted residuals, if the predictions were true."""
        if self.class_weights is None:
            return self._variance
        return (self.tail - self.tail_squared) * self.class_weights[::-1, None]

    @property
    def weight_products(self) -> np.ndarray:
        """Each cell's sum of its rows' weights as a positive times their weights as a negative."""
        if self.class_weights is None:
            return np.asarray(self.weight_squared.sum(axis=0))
        return np.asarray(self.class_weights[::-1] @ self.weight)

    def steps(self) -> np.ndarray:
        """Give how far a row of each cell moves the residuals when its label changes."""
        if self.class_weights is None:
            return np.asarray(self.weight_squared.sum(axis=0) / self.mass)
        prediction = self.expected / self.mass
        return np.asarray(self.class_weights @ [prediction, 1 - prediction])

    def logits(self) -> np.ndarray:
        """Of each cell's mean prediction."""
        near = np.maximum(self.tail.sum(axis=0) / self.mass, NEAREST)
        return np.where(self.is_upper, -1, 1) * logit(near, 0.0)

    def odds_factor(self) -> float:
        """What the odds must be multiplied by to make the level right."""
        if not self.weight.sum(axis=1).all():
            return 1.0
        _, shift = logistic.fit([], self.weight[1] / self.mass, self.mass, self.logits())
        return float(np.exp(shift))

    def mean_logit(self) -> float:
        """Weighted by what each cell can tell about the level."""
        information = (self.tail - self.tail_squared).sum(axis=0)
        return float(information @ self.logits() / information.sum()) if information.any() else 0.0
