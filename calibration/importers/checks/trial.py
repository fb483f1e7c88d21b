"""Tell whether one slip stands between these rows and the inputs that a forest was trained on.

Real drift also sends rows down other branches than training's. So a difference alone stops nothing.
The check undoes each slip that it knows of, and fails where that puts most of the stray rows back.
Unless the table then differs in no other way, the scores must fit the labels clearly better too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations

import numpy as np
from scipy import optimize, stats

from calibration.checks import FailedCheck
from calibration.errors import listed, option, shown
from calibration.importers.checks import numbers as slips
from calibration.importers.checks.replay import Adopted, Replay
from calibration.importers.checks.numbers import Proof, Slip

_SUSPECTS, _FEWEST_ROWS = 4, 200
_LEAST_STRAY = 0.04  # of the rows at one feature's splits
_NO_DRIFT, _LITTLE_DRIFT, _WILD = 0.003, 0.01, 0.15  # of the rows at all splits
_MOST_LEFT = 1 / 3
_CLEARLY = 3.0  # standard errors
_MOST_SWAPS, _MOST_ROUNDS = 100, 3
_LEAST_AUC_GAIN, _HUGE_AUC_GAIN = 0.03, 0.2


@dataclass(frozen=True)
class _Fit:
    """How some rows fit the forest. The first two have an entry for each feature.

    `visits` counts the rows at the feature's splits, and `strays` those of them that take another
    branch than training's shares and chance allow. `scores` are outputs x rows.
    """

    visits: np.ndarray
    strays: np.ndarray
    scores: np.ndarray

    def stray_share(self, places: np.ndarray | slice = slice(None)) -> float:
        return float(self.strays[places].sum() / max(self.visits[places].sum(), 1))

    @cached_property
    def ranks(self) -> np.ndarray:
        return np.asarray(stats.rankdata(self.scores, axis=1) / self.scores.shape[1] - 0.5)


class Trial:
    """A few thousand rows, as rows x features of numbers, on which slips are undone."""

    def __init__(self, adopted: Adopted, matrix: np.ndarray, label: np.ndarray) -> None:
        self.features, self.forest, self.matrix = adopted.features, adopted.forest, matrix
        self._replay = Replay(adopted, 0, adopted.count_trees_for(len(matrix)))
        counted = adopted.lookup.sources if adopted.lookup else []
        behind = np.array([*range(len(self.features)), *(places[0] for places in counted)])
        self._feature_of_split = behind[self._replay.forest.feature]
        self.is_read = np.isin(
            range(len(self.features)), [*adopted.forest.used_features(), *chain(*counted)]
        )
        n_outputs = adopted.forest.n_outputs
        events = label == (np.arange(n_outputs) if n_outputs > 1 else np.array([1]))[:, None]
        rate = events.mean(axis=1, keepdims=True)
        self._contrasts = (events - rate) / np.maximum(rate * (1 - rate), 1e-9) / n_outputs
        self.as_given = self._fit(matrix)

    def _fit(self, matrix: np.ndarray) -> _Fit:
        replay = self._replay
        leaves = replay.leaves(matrix)
        then = replay.sum_by_node(replay.training_rows(matrix, leaves))
        now = replay.sum_by_node(replay.sum_by_leaf(leaves))
        visits, trained = now[: replay.n_splits], then[: replay.n_splits] + 1e-9
        share = (then[replay.right] + 0.5) / (trained + 1)
        chance = 2 * np.sqrt(visits * share * (1 - share) * (1 + visits / trained))
        strays = np.maximum(np.abs(now[replay.right] - visits * share) - chance, 0)
        by_feature = (
            np.bincount(self._feature_of_split, by_split, len(self.features))
            for by_split in (visits, strays)
        )
        return _Fit(next(by_feature), next(by_feature), replay.scores(leaves))

    def _auc_terms(self, fit: _Fit) -> np.ndarray:
        """Give each row's part in the AUC less one half. Either of two classes may be the event."""
        terms = (fit.ranks * self._contrasts).sum(axis=0)
        return -terms if len(fit.scores) == 1 and terms.mean() < 0 else terms

    def _gain(self, fit: _Fit) -> tuple[float, float]:
        """Give the gain in AUC over the rows as given, and that in standard errors."""
        gains = self._auc_terms(fit) - self._auc_terms(self.as_given)
        return gains.mean(), gains.mean() / max(gains.std() / np.sqrt(len(gains)), 1e-12)

    def _shows_no_drift(self, fit: _Fit) -> bool:
        """A small table would show none in any case."""
        return len(self.matrix) >= _FEWEST_ROWS and fit.stray_share() < _NO_DRIFT

    def changes_scores(self, slip: Slip) -> bool:
        return not np.array_equal(self._fit(slip.undone(self.matrix)).scores, self.as_given.scores)

    def is_explained_by(self, slip: Slip) -> bool:
        """Whether undoing a slip puts most of its features' stray rows back."""
        if slip.proof is Proof.NONE:
            return True
        before, after = self.as_given, self._fit(slip.undone(self.matrix))
        places = np.array([*slip.columns])
        was_astray = before.stray_share(places)
        if was_astray < _LEAST_STRAY or after.stray_share(places) > _MOST_LEFT * was_astray:
            return False
        if after.stray_share() >= before.stray_share():
            return False
        _, errors = self._gain(after)
        is_all = slip.proof is Proof.COUNTS_OF_ALL and self._shows_no_drift(after)
        if is_all or slip.proof is Proof.COUNTS:
            return errors > -_CLEARLY / 2
        return errors > _CLEARLY

    @cached_property
    def suspects(self) -> list[int]:
        """The features at whose splits most rows stray."""
        fit = self.as_given
        is_astray = fit.strays > _LEAST_STRAY * fit.visits
        return [place for place in np.argsort(-fit.strays) if is_astray[place]][:_SUSPECTS]

    @cached_property
    def numbers(self) -> list[int]:
        return [place for place, feature in enumerate(self.features) if feature.kind == "number"]

    def better_order(self) -> np.ndarray | None:
        """Search for an order of the columns that fits clearly better than the table's."""
        order = np.arange(len(self.features))
        fit, assigned = self.as_given, self._assigned_order()
        if self._merit(of_assigned := self._fit(self.matrix[:, assigned])) > self._merit(fit):
            order, fit = assigned, of_assigned
        for _ in range(_MOST_ROUNDS):
            orders = [_swapped(order, *pair) for pair in self._pairs(fit)]
            merits = [self._merit(self._fit(self.matrix[:, other])) for other in orders]
            if max(merits, default=-np.inf) < self._merit(fit) + _LEAST_AUC_GAIN / 3:
                break
            order = orders[int(np.argmax(merits))]
            fit = self._fit(self.matrix[:, order])
        return order if self._is_better(fit) else None

    def _merit(self, fit: _Fit) -> float:
        return float(self._auc_terms(fit).mean()) - 2 * fit.stray_share()

    def _is_better(self, fit: _Fit) -> bool:
        """The less the counts say for another order, the more the labels must.

        Columns of one scale fill the leaves alike in any order. Then only the labels tell.
        """
        before, after = self.as_given.stray_share(), fit.stray_share()
        gain, errors = self._gain(fit)
        was_wild = before > _WILD and after < before / 4
        was_all = before > 2 * _LITTLE_DRIFT and self._shows_no_drift(fit)
        if was_wild or was_all:
            return errors > -_CLEARLY / 2
        if after < _MOST_LEFT * before:
            return errors > _CLEARLY
        if after < _LITTLE_DRIFT:
            return gain > _LEAST_AUC_GAIN and errors > _CLEARLY + 1
        return after < before and gain > _HUGE_AUC_GAIN and errors > 2 * _CLEARLY

    def _pairs(self, fit: _Fit) -> list[tuple[int, int]]:
        """List the swaps to try, those of the features that decide most first."""
        by_use = sorted(self.numbers, key=lambda place: -fit.visits[place] - 5 * fit.strays[place])
        pairs = (pair for pair in combinations(by_use, 2) if fit.visits[pair[0]])
        return [pair for pair, _ in zip(pairs, range(_MOST_SWAPS), strict=False)]

    def _assigned_order(self) -> np.ndarray:
        """Give each number the column that its upper splits would cut as they cut training."""
        replay, numbers = self._replay, np.array(self.numbers, int)
        then = replay.sum_by_node(replay.training_rows(self.matrix, replay.leaves(self.matrix)))
        trained = then[: replay.n_splits] + 1e-9
        share, weight = then[replay.right] / trained, (trained / trained.max(initial=1)) ** 2
        borders = replay.forest.borders[replay.forest.border_start()[:-1]]
        costs = 1e-6 * (1 - np.eye(len(numbers)))  # of equals, the table's own order wins
        for costs_of_column, column in zip(costs.T, self.matrix.T[numbers], strict=True):
            values = np.sort(column[~np.isnan(column)])
            above = len(values) - np.searchsorted(values, borders, "right")
            goes_right = above + np.where(replay.forest.missing_right, len(column) - len(values), 0)
            gaps = weight * np.abs(goes_right / len(column) - share)
            costs_of_column += np.bincount(replay.forest.feature, gaps, len(self.features))[numbers]
        order = np.arange(len(self.features))
        order[numbers] = numbers[optimize.linear_sum_assignment(costs)[1]]
        return order


