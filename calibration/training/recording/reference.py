"""What reasons are measured against: the training sample, weighted back to its population."""

import numpy as np

from calibration.forest.arrays import Forest
from calibration.forest.runner import Runner
from calibration.model.effects import effects
from calibration.model.scorer import Scorer
from calibration.training.design import Design

_LEAVES_AT_ONCE = 2**21  # rows x trees
_UNREACHED = 1e-9  # the cover of a leaf that no row reaches, in rows
_MOST_ROWS, _FEWEST_ROWS = 20_000, 500
_MOST_VISITS = 200_000_000  # rows x leaves, which take a few tenths of a second


def leaf_covers(forest: Forest, design: Design) -> np.ndarray:
    """The share of the population that reaches each leaf. Those of one tree add up to 1."""
    runner, weight = Runner(forest), design.weight
    cover = np.zeros(forest.n_leaves)
    step = _LEAVES_AT_ONCE // forest.n_trees
    for start in range(0, len(weight), step):
        rows = slice(start, start + step)
        leaves = runner.leaves(design.columns(forest, rows), len(weight[rows]))
        cover += np.bincount(leaves.ravel(), weight[rows].repeat(forest.n_trees), len(cover))
    return np.maximum(cover / weight.sum(), _UNREACHED / len(weight))


def importances(scorer: Scorer, design: Design) -> dict[str, float]:
    """Each used feature's mean absolute effect. Of a large sample, a random part stands in."""
    most = np.clip(_MOST_VISITS // scorer.forest.n_leaves, _FEWEST_ROWS, _MOST_ROWS)
    rows = np.random.default_rng(0).permutation(len(design.weight))[:most]
    found = effects(scorer, design.values(scorer, rows), len(rows))
    means = np.average(np.abs(found.by_feature), axis=1, weights=design.weight[rows])
    return {feature.name: float(mean) for feature, mean in zip(scorer.used, means, strict=True)}
