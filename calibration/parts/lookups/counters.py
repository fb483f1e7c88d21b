"""CatBoost's view of categories, as more inputs for the forest. docs/format.md has the formulas.

A *combination* joins some categories, and conditions on other features, into one key. For each key
the model holds a few *counters*, such as a rate of positives, already ranked among their borders.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from calibration.features import Feature
from calibration.features.hashing import category_hash, hash_of_entry

MULTIPLIER = 0x4906BA494954CB65
NO_HASH = 2**40  # a missing category's, which no model knows


@dataclass(frozen=True)
class Element:
    """The hash of the feature at `place`. With `borders`, 1 where a split on it goes right."""

    place: int
    borders: tuple[float, ...] | None = None
    missing_right: bool = False


@dataclass(frozen=True)
class Combination:
    """It has `size` keys, and `width` counters for each of those and then for any other."""

    elements: tuple[int, ...]
    size: int
    width: int


@dataclass(frozen=True)
class Layout:
    """The inputs are the hashes of the `one_hot` features, and then each combination's counters.

    `filled` has, for some features, the text that a pipeline gives a missing value.
    """

    one_hot: tuple[int, ...]
    elements: tuple[Element, ...]
    combinations: tuple[Combination, ...]
    filled: tuple[tuple[int, str], ...]

    @property
    def places_behind(self) -> list[tuple[int, ...]]:
        """For each input, the features that it comes from."""
        found: list[tuple[int, ...]] = [(place,) for place in self.one_hot]
        for one in self.combinations:
            found += [
                tuple(dict.fromkeys(self.elements[n].place for n in one.elements))
            ] * one.width
        return found


@dataclass(frozen=True, eq=False)
class Counters:
    layout: Layout
    keys: np.ndarray
    ranks: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out what is cached: each process builds its own."""
        return Counters, (self.layout, self.keys, self.ranks)

    @cached_property
    def places(self) -> list[int]:
        return sorted({place for places in self.layout.places_behind for place in places})

    @cached_property
    def _tables(self) -> Any:
        from calibration.parts.lookups.counter_kernel import Tables  # the driver needs no numba

        return Tables(self.layout, self.keys, self.ranks)

    @cached_property
    def _hashes_by_code(self) -> dict[Feature, np.ndarray]:
        return {}

    def look_up(
        self, features: Sequence[Feature], values: Mapping[int, np.ndarray]
    ) -> list[np.ndarray]:
        """The inputs, from the numbers of the features at `places`."""
        layout, n_rows = self.layout, len(values[self.places[0]])
        hashes = np.empty((len(features), n_rows), np.int64)  # only some rows are filled
        read = {}
        for place in self.places:
            if features[place].hashed:
                hashes[place] = self._hashes(place, features[place], values[place])
                read[place] = hashes[place]
            else:
                read[place] = values[place].astype(float, copy=False)
        bits = np.empty((len(layout.elements), n_rows), np.uint8)
        for row, one in zip(bits, layout.elements, strict=True):
            if one.borders is not None:
                row[:] = _goes_right(one, read[one.place])
        one_hot = (read[place].astype(float) for place in layout.one_hot)
        return [*one_hot, *self._tables.look_up(hashes, bits)]

    def _hashes(self, place: int, feature: Feature, codes: np.ndarray) -> np.ndarray:
        if feature not in self._hashes_by_code:
            filled = dict(self.layout.filled).get(place)
            missing = NO_HASH if filled is None else signed(category_hash(filled))
            known = signed(np.array([*map(hash_of_entry, feature.categories)], np.int64))
            self._hashes_by_code[feature] = np.append(known, missing)
        places = np.nan_to_num(codes, nan=-1).astype(np.int64)
        known = self._hashes_by_code[feature].take(np.maximum(places, -1))
        return np.where(places < -1, signed(-2 - places), known)


def signed(hashes: Any) -> Any:
    return (hashes + 2**31) % 2**32 - 2**31


def _goes_right(element: Element, values: np.ndarray) -> np.ndarray:
    found = np.isnan(values) if element.missing_right else np.zeros(len(values), bool)
    for border in element.borders or ():
        found ^= values > border
    return found
