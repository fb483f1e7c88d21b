"""Choose how to refresh, by how each way would have done on rows that it was not fitted on."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from calibration.logits import row_losses
from calibration.timing import Horizon
from calibration.training.choosing import is_near_tie
from calibration.training.refresh.regression import Recipe, Rows
from calibration.training.stretches import window_ends

_STEPS_TRIED = 4
_FITTED_ROWS = 4000  # in a trial. They tell the recipes apart, in a fraction of the time.
_SNAPSHOTS_APART = 7  # days, at least
_USUAL_HALF_LIFE = 2.0  # in steps, as the next are
_HALF_LIVES = (0.25, 0.75, 16.0)
# In standard errors: the lead that a recipe needs over no refresh, and over the usual one.
_OVER_NONE, _OVER_USUAL = 1.5, 2.0


class _Trial(NamedTuple):
    """Masks of the rows that a refresh is fitted on, and of those that then test it."""

    fitted: np.ndarray
    tested: np.ndarray
    is_up_to_date: bool = False  # whether it is fitted on some of the newest rows


def step_of(time: np.ndarray, parents_last: float) -> float:
    """Guess for how many days a refresh will be used.

    With snapshots, that is until the next. Else it is as long as its parent has been used, but
    short enough to leave a few steps among the rows.
    """
    distinct = np.unique(time)
    age = distinct[-1] - parents_last
    if len(distinct) == 1:
        return float(max(age, 1.0))
    distance = float(np.median(np.diff(distinct)))
    if distance >= _SNAPSHOTS_APART:
        return distance
    return float(max(distance, min(age, np.ptp(distinct) / _STEPS_TRIED)))


@dataclass(frozen=True)
class Trials:
    """Ways to part some `rows`, in which the newest are tested.

    Each of the last few steps tests a fit on the outcomes that were known when it began. That
    cannot show a change within the last step, and one period has no such trial at all. So each
    half of the last step's units also tests a fit on all other rows.
    """

    rows: Rows
    unit: np.ndarray
    step: float
    trials: list[_Trial]

    @classmethod
    def of(cls, rows: Rows, unit: np.ndarray, step: float, horizon: Horizon | None) -> Self:
        """`unit` is numbered in random order. Steps with no rows are passed over."""
        time, trials = rows.time, []
        known_at = window_ends(time, horizon)
        is_left = np.ones(len(time), bool)
        for number in range(_STEPS_TRIED):
            if not is_left.any():
                break
            # A little short of a step, as months differ in length.
            tested = is_left & (time > time[is_left].max() - 0.85 * step)
            is_left &= ~tested
            trials.append(_Trial(is_left & (known_at <= time[tested].min()), tested))
            if number == 0:
                halves = (tested & (unit % 2 == 0), tested & (unit % 2 == 1))
                trials += [_Trial(~half, half, is_up_to_date=True) for half in halves]
        usable = [trial for trial in trials if trial.fitted.any() and trial.tested.any()]
        return cls(rows, unit, step, usable)

    @property
    def tested(self) -> np.ndarray:
        """The index of the row behind each of the `losses`. Some rows stand twice."""
        return np.concatenate([np.flatnonzero(trial.tested) for trial in self.trials])

    @property
    def is_up_to_date(self) -> np.ndarray:
        """Which of the `losses` come from a fit that had some of the newest rows."""
        sizes = [trial.tested.sum() for trial in self.trials]
        return np.repeat([trial.is_up_to_date for trial in self.trials], sizes)

    def losses(self, recipe: Recipe | None) -> np.ndarray:
        """Give the log loss of each `tested` row, under a recipe or with no refresh."""
        losses = []
        for trial in self.trials:
            tested = self.rows.take(trial.tested)
            probability = tested.before
            if recipe:
                probability = tested.predict(self.rows.take(trial.fitted).fit(recipe, _FITTED_ROWS))
            losses.append(row_losses(probability, tested.label))
        return np.concatenate(losses)

    def choose(self) -> tuple[Recipe | None, np.ndarray]:
        """Give the best recipe with its `losses`, or None unless that clearly beats no refresh.

        A few periods choose noisily, so the usual half-life, and the leaves, stay unless another
        way is clearly better. Leaves are slow to fit, so the half-life is sought without them.
        """
        losses, weight = cache(self.losses), self.rows.weight[self.tested]

        def total(recipe: Recipe) -> float:
            return float(weight @ losses(recipe))

        def beats(first: Recipe, second: Recipe | None, errors: float) -> bool:
            pair = weight * losses(second), weight * losses(first)
            return not is_near_tie(*pair, self.unit[self.tested], errors)

        plain = usual = Recipe(_USUAL_HALF_LIFE * self.step, with_leaves=False)
        if np.ptp(self.rows.time):
            others = (Recipe(steps * self.step, with_leaves=False) for steps in _HALF_LIVES)
            best = min(others, key=total)
            if beats(best, usual, _OVER_USUAL):
                plain = best
        recipes = [plain]
        if self.rows.leaves:
            with_leaves = plain._replace(with_leaves=True)
            if not beats(plain, with_leaves, _OVER_USUAL):
                recipes.insert(0, with_leaves)
        for recipe in recipes:
            if beats(recipe, None, _OVER_NONE):
                return recipe, losses(recipe)
        return None, losses(None)
