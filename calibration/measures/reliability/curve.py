"""One column's totals in one group of rows, from which all of a report's figures come."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from calibration.calibrators import logistic
from calibration.logits import logit
from calibration.measures.reliability import cells
from calibration.measures.states import Totals

NEAREST = 1e-9  # to 0 or 1, that a prediction counts as where its logit is needed
Edges = Mapping[str, np.ndarray]  # the inner edges of each of a column's binnings


@dataclass(frozen=True)
class DesignEffects:
    """By how much repeated ids multiply a curve's variances. repeats.py measures them.

    Attributes:
        level: For the sum of the residuals.
        slope: For their trend along the logit.
        rank: For AUC.
        unit_rows: The number of rows in the unit of a usual row.
        by_bin: For the residuals in each bin of the `edges`, by the binning's name.
    """

    level: float = 1.0
    slope: float = 1.0
    rank: float = 1.0
    unit_rows: float = 1.0
    edges: Edges = field(default_factory=dict)
    by_bin: Mapping[str, np.ndarray] = field(default_factory=dict)

    def at(self, binning: str, prediction: np.ndarray) -> np.ndarray:
        """Give the effect in the bin that holds each prediction."""
        if binning not in self.edges:
            return np.ones(len(prediction))
        return self.by_bin[binning][np.searchsorted(self.edges[binning], np.nan_to_num(prediction))]


class Curve:
    """One group's totals as arrays over its cells, in rising order.

    `rows`, `weight`, `weight_squared`, `tail` and `tail_squared` have the shape (2, cells): the
    negative rows' total, and then the positive rows'. The others have one value for each cell:
    its `low` and `high` prediction, its whole weight (`mass`), and its `expected` positives.
    """

    def __init__(self, lines: pa.Table, positive: np.ndarray) -> None:
        """Add up lines of `Totals` that have a `cell`, and the sums of `cells.terms`."""
        self.cell, index = np.unique(np.asarray(lines["cell"]), return_inverse=True)
        slot = index + len(self.cell) * positive.astype(np.int64)

        def by_label(name: str) -> np.ndarray:
            summed = np.bincount(slot, np.asarray(lines[name], float), 2 * len(self.cell))
            return summed.reshape(2, -1)

        self.rows = by_label("rows")
        self.tail, self.tail_squared = by_label("tail"), by_label("tail_squared")
        if "weight" in lines.column_names:
            self.weight, self.weight_squared = by_label("weight"), by_label("weight_squared")
            self._variance = by_label("variance")
        else:
            self.weight = self.weight_squared = self.rows
            self._variance = self.tail - self.tail_squared
        self.after = []  # the weighted sums of a second prediction, and of its square
        if "after" in lines.column_names:
            self.after = [by_label("after").sum(axis=0), by_label("after_squared").sum(axis=0)]
        self.low, self.high = np.full(len(self.cell), np.inf), np.full(len(self.cell), -np.inf)
        np.minimum.at(self.low, index, np.asarray(lines["low"]))
        np.maximum.at(self.high, index, np.asarray(lines["high"]))
        self.is_upper = self.high > 0.5
        self.mass = self.weight.sum(axis=0)
        self.expected = np.where(self.is_upper, self.weight - self.tail, self.tail).sum(axis=0)
        self.effects = DesignEffects()  # replaced where ids repeat
        # The usual weights of a negative and a positive, where they differ. See thinning.py.
        self.class_weights: np.ndarray | None = None

    @classmethod
    def of_rows(
        cls,
        prediction: np.ndarray,
        positive: np.ndarray,
        weight: np.ndarray,
        after: np.ndarray | None = None,
    ) -> Self:
        """Make the curve of clean rows in memory. Its cells suit 20 uniform bins."""
        keys = {"positive": positive, "cell": cells.Grid(20).cell(prediction)}
        lines = Totals.of(keys, cells.terms(prediction, weight, after), prediction).merged()
        return cls(lines, np.asarray(lines["positive"]))

    def index_of(self, prediction: np.ndarray) -> np.ndarray:
        """Give the index of the cell that holds each of some of the curve's own predictions."""
        return np.searchsorted(self.high, prediction).clip(max=len(self.high) - 1)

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
        """Give the logit of each cell's mean prediction."""
        near = np.maximum(self.tail.sum(axis=0) / self.mass, NEAREST)
        return np.where(self.is_upper, -1, 1) * logit(near, 0.0)

    def odds_factor(self) -> float:
        """Give what the odds must be multiplied by to make the level right."""
        if not self.weight.sum(axis=1).all():
            return 1.0
        _, shift = logistic.fit([], self.weight[1] / self.mass, self.mass, self.logits())
        return float(np.exp(shift))

    def mean_logit(self) -> float:
        """Give the cells' mean logit, weighted by what each can tell about the level."""
        information = (self.tail - self.tail_squared).sum(axis=0)
        return float(information @ self.logits() / information.sum()) if information.any() else 0.0
