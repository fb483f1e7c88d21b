"""States that add up: all that leafcal learns from a whole table is a sum over its batches.

A function gives the state of one Arrow batch, and `+` joins two states in any order. An engine's
`fold` adds them up, and the figures come from the sum. Each state has a limit to its size.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.features.arrow_columns import as_arrow, distinct_values


class Additive(Protocol):
    """Anything that can be a state."""

    def __add__(self, other: Self, /) -> Self: ...


State = TypeVar("State", bound=Additive)
Name = TypeVar("Name")


def sum_of(states: Iterable[State]) -> State | None:
    """Add up states one at a time, or give None if there are none."""
    total = None
    for state in states:
        total = state if total is None else total + state
    return total


class States(dict[Name, State]):
    """Several states by name, which add up name by name. A batch may lack some of the names."""

    def __add__(self, other: Self) -> Self:
        summed = type(self)({**self, **other})
        for name in self.keys() & other.keys():
            summed[name] = self[name] + other[name]
        return summed


@dataclass(frozen=True)
class Totals:
    """A group-by that adds up: the `rows` and some sums for each combination of the `keys`.

    Grouping is the costly part, so `lines` are only stacked until they are three times as many as
    the `n_groups` that they last made. They are always grouped before they travel.

    >>> first = Totals.of({"plan": ["a", "b", "a"]}, {"fee": [1, 2, 3]})
    >>> (first + Totals.of({"plan": ["b"]}, {"fee": [5]})).merged().to_pydict()
    {'plan': ['a', 'b'], 'rows': [2, 2], 'fee': [4, 7]}
    """

    keys: tuple[str, ...]
    lines: pa.Table
    n_groups: int = 0

    @classmethod
    def of(
        cls,
        keys: Mapping[str, np.ndarray | pa.Array],
        sums: Mapping[str, np.ndarray] | None = None,
        ranged: np.ndarray | None = None,
    ) -> Self:
        """Total some rows. With `ranged`, each group also has its `low` and `high` value."""
        n_rows = len(next(iter(keys.values())))
        columns = {**keys, "rows": np.ones(n_rows, np.int64), **(sums or {})}
        if ranged is not None:
            columns |= {"low": ranged, "high": ranged}
        return cls(tuple(keys), pa.table(columns))

    def __add__(self, other: Self) -> Self:
        lines = pa.concat_tables([self.lines, other.lines])
        both = type(self)(self.keys, lines, max(self.n_groups, other.n_groups))
        return both._grouped() if len(lines) > 3 * both.n_groups else both

    def __getstate__(self) -> dict[str, object]:
        return vars(self._grouped())

    def merged(self) -> pa.Table:
        """Give one line for each group."""
        return self._grouped().lines

    def _grouped(self) -> Self:
        if len(self.lines) == self.n_groups:
            return self
        names = [name for name in self.lines.column_names if name not in self.keys]
        ways = [(name, {"low": "min", "high": "max"}.get(name, "sum")) for name in names]
        lines = self.lines.group_by(list(self.keys), use_threads=False).aggregate(ways)
        lines = lines.combine_chunks()  # else each chunk would pickle the buffer that all share
        return type(self)(self.keys, lines.rename_columns([*self.keys, *names]), len(lines))


def factorize(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, list[object]]:
    """Give each row's index among a column's distinct values, and those. NaN becomes None."""
    encoded = as_arrow(column).dictionary_encode(null_encoding="encode")
    values = [None if pd.isna(value) else value for value in distinct_values(encoded.dictionary)]
    return np.asarray(encoded.indices), values
