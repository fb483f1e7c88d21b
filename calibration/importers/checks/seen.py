"""Tell whether these are the rows that a forest was trained on, with the labels that it learnt.

Two independent samples differ by chance, and the check looks for less difference than that. It
asks first of the counts of rows in the leaves. The same customers in a later month have those too,
so it then asks of the labels. Each answer is a *noise*: a sum of squared differences over what
chance gives, which is 0 on the very rows of training, and about 1 or more on others.

Rows are compared in *groups*: leaves, pooled leaves or categories. A *partition*, such as a tree,
puts each row in one group. An array of `groups` is rows x partitions, and no two partitions share
a group's number.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, stats

from calibration.checks import FailedCheck
from calibration.importers.base import ImportedForest
from calibration.importers.checks.replay import Replay, count_replayed_trees, trees_per_round

_MOST_ROW_NOISE, _MOST_LABEL_NOISE = 0.75, 0.8
_EXACT = 1e-12  # a noise that is only rounding
_CHANCE = 1e-4  # that new rows have so little noise
_LEAST_FREEDOM, _MUCH_FREEDOM = 5, 100  # degrees of freedom
_PAIRED_ROWS = 600  # from whose pairs the freedom is estimated
# A random forest's leaves are pooled into groups of this share of training, within these counts.
_POOLED_SHARE, _POOLED_ROWS = 0.015, (8, 50)
_MOST_CLASS_WEIGHT = 1000


def check_seen(
    imported: ImportedForest, matrix: np.ndarray, label: np.ndarray
) -> Iterator[FailedCheck]:
    """Fail if many of these rows x features, and their classes' codes, are those of training."""
    if _matches_categories(imported, matrix, label) or _matches_leaves(imported, matrix, label):
        yield FailedCheck(
            "seen",
            None,
            "These rows and their labels fill the forest's leaves so nearly as its training did "
            "that many of them are the very rows that it was trained on. It is too sure of them, "
            "and the calibrator would take that for the truth.",
            "Calibrate on rows that it has not seen, such as a later month's, or a holdout.",
        )


def _matches_categories(imported: ImportedForest, matrix: np.ndarray, label: np.ndarray) -> bool:
    """Whether the rows and labels of each category are too like those that CatBoost counted.

    Its leaves cannot tell: they were filled by other counters than those that it scores by.
    """
    if not imported.category_counts:
        return False
    columns = []
    partition: list[int] = []
    for number, (index, counts) in enumerate(imported.category_counts.items()):
        codes = np.nan_to_num(matrix[:, index], nan=-1).clip(-1).astype(np.int64)
        columns.append(len(partition) + codes % len(counts))
        partition += [number] * len(counts)
    groups = np.column_stack(columns)
    by_class = np.vstack(list(imported.category_counts.values()))
    rows = _row_noise(groups, by_class.sum(axis=1), np.array(partition))
    return rows.is_too_low() and _noise_of_shares(groups, by_class, label) < rows.most_label_noise()


def _matches_leaves(imported: ImportedForest, matrix: np.ndarray, label: np.ndarray) -> bool:
    """Whether the rows and labels in the leaves are too like those of training."""
    forest = imported.forest
    n_replayed = count_replayed_trees(forest, len(matrix))
    replay = Replay(imported, 0, n_replayed)
    leaves = replay.leaves(matrix)
    if replay.sizes.by_class is not None:
        return _matches_shares(replay, replay.sizes.by_class, leaves, label)
    rows = _row_noise(leaves, replay.training_rows(matrix, leaves), replay.tree_of_leaf)
    # LightGBM's first round also holds its start, so it is skipped. The last trees are tried too:
    # they take the smallest steps, which every library computes alike.
    n_skipped = trees_per_round(forest)
    if not rows.is_too_low() or n_replayed <= n_skipped:
        return False
    first_trees = (n_skipped, n_replayed)
    last_trees = (max(forest.n_trees - n_replayed, n_skipped), forest.n_trees)
    return any(
        _noise_of_steps(Replay(imported, start, stop), matrix, label) < rows.most_label_noise()
        for start, stop in sorted({first_trees, last_trees})
    )


