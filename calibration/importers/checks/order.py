"""Tell whether a forest that has no names for its features was trained on another order of them.

An *order* lists, for each of the forest's features, the table's column that is given to it.
"""

from itertools import combinations, islice

import numpy as np
from scipy import optimize

from calibration.checks import FailedCheck
from calibration.errors import listed, option
from calibration.importers.checks.trial import CLEARLY, MOST_STRAYS_LEFT, Fit, Trial

_LITTLE_DRIFT, _WILD_DRIFT = 0.01, 0.15  # the share of strays at all splits
_LEAST_AUC_GAIN, _HUGE_AUC_GAIN = 0.03, 0.2
_MOST_SWAPS = 100  # that are tried in a round, of which the best is kept
_MOST_ROUNDS = 3


def check_column_order(trial: Trial) -> FailedCheck | None:
    """Fail if some order of the columns fits clearly better than the table's."""
    order = _best_order(trial)
    if not _is_clearly_better(trial, trial.fit(trial.matrix[:, order])):
        return None
    moved = [feature.name for index, feature in enumerate(trial.features) if order[index] != index]
    return FailedCheck(
        "inputs",
        None,
        "The forest knows its features by position only, and these rows fit it far better "
        f"with {listed(moved)} in other places.",
        f"List the columns in the order of training, with {option('features')}.",
    )


def _best_order(trial: Trial) -> np.ndarray:
    """Start from the table's order or the assigned one, and improve it by a few swaps."""

    def merit(order: np.ndarray) -> float:
        fit = trial.fit(trial.matrix[:, order])
        return trial.auc_terms(fit).mean() - 2 * fit.stray_share()

    order = max(np.arange(len(trial.features)), _assigned_order(trial), key=merit)
    for _ in range(_MOST_ROUNDS):
        best = max(_swaps(trial, order), key=merit, default=order)
        if merit(best) < merit(order) + _LEAST_AUC_GAIN / 3:
            break
        order = best
    return order


def _assigned_order(trial: Trial) -> np.ndarray:
    """Match columns to the forest's numeric features by linear assignment. Give the order.

    A column suits a feature if that feature's upper splits divide it as they divided training.
    """
    replay, forest = trial.replay, trial.replay.forest
    trained = replay.sum_by_node(replay.training_rows(trial.matrix, replay.leaves(trial.matrix)))
    visits = trained[: replay.n_splits] + 1e-9
    share_right = trained[replay.right] / visits
    weight = (visits / visits.max(initial=1)) ** 2
    thresholds = forest.borders[forest.border_start()[:-1]]

    numbers = np.array(trial.numbers, int)
    costs = 1e-6 * (1 - np.eye(len(numbers)))  # features x columns. Of equals, the table's wins.
    for position, column in enumerate(trial.matrix.T[numbers]):
        values = np.sort(column[~np.isnan(column)])
        n_above = len(values) - np.searchsorted(values, thresholds, "right")
        n_right = n_above + np.where(forest.missing_right, len(column) - len(values), 0)
        gaps = weight * np.abs(n_right / len(column) - share_right)
        costs[:, position] += np.bincount(forest.feature, gaps, len(trial.features))[numbers]
    order = np.arange(len(trial.features))
    order[numbers] = numbers[optimize.linear_sum_assignment(costs)[1]]
    return order


def _swaps(trial: Trial, order: np.ndarray) -> list[np.ndarray]:
    """List the orders that differ from this one by a swap, the most used features first."""
    fit = trial.fit(trial.matrix[:, order])
    by_use = sorted(trial.numbers, key=lambda index: -fit.visits[index] - 5 * fit.strays[index])
    pairs = (pair for pair in combinations(by_use, 2) if fit.visits[pair[0]])
    orders = []
    for first, second in islice(pairs, _MOST_SWAPS):
        swapped = order.copy()
        swapped[[first, second]] = order[[second, first]]
        orders.append(swapped)
    return orders


def _is_clearly_better(trial: Trial, fit: Fit) -> bool:
    """Whether another order beats the table's. The less the strays say, the more the labels must.

    Columns of one scale fill the leaves alike in any order. Then only the labels tell.
    """
    before, after = trial.as_given.stray_share(), fit.stray_share()
    gain, z_score = trial.auc_gain(fit)
    mends_wild_drift = before > _WILD_DRIFT and after < before / 4
    mends_all_drift = before > 2 * _LITTLE_DRIFT and trial.shows_no_drift(fit)
    if mends_wild_drift or mends_all_drift:
        return z_score > -CLEARLY / 2
    if after < MOST_STRAYS_LEFT * before:
        return z_score > CLEARLY
    if after < _LITTLE_DRIFT:
        return gain > _LEAST_AUC_GAIN and z_score > CLEARLY + 1
    return after < before and gain > _HUGE_AUC_GAIN and z_score > 2 * CLEARLY
