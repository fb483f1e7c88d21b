"""Fold preprocessing into a forest's borders, so that none of it runs at scoring.

A split on a transformed column is still a question about one of the user's own. For a category, the
answers for all of its values make a set. For a number, each border is moved back through the
transformation by bisection, to the bit.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from calibration.forest.arrays import Forest
from calibration.forest.borders import code_edges, float32_at_most, float32_below, just_below, pack
from calibration.limits import LARGEST

_VALUES_AT_ONCE = 2**23
_MAGNITUDE = np.int64(2**63 - 1)


@dataclass(frozen=True)
class Preprocessing:
    """`transform` takes rows x features, as leafcal encodes them, to rows x the forest's inputs.

    `sources` has the one feature behind each input. `n_categories` has an entry for each feature,
    which is None for a number. An input never falls as its number rises, but at its `special`
    values, such as a -1 that stands for missing.
    """

    transform: Callable[[np.ndarray], np.ndarray]
    sources: Sequence[int]
    n_categories: Sequence[int | None]
    special: Mapping[int, Sequence[float]]
    narrow: Mapping[
        int, Any
    ]  # the dtypes of the features that are held in less than double precision

    def each(self, rows: np.ndarray, inputs: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Transform a table, and give its values at these rows and inputs."""
        found, step = np.empty(len(rows)), max(_VALUES_AT_ONCE // len(self.sources), 1)
        for start in range(0, len(table), step):
            inside = (start <= rows) & (rows < start + step)
            found[inside] = self.transform(table[start : start + step])[
                rows[inside] - start, inputs[inside]
            ]
        return found


def rounded(values: np.ndarray, dtype: Any) -> np.ndarray:
    """To a type of float, within its range."""
    largest = float(np.finfo(dtype).max)
    return np.asarray(values.clip(-largest, largest).astype(dtype))


def folded(forest: Forest, steps: Preprocessing) -> Forest:
    """The same trees, reading the features."""
    images, moved = _images(forest, steps), _moved_borders(forest, steps)
    start, sets = forest.border_start(), {}
    missing_right = forest.missing_right.copy()
    for split, place in enumerate(forest.feature.tolist()):
        own, source = slice(start[split], start[split + 1]), steps.sources[place]
        goes_right = np.searchsorted(forest.borders[own], images[place]) % 2 == 1
        goes_right[np.isnan(images[place])] = forest.missing_right[split]
        missing_right[split] = goes_right[0]
        if steps.n_categories[source] is not None:
            sets[split] = code_edges(np.flatnonzero(goes_right[1:]) - 1) - 0.5
            continue
        special = np.array(steps.special.get(source, ()), dtype=float)
        astray = np.unique(special[goes_right[1:] != np.searchsorted(moved[own], special) % 2])
        borders, counts = np.unique([*moved[own], *just_below(astray), *astray], return_counts=True)
        sets[split] = borders[counts % 2 == 1]
    border_count, borders = pack(np.zeros(len(sets)), sets)
    sources = np.array(steps.sources, dtype=np.int32)[forest.feature]
    return replace(
        forest,
        feature=sources,
        missing_right=missing_right,
        border_count=border_count,
        borders=borders,
    )


def with_missing(forest: Forest, value: float) -> Forest:
    """As XGBoost reads its `missing`, in single precision, or the zeros of a sparse matrix."""
    single = np.array([value], dtype=np.float32).astype(np.float64)
    around = np.concatenate([float32_below(single), float32_at_most(single)])
    start, sets = forest.border_start(), {}
    for split, missing_right in enumerate(forest.missing_right):
        own = forest.borders[start[split] : start[split + 1]]
        goes_along = np.searchsorted(own, single[0]) % 2 == missing_right
        sets[split] = own if goes_along else np.setxor1d(own, around)
    border_count, borders = pack(np.zeros(len(sets)), sets)
    return replace(forest, border_count=border_count, borders=borders)


def _images(forest: Forest, steps: Preprocessing) -> dict[int, np.ndarray]:
    """Each input for a missing value; and then for each code from -1 up, or special value."""
    tried = [
        np.array([np.nan, *(steps.special.get(place, ()) if size is None else range(-1, size))])
        for place, size in enumerate(steps.n_categories)
    ]
    table = np.column_stack([np.resize(values, max(map(len, tried))) for values in tried])
    places = forest.used_features()
    lengths = [len(tried[steps.sources[place]]) for place in places]
    rows = np.concatenate([np.arange(0), *map(np.arange, lengths)])
    found = steps.each(rows, places.repeat(lengths), table)
    return dict(zip(places.tolist(), np.split(found, np.cumsum(lengths, dtype=int)), strict=False))


def _moved_borders(forest: Forest, steps: Preprocessing) -> np.ndarray:
    """For each border on a number, the largest value of the feature whose input is not above it."""
    inputs = forest.feature.repeat(forest.border_count)
    is_number = np.array([steps.n_categories[source] is None for source in steps.sources])[inputs]
    moved = np.full(len(inputs), np.nan)
    if is_number.any():
        pairs = np.column_stack([inputs, forest.borders])[is_number]
        distinct, number = np.unique(pairs, axis=0, return_inverse=True)
        moved[is_number] = _bisected(distinct[:, 0].astype(int), distinct[:, 1], steps)[
            number.ravel()
        ]
    return moved


def _bisected(inputs: np.ndarray, borders: np.ndarray, steps: Preprocessing) -> np.ndarray:
    """One row of the table tries a value for every feature at once."""
    sources = np.array(steps.sources)[inputs]
    counters: defaultdict[int, count[int]] = defaultdict(count)
    rows = np.array([next(counters[source]) for source in sources.tolist()])
    table = np.zeros((rows.max() + 1, len(steps.n_categories)))

    def is_above(values: np.ndarray) -> np.ndarray:
        table[rows, sources] = values
        for source, special in steps.special.items():
            column = rounded(table[:, source], steps.narrow.get(source, np.float64))
            is_special = np.isin(column, special)
            table[is_special, source] = np.nextafter(
                column[is_special], -np.inf, dtype=column.dtype
            )
        return steps.each(rows, inputs, table) > borders

    lowest, highest = (np.full(len(rows), end) for end in (-LARGEST, LARGEST))
    low, high = _in_order(lowest.view(np.int64)), _in_order(highest.view(np.int64))
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        above = is_above(_in_order(middle).view(np.float64))
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    found = _in_order(low).view(np.float64)
    return np.select([is_above(lowest), ~is_above(highest)], [-np.inf, np.inf], found)


def _in_order(bits: np.ndarray) -> np.ndarray:
    """A double's bits as an integer that sorts as it does, and back again."""
    return np.where(bits < 0, bits ^ _MAGNITUDE, bits)
