"""Tell whether these are the rows that a forest was trained on, with the labels that it learnt.

Two independent samples differ by chance, and the check looks for less difference than that. It
asks first of the counts of rows in the leaves. The same customers in a later month have those too,
so it then asks of the labels. Each answer is a *noise*: a sum of squared differences over what
chance gives, which is 0 on the very rows of training, and about 1 or more on others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, stats

from calibration.checks import FailedCheck
from calibration.importers.checks.replay import Adopted, Replay

_MOST_ROW_NOISE, _MOST_LABEL_NOISE = 0.75, 0.8
_CHANCE = 1e-4  # that new rows have so little noise
_LEAST_FREEDOM, _MUCH_FREEDOM = 5, 100
_EXACT = 1e-12
_PAIRED_ROWS = 600
_POOLED_SHARE, _POOLED_ROWS = 0.015, (8, 50)  # of training, in a group of a random forest's leaves
_MOST_CLASS_WEIGHT = 1000


def check_seen(
    adopted: Adopted,
    matrix: np.ndarray,
    label: np.ndarray,
    tallies: Sequence[tuple[np.ndarray, np.ndarray]],
) -> Iterator[FailedCheck]:
    """`label` has the classes' codes, and `tallies` are those of `Importer.rows_by_category`."""
    if _meets_tallies(tallies, label) or _meets_leaves(adopted, matrix, label):
        yield FailedCheck(
            "seen",
            None,
            "These rows and their labels fill the forest's leaves so nearly as its training did "
            "that many of them are the very rows that it was trained on. It is too sure of them, "
            "and the calibrator would take that for the truth.",
            "Calibrate on rows that it has not seen, such as a later month's, or a holdout.",
        )


class _RowNoise(NamedTuple):
    """`freedom` is the number of independent counts that the groups are worth."""

    noise: float
    freedom: float

    @property
    def is_too_low(self) -> bool:
        if self.noise < _EXACT:
            return self.freedom > 1.5
        if self.noise > _MOST_ROW_NOISE or self.freedom < _LEAST_FREEDOM:
            return False
        return bool(stats.chi2.cdf(self.noise * self.freedom, self.freedom) < _CHANCE)

    def most_label_noise(self, n_groups: float = np.inf) -> float:
        """The labels of the very rows are about as noisy as their counts, and new ones far more.

        A few numbers are fitted to the labels, so a few groups can only count if they are exact.
        """
        left = min(self.freedom, n_groups) - 3
        if left < 1:
            return _EXACT
        by_chance = (2 - self.noise) * stats.chi2.ppf(0.002, left) / left
        return float(min(0.3 + 1.5 * self.noise, by_chance, _MOST_LABEL_NOISE))


def _row_noise(groups: np.ndarray, training: np.ndarray, partition: np.ndarray) -> _RowNoise:
    """Compare two samples' counts by chi-squared.

    `groups` is rows x partitions, such as trees. The other two have an entry for each group.
    """
    if not training.any():
        return _RowNoise(np.inf, 0.0)
    given = np.bincount(groups.ravel(), minlength=len(training))
    ratio = (len(groups) / np.maximum(np.bincount(partition, training), 1e-9))[partition]
    pooled = given + training
    is_filled = pooled > 0
    squares = (given - ratio * training)[is_filled] ** 2 / (ratio * pooled)[is_filled]
    expected = max(int(is_filled.sum()) - groups.shape[1], 1)
    noise = float(squares.sum() / expected)
    if noise > _MOST_ROW_NOISE:
        return _RowNoise(noise, 0.0)
    # Trees cut the rows much alike. How often pairs of rows share their groups tells how much.
    some = groups[np.random.default_rng(0).permutation(len(groups))[:_PAIRED_ROWS]]
    shares = pooled / np.bincount(partition, pooled)[partition]
    starts = np.arange(len(some) + 1) * some.shape[1]
    members = sparse.csr_array((shares[some.ravel()] ** -0.5, some.ravel(), starts))
    kinship = (members @ members.T).toarray() - some.shape[1]
    overlap = np.mean(kinship[np.triu_indices(len(some), 1)] ** 2)
    return _RowNoise(noise, min(expected**2 / max(overlap, 1e-9), expected))


