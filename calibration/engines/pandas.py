"""A `Frame` over a pandas DataFrame. It needs no JVM."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.engines import (
    BATCH_BYTES,
    BATCH_ROWS,
    Column,
    Columns,
    Drawn,
    Frame,
    Usability,
    joins_on_pandas,
    row_draws,
)
from calibration.engines.joins import Join, Matches, Windows
from calibration.engines.times_on_pandas import Moments
from calibration.features import Feature, as_arrow, column_names
from calibration.features.arrow_columns import Family, family, holds_rounded, spelt
from calibration.measures.labels import is_bad_weight
from calibration.measures.states import State, sum_of
from calibration.measures.units import unit_codes
from calibration.names import Spellings, has
from calibration.spelling import SEPARATOR, key_text, spell
from calibration.timing import MICROSECONDS_A_DAY, Horizon

_STRING_VIEW = pd.ArrowDtype(pa.string_view())


class PandasFrame(Frame):
    def __init__(self, table: pd.DataFrame) -> None:
        self.table, self.columns = table, column_names(table)
        self._spellings = Spellings(self.columns)
        self._read_times: dict[str, Moments] = {}

    def family(self, name: str) -> tuple[Family, object]:
        kind = as_arrow(self.raw(name).iloc[:1000]).type
        return family(kind), kind

    def raw(self, name: str) -> pd.Series:
        (index,) = self._spellings.indices([name], "needed")
        return self.table[self.table.columns[index]]

    def value(self, name: str) -> pa.Array:
        values = self.raw(name)
        if values.dtype.kind in "biu" or values.dtype == np.float64:
            return as_arrow(values)
        index, distinct = pd.factorize(_takeable(values))
        spellings = [None if pd.isna(value) else spell(value) for value in distinct.tolist()]
        return pa.array(spellings, pa.string()).take(pa.array(index, mask=index < 0))

    def number(self, name: str | None) -> np.ndarray:
        if name is None:
            return np.ones(len(self.table))
        return Feature(name, "number").read(self.raw(name)).astype(np.float64)

    def moments(self, name: str) -> Moments:
        """Read a column of times exactly, and only once."""
        if name not in self._read_times:
            self._read_times[name] = Moments.of(self.raw(name), name)
        return self._read_times[name]

    def time(self, name: str) -> np.ndarray:
        moments = self.moments(name)
        return np.where(moments.is_known, moments.wall(moments.zone) / MICROSECONDS_A_DAY, np.nan)

    def day(
        self, name: str, zone: tzinfo | None = None, after: Horizon | None = None
    ) -> np.ndarray:
        moments = self.moments(name)
        wall = moments.wall(zone or moments.zone, after)
        return np.where(moments.is_known, wall // MICROSECONDS_A_DAY, np.nan)

    def zone(self, name: str) -> tzinfo | None:
        return self.moments(name).zone

    def take_times_from(self, whole: Self) -> None:
        pass  # there is no scan to spare

    def key(self, names: Sequence[str]) -> np.ndarray:
        if not names:
            return np.full(len(self.table), "", dtype=object)
        joined = joins_on_pandas.joined_texts([texts(self.raw(name)) for name in names])
        return np.where(joined == SEPARATOR * (len(names) - 1), "", joined)

    def unit(self, names: Sequence[str]) -> pa.Array:
        keys = self.key(names)
        return pa.array(pd.util.hash_array(keys).view(np.int64), mask=keys == "")

    def fold(self, columns: Columns, state_of: Callable[[pa.Table], State]) -> State | None:
        table = _as_table(columns)
        size = min(BATCH_ROWS, len(table) * BATCH_BYTES // (table.nbytes + 1) + 1)
        return sum_of(state_of(table.slice(start, size)) for start in range(0, len(table), size))

    def count(self, columns: Columns, most: int, lowest: Column = None) -> pd.DataFrame:
        rows = pd.DataFrame({**columns, "low": 0 if lowest is None else lowest})
        counts = rows.groupby(list(columns), dropna=False)["low"].agg(rows="size", low="min")
        return counts.reset_index().head(most)

    def count_units(self, names: Sequence[str]) -> int:
        return len(np.unique(unit_codes(self.key(names))))

    def first_rows(self, names: Sequence[str], count: int) -> list[tuple[str, ...]]:
        return list(zip(*(texts(self.raw(name).iloc[:count]) for name in names), strict=True))

    def holds_rounded(self, name: str) -> bool:
        return holds_rounded(as_arrow(self.raw(name)))

    def has_accents(self, names: Sequence[str]) -> bool:
        return False  # `key` composes them anyway

    def refuse_words(self, names: Sequence[str]) -> None:
        for name in names:
            self.number(name)

    def random_rows(self, columns: Columns, share: float) -> pa.Table:
        is_drawn = np.random.default_rng(0).random(len(self.table)) < share
        return _as_table(_taken(columns, np.flatnonzero(is_drawn)))

    def stratum(
        self,
        label: str,
        weight: str | None,
        scores: Sequence[str],
        is_early: np.ndarray | None = None,
    ) -> np.ndarray:
        weights = self.number(weight)
        usability = np.full(len(weights), Usability.USED.value, dtype=object)
        for name in scores:
            usability[np.isnan(self.number(name))] = Usability.NULL_SCORE.value
        usability[weights == 0] = Usability.ZERO_WEIGHT.value
        usability[np.isnan(weights)] = Usability.NULL_WEIGHT.value
        usability[is_bad_weight(weights)] = Usability.BAD_WEIGHT.value
        if is_early is not None:
            usability[is_early] = Usability.TRAINING_PERIOD.value
        return usability + self.key([label])

    def draw(
        self,
        columns: Columns,
        stratum: np.ndarray,
        codes: Mapping[str, int],
        rates: Sequence[float] | None,
        seed: int,
    ) -> Drawn:
        code = pd.Series(stratum).map(codes).fillna(-1).to_numpy(np.int64)
        rows = np.flatnonzero(code >= 0)
        columns = _taken({"code": code, **columns}, rows)
        if rates is None:
            return Drawn(_as_table(columns), untouched=take_rows(self.table, rows))

        values = pd.DataFrame({name: column.array for name, column in columns.items()}, copy=False)
        hashes = pd.util.hash_pandas_object(values, index=False).to_numpy()
        salt = pd.util.hash_array(np.array([seed + 1]))
        hashes = pd.util.hash_array(hashes + salt).view(np.int64)
        equal_rows = pd.Series(hashes).groupby(hashes, sort=False)
        equal = equal_rows.transform("size").to_numpy()
        draws = row_draws(hashes, equal_rows.cumcount().to_numpy(), equal)
        drawn = np.flatnonzero(draws < np.array(rates)[code[rows]])
        table = _as_table(_taken(columns, drawn))
        return Drawn(table, draws[drawn], equal[drawn], take_rows(self.table, rows[drawn]))

    def thinned(self, share: float) -> Self:
        return self.where(np.random.default_rng(0).random(len(self.table)) < share)

    def where(self, condition: np.ndarray) -> Self:
        return type(self)(take_rows(self.table, np.flatnonzero(condition)))

    def mark(self, label: str, needed: Columns) -> Self:
        marked = self.key([label])
        for marker, condition in reversed(list(needed.items())):
            marked = np.where(condition, marked, marker)
        return self._with_columns({label: marked})

    def _with_columns(self, added: Mapping[str, np.ndarray]) -> Self:
        """Give the table with these columns, in place of any that it has of their names."""
        is_unchanged = [not has(added, name) for name in self.columns]
        frame = type(self)(with_columns(self.table.loc[:, is_unchanged], added))
        frame._read_times |= self._read_times
        return frame

    def count_matches(self, later: Self, join: Join) -> Matches:
        return joins_on_pandas.count_matches(self, later, join)

    def count_loose_keys(self, later: Self, join: Join) -> pd.DataFrame:
        return joins_on_pandas.count_loose_keys(self, later, join)

    def join_labels(self, later: Self, join: Join) -> Self:
        return self._with_columns(joins_on_pandas.join_labels(self, later, join))

    def join_events(self, events: Self, join: Join, windows: Windows) -> Self:
        return self._with_columns(joins_on_pandas.join_events(self, events, join, windows))


def texts(values: pd.Series) -> np.ndarray:
    """Spell each value as a key, with "" for a missing one."""
    array = as_arrow(values)
    if pa.types.is_integer(array.type):
        return np.asarray(array.cast(pa.large_string()).fill_null(""), dtype=object)
    if family(array.type) == "other" or isinstance(values.dtype, pd.PeriodDtype):
        index, distinct = pd.factorize(values)
        return np.array([*map(key_text, distinct.tolist()), ""], dtype=object)[index]
    return np.asarray(spelt(array, key_text).fill_null(""), dtype=object)


def take_rows(table: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """Give a table's rows at these rising indices. A `string_view` comes back as plain text."""
    table = table.copy(deep=False)
    if len(rows) == len(table):
        return table
    for index in np.flatnonzero([kind == _STRING_VIEW for kind in table.dtypes]):
        table.isetitem(index, _takeable(table.iloc[:, index]))
    return table.iloc[rows]


