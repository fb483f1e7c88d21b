"""A sample of a table's units that adds up, for what totals cannot tell: how alike their rows are.

A table of up to `MOST_ROWS` is kept whole, and its figures are exact. Of a larger one, the state
keeps the units whose hashes are smallest. That would miss a rare large unit, and could not hold a
huge one. So it also keeps the rows whose random draws are smallest, and a unit that is unusually
common among those is measured from them.

Each segment gets an equal share of the room, so a small one stays whole. A rare label keeps a
hundredth of that share, but otherwise the labels have equal chances: a unit's positives and
negatives must be kept together for their residuals to cancel. A row's chance also rises with its
*importance*, such as its weight. Every sum counts a row, or a pair of rows, by one over its chance
(Horvitz and Thompson 1952).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self
from zlib import crc32

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibration.measures.states import factorize

MOST_ROWS, _MOST_BYTES = 300_000, 32 * 2**20  # of each of the two samples
# A *stratum* is a label in a segment. Each of those has one of so many slots, by its hash.
_SEGMENT_SLOTS, _LABEL_SLOTS = 256, 64
_STRATA = _SEGMENT_SLOTS * _LABEL_SLOTS
_ENOUGH_UNITS = 100  # of a size, for the sample by hash to speak for that size


@dataclass(frozen=True)
class _Smallest:
    """The `rows` whose `priority` lies below the threshold of their `stratum`.

    A priority is a draw between 0 and 1 over the row's `importance`. Thresholds only ever fall.
    """

    rows: pa.Table
    thresholds: np.ndarray

    def __add__(self, other: Self) -> Self:
        thresholds = np.minimum(self.thresholds, other.thresholds)
        rows = pa.concat_tables([self._below(thresholds), other._below(thresholds)])
        both = type(self)(rows, thresholds)
        if len(rows) <= MOST_ROWS and rows.nbytes <= _MOST_BYTES:
            return both
        # Halving leaves room for many more batches before the next cut.
        return both._cut_to(min(MOST_ROWS, len(rows) * _MOST_BYTES // rows.nbytes) // 2)

    def _below(self, thresholds: np.ndarray) -> pa.Table:
        if np.array_equal(thresholds, self.thresholds):
            return self.rows
        stratum, priority = np.asarray(self.rows["stratum"]), np.asarray(self.rows["priority"])
        return self.rows.take(np.flatnonzero(priority < thresholds.take(stratum)))

    def _cut_to(self, n_rows: int) -> Self:
        """Lower the thresholds of the largest segments, until about so many rows are left."""
        stratum, priority = np.asarray(self.rows["stratum"]), np.asarray(self.rows["priority"])
        priority = priority[np.argsort(stratum, kind="stable")]
        sizes = np.bincount(stratum, minlength=_STRATA)
        starts = np.append(0, np.cumsum(sizes))
        segment_sizes = np.diff(starts[::_LABEL_SLOTS])
        quota = _fair_share(segment_sizes, n_rows)
        label_quota = quota // 100

        def threshold(first: int, n_strata: int, n_kept: int) -> float:
            return np.partition(priority[starts[first] : starts[first + n_strata]], n_kept)[n_kept]

        thresholds = self.thresholds.copy()
        for first in (np.flatnonzero(segment_sizes > quota) * _LABEL_SLOTS).tolist():
            of_segment = threshold(first, _LABEL_SLOTS, quota)
            for index in first + np.flatnonzero(sizes[first : first + _LABEL_SLOTS] > label_quota):
                wanted = max(of_segment, threshold(int(index), 1, label_quota))
                thresholds[index] = min(thresholds[index], wanted)
        return type(self)(self._below(thresholds), thresholds)

    def with_chances(self) -> pa.Table:
        """Give the rows, with the `chance` that each had to be kept."""
        threshold = self.thresholds[np.asarray(self.rows["stratum"])]
        chance = np.minimum(threshold * np.asarray(self.rows["importance"]), 1.0)
        return self.rows.append_column("chance", pa.array(chance))


def _fair_share(sizes: np.ndarray, room: int) -> int:
    """Give the largest quota under which groups of these sizes fit in the room.

    >>> _fair_share(np.array([5, 1000, 0, 200]), 105)
    50
    """
    rising = np.sort(sizes)
    taken_by_smaller = np.cumsum(rising) - rising
    return int(((room - taken_by_smaller) // np.arange(len(sizes), 0, -1)).max())


@dataclass(frozen=True)
class UnitSample:
    """The state: whole units by their hashes, and single rows by a draw."""

    by_unit: _Smallest
    by_row: _Smallest

    @classmethod
    def of(cls, rows: pa.Table, segments: Sequence[str], importance: np.ndarray) -> Self:
        """Give the state of a batch, which is all of its rows.

        `rows` has a `label`, the columns of `segments`, and `unit`: a 64-bit hash of the row's id.
        Where that is null, the row is a unit by itself. `importance` is positive.
        """
        unit = np.asarray(rows["unit"].fill_null(0)).view(np.uint64)
        # The seed comes from the rows, so that a task that is run again draws the same.
        seed = [unit.sum(), importance.view(np.uint64).sum()]
        row_draw = np.random.default_rng(seed).random(len(rows))
        unit_draw = (unit >> np.uint64(11)).view(np.int64) * 2.0**-53
        if rows["unit"].null_count:
            has_id = np.asarray(rows["unit"].is_valid())
            unit_draw = np.where(has_id, unit_draw, row_draw)

        stratum = _slots(rows, segments, _SEGMENT_SLOTS) * _LABEL_SLOTS
        stratum += _slots(rows, ["label"], _LABEL_SLOTS)
        rows = rows.append_column("stratum", pa.array(stratum))
        rows = rows.append_column("importance", pa.array(importance))
        by_unit = rows.append_column("priority", pa.array(unit_draw / importance))
        by_row = rows.append_column("priority", pa.array(row_draw / importance))
        if rows["unit"].null_count:
            by_row = by_row.filter(has_id)
        no_thresholds = np.full(_STRATA, np.inf)
        return cls(_Smallest(by_unit, no_thresholds), _Smallest(by_row, no_thresholds))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.by_unit + other.by_unit, self.by_row + other.by_row)

    def sampled_rows(self) -> "SampledRows":
        """Take each large unit from the sample by row, and the others from the sample by hash."""
        by_unit, by_row = self.by_unit.with_chances(), self.by_row.with_chances()
        large = pa.array(self._large_units(), pa.int64())
        by_unit = by_unit.filter(pc.invert(pc.is_in(by_unit["unit"], large)))
        by_row = by_row.filter(pc.is_in(by_row["unit"], large))
        is_large = np.repeat([False, True], [len(by_unit), len(by_row)])
        rows = pa.concat_tables([by_unit, by_row]).append_column("is_large", pa.array(is_large))
        is_complete = bool(np.isinf(self.by_unit.thresholds).all())
        return SampledRows(rows.sort_by([("chance", "descending")]), is_complete)

    def _large_units(self) -> np.ndarray:
        """Give the units with over twice as many drawn rows as the largest usual unit.

        That is the 100th largest in the sample by hash. Strata that share a threshold, as the
        labels of a segment usually do, are judged together.
        """

        def units_of(sample: _Smallest) -> pd.DataFrame:
            rows = sample.rows.select(["stratum", "unit"]).drop_null()
            threshold = self.by_unit.thresholds[np.asarray(rows["stratum"])]
            units = pd.DataFrame({"threshold": threshold, "unit": np.asarray(rows["unit"])})
            return units[np.isfinite(threshold)]

        drawn = units_of(self.by_row).value_counts().reset_index(name="rows")  # largest first
        drawn = drawn[drawn["rows"] > 1]
        in_both = drawn.merge(units_of(self.by_unit).drop_duplicates())
        usual = in_both.groupby("threshold").nth(_ENOUGH_UNITS - 1).set_index("threshold")
        usual_rows = drawn["threshold"].map(usual["rows"]).fillna(1)
        return np.asarray(drawn["unit"][drawn["rows"] > 2 * usual_rows + 1].unique())


def _slots(rows: pa.Table, names: Sequence[str], n_slots: int) -> np.ndarray:
    """Give each row's slot, from a hash of its values that is the same in every batch."""
    slots = np.zeros(len(rows), np.uint16)
    for name in names:
        index, values = factorize(rows[name])
        hashes = [crc32(f"{name}={value}".encode()) % n_slots for value in values]
        slots += np.array(hashes, np.uint16).take(index)
    return slots % n_slots


