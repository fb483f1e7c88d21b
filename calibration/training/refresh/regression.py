"""The regression of a refresh: `z + a + b (z - mean) + the sum of a weight for each leaf`.

z is a row's logit before any refresh. All three terms are penalised towards zero, so that few
labels change little, and old rows count for less than new ones.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from calibration.calibrators import multinomial
from calibration.calibrators.base import HeldOutRows, Prediction
from calibration.calibrators.refresh import Refresh
from calibration.forest.arrays import Forest
from calibration.forest.runner import Runner
from calibration.logits import by_class, to_logits
from calibration.training.design import Design

# Each is multiplied by half a squared coefficient, and set against the summed log loss.
_LEVEL_PENALTY, _SLOPE_PENALTY, _PENALTY_A_TREE = 4.0, 25.0, 3.0
_FLATTEST = 0.05  # a slope of 0 or less would lose the ranking
_MOST_TREES, _FEWEST_TREES = 48, 6  # of all outputs together, and of each
_LEAVES_AT_ONCE = 2**22  # rows x trees
_NEGLIGIBLE = 1e-3  # of the newest row's weight
_TOLERANCE = 1e-3


class Recipe(NamedTuple):
    """How to fit a refresh: the age in days at which a row counts half, and what it may read."""

    half_life: float
    with_leaves: bool


class Fitted(NamedTuple):
    """A fitted stage, and the weight of each of `Rows.leaves`. Those are empty if it reads none."""

    stage: Refresh
    weights: np.ndarray


@dataclass(frozen=True)
class Leaves:
    """The leaves that some rows reach, in a few of a forest's trees.

    `reached` is outputs x rows x trees, and holds indices into `places`. Those are the leaves'
    places in an array like the forest's `leaf_value`, laid flat.
    """

    reached: np.ndarray
    places: np.ndarray

    @classmethod
    def of(cls, forest: Forest, design: Design, rows: np.ndarray) -> Self:
        """Find these rows' leaves. Trees at even steps do as well as all, in far less time."""
        n_outputs, runner = forest.n_outputs, Runner(forest)
        trees = _spread_trees(forest)
        chunks = np.array_split(rows, len(rows) * forest.n_trees // _LEAVES_AT_ONCE + 1)
        by_chunk = [runner.leaves(design.columns(forest, x), len(x))[:, trees] for x in chunks]
        leaves = np.concatenate(by_chunk).transpose(1, 0, 2)
        if forest.leaf_value.ndim == 2:  # each leaf has a number for every output
            leaves = leaves * n_outputs + np.arange(n_outputs)[:, None, None]
        is_reached = np.bincount(leaves.ravel()) > 0
        index = np.cumsum(is_reached, dtype=np.int32) - 1
        return cls(index[leaves], np.flatnonzero(is_reached))

    def in_forest(self, weights: np.ndarray, forest: Forest) -> np.ndarray:
        """Lay out these leaves' weights as the forest's values are. Every other leaf gets 0."""
        by_leaf = np.zeros(forest.leaf_value.size)
        by_leaf[self.places] = weights
        return by_leaf.reshape(forest.leaf_value.shape)


def _spread_trees(forest: Forest) -> np.ndarray:
    """Choose equally many trees for each output, at even steps. Give them as outputs x trees."""
    every = np.arange(forest.n_trees)
    if forest.tree_class is None:
        by_output = [every] * forest.n_outputs
    else:
        by_output = [every[forest.tree_class == code] for code in range(forest.n_outputs)]
    count = min(max(_MOST_TREES // forest.n_outputs, _FEWEST_TREES), *map(len, by_output))
    return np.array([trees[np.arange(count) * len(trees) // count] for trees in by_output])


def thinned(
    before: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray,
    most: int,
    liking: np.ndarray | float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Give the indices of about `most` rows that have a weight, and weights that make up for all.

    A row is the likelier to stay the more it surprises the model (Fithian and Hastie 2014), so a
    rare class is kept whole. `liking` multiplies each row's chance.
    """
    chance = 1.0 * (weight > 0)
    if chance.sum() > most:
        surprise = np.abs(label - before).sum(axis=0)
        worth = liking * weight * (surprise + surprise.mean() / 2 + 1e-12)
        chance = worth * most / worth.sum()
        # The rows that are sure to stay leave room, which the others share.
        is_sure = chance >= 1
        chance[~is_sure] *= (most - is_sure.sum()) / chance[~is_sure].sum()
    kept = np.flatnonzero(np.random.default_rng(0).random(len(chance)) < chance)
    return kept, weight[kept] / np.minimum(chance[kept], 1)


def _kish_scale(before: np.ndarray, label: np.ndarray, weight: np.ndarray) -> float:
    """Give the factor after which a weight of 1 tells as much as one row does, by Kish's rule.

    Each row counts by its squared residual. So the rare class, which tells most, has weights near
    1 even where the other was thinned.
    """
    squares = ((label - before) ** 2).sum(axis=0) + 1e-12
    return float(weight @ squares / (weight**2 @ squares))


@dataclass(frozen=True)
class Rows:
    """Labelled rows, with their `(K, n)` probabilities `before` any refresh.

    `weight` is on such a scale that a row of weight 1 tells as much as one row does.
    """

    before: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    time: np.ndarray
    padding: float
    leaves: Leaves | None

    @classmethod
    def of(
        cls,
        before: np.ndarray,
        label: np.ndarray,
        weight: np.ndarray,
        time: np.ndarray,
        leaves: Leaves | None,
    ) -> Self:
        """`weight` may be on any scale."""
        padding = HeldOutRows(before, before, label, weight).padding()
        return cls(
            before, label, weight * _kish_scale(before, label, weight), time, padding, leaves
        )

    def take(self, rows: np.ndarray) -> Self:
        leaves = self.leaves and replace(self.leaves, reached=self.leaves.reached[:, rows])
        return replace(
            self,
            before=self.before[:, rows],
            label=self.label[:, rows],
            weight=self.weight[rows],
            time=self.time[rows],
            leaves=leaves,
        )

    def fit(self, recipe: Recipe, most: int | None = None) -> Fitted:
        """Fit a refresh, in which each row counts by its age, on about `most` rows at the most."""
        recency = 0.5 ** ((self.time.max() - self.time) / recipe.half_life)
        weight = self.weight * recency * (recency > _NEGLIGIBLE)
        kept, weight = thinned(self.before, self.label, weight, most or len(weight))
        rows = self.take(kept)
        rows = replace(rows, weight=weight * min(_kish_scale(rows.before, rows.label, weight), 1))
        logits = to_logits(rows.before, self.padding)
        mean = np.average(logits, -1, rows.weight)
        centred, n_outputs = logits - by_class(mean), len(logits)

        fitted = rows._solve(centred, logits, recipe)
        if 1 + fitted[0] < _FLATTEST:
            fitted = rows._solve(0 * centred, logits + (_FLATTEST - 1) * centred, recipe)
            fitted[0] = _FLATTEST - 1
        tilt, levels, weights = np.split(fitted, [1, 1 + n_outputs])
        intercepts = tuple((levels - tilt * mean).tolist())
        stage = Refresh(1 + tilt.item(), intercepts, self.padding, recipe.with_leaves)
        return Fitted(stage, weights)

    def _solve(self, centred: np.ndarray, offset: np.ndarray, recipe: Recipe) -> np.ndarray:
        """Give b, then each output's a, and then any leaves' weights."""
        n_outputs, n_rows = centred.shape
        columns = np.zeros((n_outputs, n_rows, 2), np.int32)
        columns[..., 1] = 1 + np.arange(n_outputs)[:, None]
        penalty = np.repeat([_SLOPE_PENALTY, _LEVEL_PENALTY], [1, n_outputs])
        if recipe.with_leaves:
            assert self.leaves
            reached = self.leaves.reached
            columns = np.concatenate([columns, 1 + n_outputs + reached], axis=-1)
            of_leaves = np.full(len(self.leaves.places), _PENALTY_A_TREE * reached.shape[-1])
            penalty = np.append(penalty, of_leaves)
        values = np.ones(columns.shape)
        values[..., 0] = centred
        starts = np.arange(0, columns.size + 1, columns.shape[-1], dtype=np.int32)
        entries = (values.ravel(), columns.ravel(), starts)
        inputs = sparse.csr_array(entries, (centred.size, len(penalty)))
        total = self.weight.sum()
        share, penalty = self.weight / total, penalty / 2 / total
        return multinomial.fit(inputs, self.label, share, penalty, offset, tolerance=_TOLERANCE)

    def predict(self, fitted: Fitted) -> np.ndarray:
        """Give the rows' `(K, n)` probabilities after a refresh."""
        from_leaves = np.zeros(())
        if fitted.stage.reads_leaves:
            assert self.leaves
            from_leaves = fitted.weights[self.leaves.reached].sum(axis=-1)
        return fitted.stage.apply(Prediction(self.before, self.before, refresh_logit=from_leaves))