def _swapped(order: np.ndarray, first: int, second: int) -> np.ndarray:
    swapped = order.copy()
    swapped[[first, second]] = order[[second, first]]
    return swapped


def check_order(trial: Trial) -> Iterator[FailedCheck]:
    """Fail where a forest that has no names for its features was trained on another order."""
    order = trial.better_order()
    if order is not None:
        moved = [one.name for place, one in enumerate(trial.features) if order[place] != place]
        yield FailedCheck(
            "inputs",
            None,
            "The forest knows its features by position only, and these rows fit it far better "
            f"with {listed(moved)} in other places.",
            f"List the columns in the order of training, with {option('features')}.",
        )


def check_numbers(trial: Trial) -> Iterator[FailedCheck]:
    """Fail for a slip that several numbers share, or else for each that has one of its own."""
    suspects = [place for place in trial.suspects if place in trial.numbers]
    for first, second in combinations(suspects, 2):
        name, other = trial.features[first].name, trial.features[second].name
        failure = FailedCheck(
            "inputs",
            name,
            f"The rows fit the forest far better where it changes places with {shown(other)}.",
            "Give each column the name that it had at training.",
        )
        columns = {first: trial.matrix[:, second], second: trial.matrix[:, first]}
        if trial.is_explained_by(Slip(failure, columns)):
            yield failure
            return
    scaler = slips.of_scaler(trial.matrix, trial.numbers)
    if len(suspects) > 1 and trial.is_explained_by(scaler):
        yield scaler.failure
        return
    for place in suspects:
        name, column = trial.features[place].name, trial.matrix[:, place]
        borders = trial.forest.borders_of(place)
        candidates = chain(
            slips.of_missing(name, trial.matrix, place, trial.numbers, borders),
            slips.of_unit(name, column, place, borders),
            slips.of_codes(name, column, place),
        )
        slip = next(filter(trial.is_explained_by, candidates), None)
        if slip:
            yield slip.failure
