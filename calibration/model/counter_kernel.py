"""The compiled look-up of CatBoost's counters: a hash table for each combination."""

from collections.abc import Sequence

import numpy as np
from numba import uint64

from calibration.forest.kernel import compiled
from calibration.model.counters import MULTIPLIER, Combination

_SPREAD = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
_MULTIPLIER = np.uint64(MULTIPLIER)
_SLOTS_A_KEY = 4  # so that nearly every search ends at its first slot
_PART = (
    "first_element",
    "end_element",
    "first_key",
    "size",
    "first_slot",
    "bits",
    "ranks",
    "width",
)


class Tables:
    """A slot holds the number of a key, or the combination's `size` where it is free."""

    def __init__(
        self, combinations: Sequence[Combination], keys: np.ndarray, ranks: np.ndarray
    ) -> None:
        parts, elements, n_keys, n_slots, n_ranks = [], list[int](), 0, 0, 0
        for one in combinations:
            bits, first = (_SLOTS_A_KEY * one.size + 1).bit_length(), len(elements)
            elements += one.elements
            parts.append(
                (first, len(elements), n_keys, one.size, n_slots, bits, n_ranks, one.width)
            )
            n_keys, n_slots = n_keys + one.size, n_slots + 2**bits
            n_ranks += (one.size + 1) * one.width
        self.width = sum(one.width for one in combinations)
        table = np.array(parts, [(name, "u8") for name in _PART])
        slots = table["size"].astype(np.uint32).repeat(2 ** table["bits"].astype(int))
        self._plan = (
            table,
            np.array(elements, np.uint32),
            np.append(keys, np.uint64(0)),
            slots,
            ranks,
        )
        _fill(table, keys, slots)

    def look_up(self, elements: np.ndarray, found: np.ndarray) -> None:
        _look_up(*self._plan, elements.view(np.uint64), np.empty(found.shape[1], np.uint64), found)


@compiled
def _fill(parts: np.ndarray, keys: np.ndarray, slots: np.ndarray) -> None:
    for place in range(len(parts)):
        part = parts[place]
        shift, mask = uint64(64) - part.bits, (uint64(1) << part.bits) - uint64(1)
        for number in range(part.size):
            slot = (keys[part.first_key + number] * _SPREAD) >> shift
            while slots[part.first_slot + slot] != part.size:
                slot = (slot + uint64(1)) & mask
            slots[part.first_slot + slot] = number


@compiled
def _look_up(
    parts: np.ndarray,
    order: np.ndarray,
    keys: np.ndarray,
    slots: np.ndarray,
    ranks: np.ndarray,
    elements: np.ndarray,
    held: np.ndarray,
    found: np.ndarray,
) -> None:
    """`held` has each row's key, and then the place of its counters."""
    n_rows, counter = uint64(len(held)), 0
    for place in range(len(parts)):
        first_element, end_element = parts[place].first_element, parts[place].end_element
        first_key, size, first_slot = (
            parts[place].first_key,
            parts[place].size,
            parts[place].first_slot,
        )
        bits, first_rank, width = parts[place].bits, parts[place].ranks, parts[place].width
        for row in range(n_rows):
            held[row] = 0
        for element in range(first_element, end_element):
            values = elements[order[element]]
            for row in range(n_rows):
                held[row] = _MULTIPLIER * (held[row] + _MULTIPLIER * values[row])
        shift, mask = uint64(64) - bits, (uint64(1) << bits) - uint64(1)
        for row in range(n_rows):
            key = held[row]
            slot = (key * _SPREAD) >> shift
            number = uint64(slots[first_slot + slot])
            while (number != size) & (keys[first_key + number] != key):
                slot = (slot + uint64(1)) & mask
                number = uint64(slots[first_slot + slot])
            held[row] = first_rank + number * width
        for column in range(width):
            out = found[counter]
            for row in range(n_rows):
                out[row] = ranks[held[row] + column]
            counter += 1