def _matches_shares(
    replay: Replay, by_class: np.ndarray, leaves: np.ndarray, label: np.ndarray
) -> bool:
    """Whether the rows match training in a forest whose leaves hold the classes' shares.

    Such leaves are too small to judge singly, so they are pooled.
    """
    _, first_leaf, group = np.unique(_pooled_leaves(replay), return_index=True, return_inverse=True)
    training = np.bincount(group, replay.sizes.rows)
    rows = _row_noise(group[leaves], training, replay.tree_of_leaf[first_leaf])
    if not rows.is_too_low():
        return False
    by_group = np.column_stack([np.bincount(group, weights) for weights in by_class.T])
    most_noise = rows.most_label_noise(by_group.any(axis=1).sum())
    if replay.sizes.drawn:
        # Drawing adds a noise of 1. Splits that are free to chase it add nearly as much again.
        added = 1 + 0.9 * min(rows.freedom / _MUCH_FREEDOM, 1)
        most_noise += added * len(leaves) / replay.sizes.drawn
    tree_has_classes = by_class[leaves[0]].any(axis=1)  # of AdaBoost's, only the first
    return _noise_of_shares(group[leaves[:, tree_has_classes]], by_group, label) < most_noise


def _pooled_leaves(replay: Replay) -> np.ndarray:
    """Give each leaf the lowest node above it that had enough training rows.

    A node thus stands for those of its rows that no large child takes. Where those are few, they
    go on to the root.
    """
    training = replay.sizes.rows
    least = np.clip(_POOLED_SHARE * training.sum() / replay.forest.n_trees, *_POOLED_ROWS)
    is_large = replay.sum_by_node(training) >= least
    group = np.arange(len(is_large))
    root = group.copy()
    for splits in replay.levels:
        for children in (replay.left[splits], replay.right[splits]):
            group[children] = np.where(is_large[children], children, group[splits])
            root[children] = root[splits]
    group, root = group[replay.n_splits :], root[replay.n_splits :]
    return np.where(np.bincount(group, training)[group] >= least, group, root)


class _RowNoise(NamedTuple):
    """The noise in the groups' counts of rows, and how many independent counts they are worth."""

    noise: float
    freedom: float

    def is_too_low(self) -> bool:
        """Whether new rows would hardly ever have so little noise."""
        if self.noise < _EXACT:
            return self.freedom > 1.5
        if self.noise > _MOST_ROW_NOISE or self.freedom < _LEAST_FREEDOM:
            return False
        return stats.chi2.cdf(self.noise * self.freedom, self.freedom) < _CHANCE

    def most_label_noise(self, n_groups: float = np.inf) -> float:
        """Give the noise below which the labels count as those of training.

        Those are about as noisy as the counts, and new labels far more. Three numbers are fitted
        to the labels, so a few groups can only count if they are exact.
        """
        freedom = min(self.freedom, n_groups) - 3
        if freedom < 1:
            return _EXACT
        by_chance = (2 - self.noise) * stats.chi2.ppf(0.002, freedom) / freedom
        return min(0.3 + 1.5 * self.noise, by_chance, _MOST_LABEL_NOISE)


def _row_noise(groups: np.ndarray, training: np.ndarray, partition: np.ndarray) -> _RowNoise:
    """Compare the groups' counts of rows with those of training, by a two-sample chi-squared.

    `training` has each group's count then, and `partition` the partition that it belongs to.
    """
    if not training.any():
        return _RowNoise(np.inf, 0.0)
    n_rows, n_partitions = groups.shape
    counts = np.bincount(groups.ravel(), minlength=len(training))
    ratio = n_rows / np.maximum(np.bincount(partition, training), 1e-9)[partition]
    pooled = counts + training
    is_filled = pooled > 0
    squares = (counts - ratio * training)[is_filled] ** 2 / (ratio * pooled)[is_filled]
    expected = max(len(squares) - n_partitions, 1)
    noise = squares.sum() / expected
    if noise > _MOST_ROW_NOISE:
        return _RowNoise(noise, 0.0)

    # Trees cut the rows much alike. How often pairs of rows share their groups tells how much.
    sample = groups[np.random.default_rng(0).permutation(n_rows)[:_PAIRED_ROWS]]
    shares = pooled / np.bincount(partition, pooled)[partition]
    row_starts = np.arange(len(sample) + 1) * n_partitions
    members = sparse.csr_array((shares[sample.ravel()] ** -0.5, sample.ravel(), row_starts))
    kinship = (members @ members.T).toarray() - n_partitions
    overlap = np.mean(kinship[np.triu_indices(len(sample), 1)] ** 2)
    return _RowNoise(noise, min(expected**2 / max(overlap, 1e-9), expected))