def _takeable(values: pd.Series) -> pd.Series:
    """Give a column from which rows can be taken. Arrow takes none from a `string_view`."""
    if values.dtype != _STRING_VIEW:
        return values
    return pd.Series(pd.arrays.ArrowExtensionArray(as_arrow(values)), values.index)


def with_columns(table: pd.DataFrame, added: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Give a table with more columns, without copying or changing the user's."""
    result = table.copy(deep=False)
    # Spark Connect leaves plan metrics there, and `to_parquet` cannot write them.
    unwritable = ("metrics", "observed_metrics")
    result.attrs = {key: value for key, value in table.attrs.items() if key not in unwritable}
    # pandas warns past 100 new columns, but to join them would copy the whole table.
    with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
        for name, values in added.items():
            result[name] = values
    return result


def _as_table(columns: Columns) -> pa.Table:
    arrays = {}
    for name, column in columns.items():
        if isinstance(column, np.ndarray):
            column = pd.Series(column, copy=False)
        arrays[name] = as_arrow(column)
    return pa.table(arrays)


def _taken(columns: Columns, rows: np.ndarray) -> dict[str, pd.Series]:
    """Give the columns' values at these rising indices."""
    taken = {}
    for name, column in columns.items():
        values = _takeable(pd.Series(column, copy=False))
        taken[name] = values if len(rows) == len(values) else values.iloc[rows]
    return taken