@dataclass(frozen=True)
class _Residuals:
    """Each group's totals over the given rows, for a label y and the forest's probability p.

    `steps` has the values of a booster's leaves, which it took from such totals of its own rows.
    """

    rows: np.ndarray
    gains: np.ndarray  # of y(1 - p)
    losses: np.ndarray  # of (1 - y)p
    variance: np.ndarray  # of y - p, for one row
    mean: np.ndarray  # of p
    hessians: tuple[np.ndarray, np.ndarray]  # of p(1 - p), for y = 1 and y = 0
    steps: np.ndarray

    @classmethod
    def of(
        cls, groups: np.ndarray, label: np.ndarray, probability: np.ndarray, steps: np.ndarray
    ) -> "_Residuals":
        """The first three are rows x partitions."""
        rows = np.bincount(groups.ravel(), minlength=len(steps))
        is_met = rows > 1

        def total(terms: np.ndarray) -> np.ndarray:
            return np.bincount(groups.ravel(), terms.ravel(), len(steps))[is_met]

        rows, hessian = rows[is_met], probability * (1 - probability)
        gains, losses = total(label * (1 - probability)), total(~label * probability)
        squares = total((label - probability) ** 2)
        variance = (squares - (gains - losses) ** 2 / rows) / (rows - 1)
        hessians = total(label * hessian), total(~label * hessian)
        return cls(
            rows, gains, losses, variance, total(probability) / rows, hessians, steps[is_met]
        )

    def noise(self) -> float:
        """Give the least noise under any weight that training may have given to one class."""
        if self.variance.sum() < 1e-9:
            return np.inf
        most = np.log(_MOST_CLASS_WEIGHT)
        fitted = optimize.minimize_scalar(self._noise_under, bounds=(-most, most), method="bounded")
        return min(self._noise_under(0.0), float(fitted.fun))

    def _noise_under(self, log_weight: float) -> float:
        """A leaf's step is its residuals' sum over its hessians or rows, and a penalty."""
        weight, root = np.exp(log_weight), np.sqrt(self.rows)
        hessians = weight * self.hessians[0] + self.hessians[1]
        terms = (self.steps * np.array([hessians, self.rows, np.ones(len(root))]) / root).T
        residuals = (weight * self.gains - self.losses) / root
        factors = np.linalg.lstsq(terms, residuals, rcond=None)[0]
        # What one more positive row adds to a group's difference.
        pull = factors[0] * self.steps * self.mean * (1 - self.mean)
        slope = 1 + (weight - 1) * (1 - self.mean - pull)
        return float(np.sum((residuals - terms @ factors) ** 2) / (self.variance @ slope**2))


def _meets_tallies(tallies: Sequence[tuple[np.ndarray, np.ndarray]], label: np.ndarray) -> bool:
    """CatBoost's leaves counted other counters than it scores by. But those count rows too."""
    if not tallies:
        return False
    sizes = [len(by_class) for _, by_class in tallies]
    groups = np.column_stack([codes for codes, _ in tallies]) + np.cumsum([0, *sizes[:-1]])
    by_class = np.vstack([by_class for _, by_class in tallies])
    rows = _row_noise(groups, by_class.sum(axis=1), np.arange(len(sizes)).repeat(sizes))
    if not rows.is_too_low:
        return False
    return _noise_of_shares(groups, by_class, label) < rows.most_label_noise()


def _meets_leaves(adopted: Adopted, matrix: np.ndarray, label: np.ndarray) -> bool:
    n_trees, count = adopted.forest.n_trees, adopted.count_trees_for(len(matrix))
    first = Replay(adopted, 0, count)
    leaves = first.leaves(matrix)
    training = first.training_rows(matrix, leaves)
    if first.by_class is not None:
        return _meets_shares(first, first.by_class, leaves, training, label)
    rows = _row_noise(leaves, training, first.tree_of_leaf)
    # LightGBM's first round holds its start too. The last trees take the smallest steps, which
    # every library computes alike.
    skipped = adopted.trees_a_round
    if not rows.is_too_low or count <= skipped:
        return False
    spans = {(skipped, count), (max(n_trees - count, skipped), n_trees)}
    noises = (_noise_of_steps(Replay(adopted, *span), matrix, label) for span in sorted(spans))
    return any(noise < rows.most_label_noise() for noise in noises)