def _noise_of_shares(groups: np.ndarray, by_class: np.ndarray, label: np.ndarray) -> float:
    """Compare the share of one class in each group with that of training's groups x classes."""
    shares = by_class / np.maximum(by_class.sum(axis=1, keepdims=True), 1e-300)
    if by_class.shape[1] == 2:
        probability = shares[groups, 1]
        is_event = _is_second_class(label, probability.mean(axis=1))
    else:
        commonest = min(np.bincount(label).argmax(), by_class.shape[1] - 1)
        probability = shares[groups, commonest]
        is_event = label == commonest
    return _label_noise(groups, is_event[:, None], probability, np.zeros(len(by_class)))


def _noise_of_steps(replay: Replay, matrix: np.ndarray, label: np.ndarray) -> float:
    """Compare each leaf's value with the step that boosting would take on the given labels."""
    forest = replay.forest
    leaves = replay.leaves(matrix)
    probability = replay.probabilities_before(matrix, leaves)
    if forest.n_outputs == 1:
        is_event = _is_second_class(label, probability[:, -1] + replay.scores(leaves)[0])[:, None]
    elif forest.tree_class is None:
        is_event = label[:, None] == 0
    else:
        is_event = label[:, None] == forest.tree_class
    steps = forest.leaf_value.reshape(forest.n_leaves, -1)[:, 0]
    return _label_noise(leaves, is_event, probability, steps)


def _is_second_class(label: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Mark the rows of the forest's second class, which on its own rows has the higher scores."""
    is_positive = label == 1
    if score[is_positive].mean() >= score[~is_positive].mean():
        return is_positive
    return ~is_positive


def _label_noise(
    groups: np.ndarray, is_event: np.ndarray, probability: np.ndarray, steps: np.ndarray
) -> float:
    """Give the noise of the groups' residuals, beyond what the forest's own `steps` account for.

    `is_event` and `probability` fit the shape of `groups`. `steps` has each group's value in a
    booster, or else zeros. The noise is the least under any weight that training gave to one class.
    """
    counts = np.bincount(groups.ravel(), minlength=len(steps))
    has_rows = counts > 1

    def total(terms: np.ndarray) -> np.ndarray:
        return np.bincount(groups.ravel(), terms.ravel(), len(has_rows))[has_rows]

    counts, steps = counts[has_rows], steps[has_rows]
    event_residuals = total(is_event * (1 - probability))
    other_residuals = total(~is_event * probability)
    squares = total((is_event - probability) ** 2)
    variance = (squares - (event_residuals - other_residuals) ** 2 / counts) / (counts - 1)
    if variance.sum() < 1e-9:
        return np.inf
    hessian = probability * (1 - probability)
    event_hessians, other_hessians = total(is_event * hessian), total(~is_event * hessian)
    mean = total(probability) / counts
    root = np.sqrt(counts)

    def noise_under(log_weight: float) -> float:
        """Give the noise if training had weighted the event by `exp(log_weight)`."""
        weight = np.exp(log_weight)
        residuals = (weight * event_residuals - other_residuals) / root
        # A booster's step is the residuals' sum, over the hessians or the rows, and a penalty.
        hessians = weight * event_hessians + other_hessians
        terms = (steps * np.array([hessians, counts, np.ones(len(counts))]) / root).T
        factors = np.linalg.lstsq(terms, residuals, rcond=None)[0]
        # The slope is what one more event adds to a group's difference.
        pull = factors[0] * steps * mean * (1 - mean)
        slope = 1 + (weight - 1) * (1 - mean - pull)
        return np.sum((residuals - terms @ factors) ** 2) / (variance @ slope**2)

    bound = np.log(_MOST_CLASS_WEIGHT)
    best = optimize.minimize_scalar(noise_under, bounds=(-bound, bound), method="bounded")
    return min(noise_under(0.0), best.fun)