@dataclass(frozen=True)
class SampledRows:
    """The rows of a `UnitSample`, in falling order of their `chance`.

    They have the columns that were given, and `is_large` for those of a large unit. If the sample
    `is_complete`, they are all of the table's rows.
    """

    rows: pa.Table
    is_complete: bool

    @cached_property
    def stands_for(self) -> np.ndarray:
        """How many of the table's rows each row stands for."""
        return 1 / np.asarray(self.rows["chance"])

    @cached_property
    def unit(self) -> np.ndarray:
        """A small number for each row's unit."""
        encoded = self.rows["unit"].combine_chunks().dictionary_encode()
        alone = len(encoded.dictionary) + np.arange(len(encoded))
        return np.where(encoded.is_valid(), encoded.indices.fill_null(0), alone)

    @property
    def has_repeats(self) -> bool:
        return bool(np.bincount(self.unit).max(initial=0) > 1)

    @cached_property
    def own_factor(self) -> np.ndarray:
        """How many times each row counts in the total of its own unit: 1, unless that is large.

        A few drawn rows tell only roughly how alike a large unit's rows are. So each also stands
        for some that were not drawn, which raises a variance by twice its standard error.
        """
        is_large = np.asarray(self.rows["is_large"])
        sizes = np.bincount(self.unit[is_large]).astype(float)
        margin = min(np.sqrt(8 * (sizes @ sizes)) / max(sizes.sum(), 1), 1.0)
        return 1 + is_large * margin * (self.stands_for - 1)


class Units:
    """Totals over the units of sampled rows. With `group`, a unit ends where its group does."""

    def __init__(self, sample: SampledRows, group: np.ndarray | None = None) -> None:
        self.sample, self.unit = sample, sample.unit
        if group is not None:
            self.unit = pd.factorize(sample.unit * (group.max(initial=0) + 1) + group)[0]

    @cached_property
    def size(self) -> np.ndarray:
        """The number of rows in each row's unit."""
        return self.total(np.ones(len(self.unit)))

    def total(self, values: np.ndarray) -> np.ndarray:
        """Give each row the sum of the values over its unit, with an estimate for missing rows.

        So `sum(stands_for * values * total(values))` estimates the sum of the units' squares.
        """
        sample, unit = self.sample, self.unit
        if sample.is_complete:
            return np.bincount(unit, values)[unit]
        scaled = values * sample.stands_for
        scaled_total = np.bincount(unit, scaled)[unit]
        of_large = scaled_total - scaled + sample.own_factor * values
        # The rows of a usual unit share one draw. So where a row was kept, so were those with a
        # greater chance, which stand before it. A later one was kept by the ratio of their chances.
        so_far = pd.DataFrame({"plain": values, "scaled": scaled}).groupby(unit).cumsum()
        later = (scaled_total - so_far["scaled"].to_numpy()) / sample.stands_for
        return np.where(sample.rows["is_large"], of_large, so_far["plain"].to_numpy() + later)