def _meets_shares(
    replay: Replay,
    by_class: np.ndarray,
    leaves: np.ndarray,
    training: np.ndarray,
    label: np.ndarray,
) -> bool:
    """Judge a forest whose leaves hold the classes' shares. They are too small to judge singly."""
    _, first_leaf, group = np.unique(
        _pooled_leaves(replay, training), return_index=True, return_inverse=True
    )
    rows = _row_noise(group[leaves], np.bincount(group, training), replay.tree_of_leaf[first_leaf])
    if not rows.is_too_low:
        return False
    has_classes = by_class[leaves[0]].any(axis=1)
    by_group = np.column_stack([np.bincount(group, of_class) for of_class in by_class.T])
    most = rows.most_label_noise(int(by_group.any(axis=1).sum()))
    if drawn := replay.adopted.sizes.drawn:
        # Drawing adds a noise of 1. Splits that are free to chase it add nearly as much again.
        most += (1 + 0.9 * min(rows.freedom / _MUCH_FREEDOM, 1)) * len(leaves) / drawn
    return _noise_of_shares(group[leaves[:, has_classes]], by_group, label) < most


def _pooled_leaves(replay: Replay, training: np.ndarray) -> np.ndarray:
    """Give each leaf the lowest node above it that has enough rows.

    A node thus stands for those of its rows that no large child takes. Where those are few, they
    go on to the root.
    """
    least = np.clip(_POOLED_SHARE * training.sum() / replay.forest.n_trees, *_POOLED_ROWS)
    is_large = replay.sum_by_node(training) >= least
    group, root = np.arange(len(is_large)), np.arange(len(is_large))
    for splits in replay.levels:
        for children in (replay.left[splits], replay.right[splits]):
            group[children] = np.where(is_large[children], children, group[splits])
            root[children] = root[splits]
    group, root = group[replay.n_splits :], root[replay.n_splits :]
    return np.where(np.bincount(group, training)[group] >= least, group, root)


def _noise_of_shares(groups: np.ndarray, by_class: np.ndarray, label: np.ndarray) -> float:
    """Compare the share of one class in each group with that of training."""
    shares = by_class / np.maximum(by_class.sum(axis=1, keepdims=True), 1e-300)
    if by_class.shape[1] == 2:
        probability = shares[groups, 1]
        is_event = _is_second_class(label, probability.mean(axis=1))
    else:
        commonest = min(np.bincount(label).argmax(), by_class.shape[1] - 1)
        probability, is_event = shares[groups, commonest], label == commonest
    events = np.broadcast_to(is_event[:, None], groups.shape)
    return _Residuals.of(groups, events, probability, np.zeros(len(by_class))).noise()


def _noise_of_steps(replay: Replay, matrix: np.ndarray, label: np.ndarray) -> float:
    """Compare each leaf's value with the step that boosting would take on the given labels."""
    forest, leaves = replay.forest, replay.leaves(matrix)
    probability = replay.probabilities_before(matrix, leaves)
    if forest.n_outputs == 1:
        events = _is_second_class(label, probability[:, -1] + replay.scores(leaves)[0])[:, None]
    else:
        events = label[:, None] == (0 if forest.tree_class is None else forest.tree_class)
    steps = forest.leaf_value.reshape(forest.n_leaves, -1)[:, 0]
    return _Residuals.of(leaves, np.broadcast_to(events, leaves.shape), probability, steps).noise()


def _is_second_class(label: np.ndarray, score: np.ndarray) -> np.ndarray:
    """The positive class may be the forest's first. On its own rows, the scores show which."""
    is_positive = label == 1
    return is_positive if score[is_positive].mean() >= score[~is_positive].mean() else ~is_positive
