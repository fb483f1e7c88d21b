"""How a model knows its own training rows again, and tells them from the same customers later.

It keeps the smallest hashes of each class's rows, which are a fair sample of them. Equal features
alone prove little, as a customer's may not change from one month to the next. Rows are the model's
own only if their labels are the very ones that it learnt.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from calibration.limits import LARGEST

UNMARKED = -1
TOO_MANY = 0.25  # own rows, as a share of those given, from which figures on them mislead
HASH_RANGE = 2**53  # any JSON reader keeps so many bits
_MOST_HASHES, _FEWEST_HASHES = 1024, 32  # over all classes, and for each
_NEARLY_ALL = 0.98
_FEWEST_MET = 5


class Tally(NamedTuple):
    """The number of given rows that have one mark and one label. Any code will do for the label."""

    mark: int
    label: Hashable
    rows: int


@dataclass(frozen=True)
class Sketch:
    """The smallest `hashes` among one class's training `rows`, and how many rows had each."""

    rows: int
    hashes: tuple[int, ...]
    counts: tuple[int, ...]

    def __post_init__(self) -> None:
        is_in_range = all(0 <= value < HASH_RANGE for value in self.hashes)
        if len(self.hashes) != len(self.counts) or not is_in_range:
            raise ValueError("a sketch of rows is malformed")

    @classmethod
    def of(cls, hashes: np.ndarray, size: int) -> Self:
        """Sketch some rows by the `size` smallest of their distinct hashes."""
        distinct, counts = np.unique(hashes, return_counts=True)
        return cls(len(hashes), tuple(distinct[:size].tolist()), tuple(counts[:size].tolist()))

    def rows_like(self, n_hashes: int) -> float:
        """Estimate how many training rows `n_hashes` of the sketch's hashes stand for."""
        return self.rows * n_hashes / max(len(self.hashes), 1)


@dataclass(frozen=True)
class SeenRows:
    """The rows that the `forest` was grown on, and those that fitted the regression on `leaves`.

    Each has a sketch for every class, or none where leafcal does not know the rows. Formats 2 and 3
    kept one sketch for all classes. `places` are the indices of the features that are hashed.
    """

    places: tuple[int, ...] = ()
    forest: tuple[Sketch, ...] = ()
    leaves: tuple[Sketch, ...] = ()
    is_rounded: bool = True  # to float32, in which a copy of the table may have been stored

    @property
    def lacks_labels(self) -> bool:
        """Whether one sketch covers all classes, as in formats 2 and 3."""
        return 1 in (len(self.forest), len(self.leaves))

    def hashes(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """Give the `(n,)` hashes of some rows, from the encoded features at `places`."""
        if self.is_rounded:
            columns = [np.clip(1.0 * x, -LARGEST, LARGEST).astype(np.float32) for x in columns]
        return (hash_rows(columns) // np.uint64(2**64 // HASH_RANGE)).astype(np.int64)

    def marks(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """Give `(n,)` marks: a row's hash if some sketch holds that hash, and else `UNMARKED`."""
        hashes = self.hashes(columns)
        known = [value for sketch in (*self.forest, *self.leaves) for value in sketch.hashes]
        return np.where(pd.Series(hashes).isin(known), hashes, UNMARKED)


def hash_rows(columns: Sequence[np.ndarray], start: np.ndarray | None = None) -> np.ndarray:
    """Hash the rows of some columns of numbers. Models save these, so they must never change."""
    hashes = np.zeros(len(columns[0]), dtype=np.uint64) if start is None else start
    for column in columns:
        values = column.astype(np.float64) + 0.0  # one zero
        values[np.isnan(values)] = np.nan  # and one NaN
        hashes = pd.util.hash_array(hashes + pd.util.hash_array(values))
    return hashes


def sketches_of(
    hashes: np.ndarray, label: np.ndarray, unit: np.ndarray, n_classes: int
) -> tuple[Sketch, ...]:
    """Sketch each class's training rows. All three arrays are `(n,)`.

    A row that several units share is left out, as new rows would match it too.
    """
    holders = pd.DataFrame({"hash": hashes, "unit": unit}).drop_duplicates()["hash"]
    is_telling = ~np.isin(hashes, holders[holders.duplicated()])
    size = max(_MOST_HASHES // n_classes, _FEWEST_HASHES)
    return tuple(Sketch.of(hashes[is_telling & (label == code)], size) for code in range(n_classes))


def own_share(sketches: Sequence[Sketch], tallies: Iterable[Tally], fits_better: bool) -> float:
    """Estimate the share of the tallied rows that are training rows, with unchanged labels.

    The commonest label does not count: by chance, most rows would have it twice. A lone sketch has
    no labels, so its rows count only if the forest `fits_better` here than it did on held-out rows.
    """
    labels: Counter[Hashable] = Counter()
    by_mark: defaultdict[int, Counter[Hashable]] = defaultdict(Counter)
    for mark, label, rows in tallies:
        labels[label] += rows
        by_mark[mark][label] += rows
    if len(labels) < 2:
        return 0.0
    if len(sketches) == 1:
        n_met = sum(value in by_mark for value in sketches[0].hashes)
        if not fits_better or n_met < _FEWEST_MET:
            return 0.0
        return min(sketches[0].rows_like(n_met) / labels.total(), 1.0)

    rarest_first = sorted(labels, key=labels.__getitem__)
    n_met, n_agreeing, n_kept, own_rows = 0, 0, 0, 0.0
    for sketch in sketches:
        pairs = zip(sketch.hashes, sketch.counts, strict=True)
        met = [(by_mark[value], count) for value, count in pairs if value in by_mark]
        agreeing = {label: _count_agreeing(met, label) for label in rarest_first}
        label_now = max(rarest_first, key=agreeing.__getitem__)
        if label_now != rarest_first[-1]:
            n_met += len(met)
            n_kept += len(sketch.hashes)
            n_agreeing += agreeing[label_now]
            own_rows += sketch.rows_like(agreeing[label_now])
    if n_met < min(_FEWEST_MET, n_kept) or n_agreeing < _NEARLY_ALL * n_met:
        return 0.0
    return min(own_rows / (labels.total() - labels[rarest_first[-1]]), 1.0)


def _count_agreeing(met: Sequence[tuple[Counter[Hashable], int]], label: Hashable) -> int:
    """Count the hashes that have this label in all their rows, or in as many as at training."""
    return sum(labels[label] >= min(count, labels.total()) for labels, count in met)
