"""Cut a sample into stretches of time, which serve as folds where the outcome has a time.

One customer's windows overlap, so that rows less than a horizon apart can share an event. A fold
therefore trains neither on its stretch nor on a gap of one horizon to either side.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calibration.timing import Horizon, Periods

LEAST_TRAINED = 0.2  # of the rows, and of the rarer ones, that a forest must be left with
_FEWEST_RARE = 2
_PERSISTS = 0.9  # how often a customer's label is the same a stretch away
_FEWEST_JUDGED = 20
_A_MOMENT = 1e-9  # in days: more than a time's rounding
_BY_CUSTOMER = "so the folds are drawn at random, each id's rows together."
_UNEVEN = f"Most rows, or most of a class, lie in one period, {_BY_CUSTOMER}"
_LONG_HORIZON = f"A gap of one horizon would leave a fold too few rows to train on, {_BY_CUSTOMER}"
_SHORT_GAP = (
    "A gap of one horizon would leave a fold too few rows to train on, so it is shorter. If a "
    "customer has several rows, name the id, or the model may be too sure."
)
_SAME_LABELS = (
    f"An id's label hardly ever changes, which a forest could learn by heart, {_BY_CUSTOMER} "
    "Check that each label is the outcome that followed its own row's time."
)


@dataclass(frozen=True)
class Stretches:
    """For each stretch in time order, masks of the rows that it holds, and of those `apart`."""

    held: list[np.ndarray]
    apart: list[np.ndarray]

    @classmethod
    def of(cls, stretch: np.ndarray, time: np.ndarray, ends: np.ndarray) -> Self:
        """Mark the stretches that `stretch` numbers. `ends` has the end of each row's window."""
        held = [stretch == number for number in range(stretch.max() + 1)]
        apart = []
        for rows in held:
            is_before = is_known_by(time[rows].min(), time, ends)
            is_after = (time > time[rows].max()) & (time >= ends[rows].max() - _A_MOMENT)
            apart.append(is_before | is_after)
        return cls(held, apart)

    def leave_enough(self, is_rare: np.ndarray) -> bool:
        """Whether every fold keeps enough rows to train on."""
        return all(is_enough(rows, is_rare) for rows in self.apart)

    def totals_apart(self, groups: np.ndarray, term: np.ndarray) -> np.ndarray:
        """Give each row the total of `term` over the rows of its group that its fold trains on."""
        totals = [np.bincount(groups, term * rows)[groups] for rows in self.apart]
        return np.select(self.held, totals)


def window_ends(time: np.ndarray, horizon: Horizon | None) -> np.ndarray:
    """Give the time at which each row's outcome is known. With no horizon, that is at once."""
    return horizon.ends(time) if horizon else time


def is_known_by(start: float, time: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Mark the rows before `start` whose outcomes were known by then."""
    return (time < start) & (ends <= start + _A_MOMENT)


def rare_rows(codes: np.ndarray) -> np.ndarray:
    """Mark the rows outside the largest class."""
    return np.asarray(codes != np.bincount(codes).argmax())


def is_enough(rows: np.ndarray, is_rare: np.ndarray) -> bool:
    """Whether a forest on the marked rows can stand for one on all."""
    least_rare = max(LEAST_TRAINED * is_rare.sum(), _FEWEST_RARE)
    has_both = is_rare[rows].sum() >= least_rare and (~is_rare[rows]).sum() >= _FEWEST_RARE
    return bool(has_both and rows.mean() >= LEAST_TRAINED)


def cut_at(time: np.ndarray, is_rare: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Number each row's stretch, cutting between the periods nearest to these cumulative shares.

    A share is the mean of that of all rows and that of the rare ones. Cuts that meet count once.

    >>> cut_at(np.array([1.0, 2, 3, 3]), np.ones(4, bool), np.array([0.5, 0.6])).tolist()
    [0, 0, 1, 1]
    """
    period = Periods.of(time).index(time)
    mass = np.bincount(period, 0.5 / len(time) + 0.5 * is_rare / is_rare.sum())
    before = np.cumsum(mass)[:-1]
    last_periods = np.unique(np.abs(before - shares[:, None]).argmin(axis=1))
    return np.searchsorted(last_periods, period)


def plan(
    stretch: np.ndarray,
    time: np.ndarray,
    horizon: Horizon | None,
    codes: np.ndarray,
    customer: np.ndarray | None,
) -> tuple[Stretches | None, list[str]]:
    """Make folds of the stretches that `stretch` numbers, or give None and say why not.

    `customer` numbers the rows' units, where the table has ids.
    """
    is_rare = rare_rows(codes)
    no_gap = Stretches.of(stretch, time, time)
    if not no_gap.leave_enough(is_rare):
        return None, [_UNEVEN]
    ends = window_ends(time, horizon)
    stretches = Stretches.of(stretch, time, ends)
    if stretches.leave_enough(is_rare):
        if customer is not None and _labels_persist(stretches, customer, codes):
            return None, [_SAME_LABELS]
        return stretches, []
    if customer is not None:
        return None, [_LONG_HORIZON]
    # Nothing tells whose a row is, so any gap is safer than folds at random.
    for part in (0.75, 0.5, 0.25, 0.125):
        stretches = Stretches.of(stretch, time, time + part * (ends - time))
        if stretches.leave_enough(is_rare):
            return stretches, [_SHORT_GAP]
    return no_gap, [_SHORT_GAP]


def _labels_persist(stretches: Stretches, customer: np.ndarray, codes: np.ndarray) -> bool:
    """Whether a rare row's class is nearly always its customer's in other stretches too."""
    others = stretches.totals_apart(customer, np.ones(len(codes)))
    _, customer_and_class = np.unique(
        customer * (int(codes.max()) + 1) + codes, return_inverse=True
    )
    alike = stretches.totals_apart(customer_and_class, np.ones(len(codes)))
    is_rare = rare_rows(codes)
    is_judged = is_rare & (others > 0)
    if is_judged.sum() < max(_FEWEST_JUDGED, 0.5 * is_rare.sum()):
        return False
    return bool(np.mean(alike[is_judged] / others[is_judged]) >= _PERSISTS)
