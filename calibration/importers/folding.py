"""Fold preprocessing into a forest's borders, so that none of it runs at scoring.

A split on a transformed column is still a question about one of the user's own. For a category, the
answers for all of its values make a set. For a number, each border is moved back through the
transformation by bisection, to the bit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calibration.forest.arrays import Forest
from calibration.forest.borders import code_edges, float32_at_most, float32_below, just_below, pack
from calibration.limits import LARGEST

_VALUES_AT_ONCE = 2**23
_ALL_BUT_SIGN = np.int64(2**63 - 1)


class Domain(NamedTuple):
    """The values that one feature can take: the codes of `n_categories`, or else numbers.

    An input never falls as its number rises, except at the number's `special` values, such as a -1
    that stands for missing. `dtype` is the type of float in which the pipeline gets the number.
    """

    n_categories: int | None = None
    special: Sequence[float] = ()
    dtype: np.dtype | type = np.float64

    def exceptions(self) -> Sequence[float]:
        """List the values that must be tried one by one. Code -1 is an unseen category."""
        if self.n_categories is None:
            return self.special
        return range(-1, self.n_categories)


@dataclass(frozen=True)
class Preprocessing:
    """All that a pipeline does before its forest."""

    transform: Callable[[np.ndarray], np.ndarray]  # from rows x features to rows x inputs
    sources: Sequence[int]  # the one feature behind each input
    domains: Sequence[Domain]  # for each feature

    def transformed_at(self, table: np.ndarray, rows: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Compute `transform(table)[rows, inputs]`, a part of the table at a time."""
        values = np.empty(len(rows))
        step = max(_VALUES_AT_ONCE // len(self.sources), 1)
        for start in range(0, len(table), step):
            transformed = self.transform(table[start : start + step])
            is_in_part = rows // step == start // step
            values[is_in_part] = transformed[rows[is_in_part] - start, inputs[is_in_part]]
        return values


def fold_preprocessing(forest: Forest, steps: Preprocessing) -> Forest:
    """Rewrite a forest's splits to read the raw features, in place of the preprocessed inputs."""
    images = _images_of_exceptions(forest, steps)
    moved = replace(forest, borders=_moved_borders(forest, steps)).borders_by_split()
    missing_right = forest.missing_right.copy()
    new_borders = []
    for split, borders in enumerate(forest.borders_by_split()):
        index = forest.feature[split]
        goes_right = np.searchsorted(borders, images[index]) % 2 == 1
        goes_right[np.isnan(images[index])] = forest.missing_right[split]
        missing_right[split], exception_goes_right = goes_right[0], goes_right[1:]

        domain = steps.domains[steps.sources[index]]
        if domain.n_categories is None:
            new_borders.append(_with_exceptions(moved[split], domain.special, exception_goes_right))
        else:
            codes_going_right = np.flatnonzero(exception_goes_right) - 1
            new_borders.append(code_edges(codes_going_right) - 0.5)
    features = np.array(steps.sources, dtype=np.int32)[forest.feature]
    return replace(
        _with_borders(forest, new_borders), feature=features, missing_right=missing_right
    )


def with_missing(forest: Forest, value: float) -> Forest:
    """Make every split send a value the way of NaN, comparing in single precision.

    That is how XGBoost reads its `missing`, and the zeros of a sparse matrix.
    """
    single = np.array([value], dtype=np.float32).astype(np.float64)
    around = np.concatenate([float32_below(single), float32_at_most(single)])
    new_borders = forest.borders_by_split()
    for split, borders in enumerate(new_borders):
        if np.searchsorted(borders, single[0]) % 2 != forest.missing_right[split]:
            new_borders[split] = np.setxor1d(borders, around)
    return _with_borders(forest, new_borders)


def rounded(values: np.ndarray, dtype: np.dtype | type) -> np.ndarray:
    """Round to a type of float, and clip to its range."""
    largest = float(np.finfo(dtype).max)
    return values.clip(-largest, largest).astype(dtype)


def _with_borders(forest: Forest, by_split: list[np.ndarray]) -> Forest:
    """Give each split new borders."""
    border_count, borders = pack(np.zeros(len(by_split)), dict(enumerate(by_split)))
    return replace(forest, border_count=border_count, borders=borders)


def _with_exceptions(
    borders: np.ndarray, special: Sequence[float], goes_right: np.ndarray
) -> np.ndarray:
    """Add a pair of borders round each special value that the borders send the wrong way."""
    values = np.array(special, dtype=float)
    wrong = np.unique(values[goes_right != np.searchsorted(borders, values) % 2])
    distinct, counts = np.unique([*borders, *just_below(wrong), *wrong], return_counts=True)
    return distinct[counts % 2 == 1]  # two equal borders cancel


def _images_of_exceptions(forest: Forest, steps: Preprocessing) -> dict[int, np.ndarray]:
    """Compute each used input where its feature is NaN, and then at each of its exceptions."""
    tried = [np.array([np.nan, *domain.exceptions()]) for domain in steps.domains]
    n_rows = max(map(len, tried))
    table = np.column_stack([np.resize(values, n_rows) for values in tried])
    inputs = forest.used_features()
    lengths = [len(tried[steps.sources[index]]) for index in inputs]
    rows = np.concatenate([np.arange(0), *map(np.arange, lengths)])
    images = steps.transformed_at(table, rows, inputs.repeat(lengths))
    return dict(zip(inputs, np.split(images, np.cumsum(lengths, dtype=int)), strict=False))


def _moved_borders(forest: Forest, steps: Preprocessing) -> np.ndarray:
    """Move each border on a number from its input back to its feature. The others become NaN."""
    inputs = forest.feature.repeat(forest.border_count)
    is_number = np.array([steps.domains[source].n_categories is None for source in steps.sources])
    is_moved = is_number[inputs]
    moved = np.full(len(inputs), np.nan)
    if is_moved.any():
        pairs = np.column_stack([inputs, forest.borders])[is_moved]
        distinct, inverse = np.unique(pairs, axis=0, return_inverse=True)
        results = _bisect(distinct[:, 0].astype(int), distinct[:, 1], steps)
        moved[is_moved] = results[inverse.ravel()]
    return moved


def _bisect(inputs: np.ndarray, borders: np.ndarray, steps: Preprocessing) -> np.ndarray:
    """For each input and border, find the feature's largest value whose input is not above it.

    All are searched for at once. Each has its own cell in a table of rows x features.
    """
    sources = np.array(steps.sources)[inputs]
    rows = np.empty_like(sources)
    for source, n_borders in zip(*np.unique(sources, return_counts=True), strict=True):
        rows[sources == source] = np.arange(n_borders)
    table = np.zeros((rows.max() + 1, len(steps.domains)))

    def is_above(values: np.ndarray) -> np.ndarray:
        """Say for each search whether its input lies above its border at this value."""
        table[rows, sources] = values
        # The order does not hold at a special value, so try the float before it.
        for column, domain in zip(table.T, steps.domains, strict=True):
            held = rounded(column, domain.dtype)
            is_special = np.isin(held, domain.special)
            column[is_special] = np.nextafter(held[is_special], -np.inf, dtype=held.dtype)
        return steps.transformed_at(table, rows, inputs) > borders

    lowest, highest = np.full(len(rows), -LARGEST), np.full(len(rows), LARGEST)
    low, high = _sortable(lowest.view(np.int64)), _sortable(highest.view(np.int64))
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)  # the mean, with no overflow
        above = is_above(_sortable(middle).view(np.float64))
        low = np.where(above, low, middle)
        high = np.where(above, middle, high)
    largest = _sortable(low).view(np.float64)
    return np.select([is_above(lowest), ~is_above(highest)], [-np.inf, np.inf], largest)


def _sortable(bits: np.ndarray) -> np.ndarray:
    """Turn doubles' bits into integers that sort as the doubles do, or turn them back."""
    return np.where(bits < 0, bits ^ _ALL_BUT_SIGN, bits)
