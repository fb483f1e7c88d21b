"""A `Frame` over a pandas DataFrame. It needs no JVM."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from functools import reduce
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibration.engines import (
    BATCH_BYTES,
    BATCH_ROWS,
    LOOSENINGS,
    Column,
    Columns,
    Drawn,
    Frame,
    Join,
    Matches,
    Usability,
    Windows,
    row_draws,
)
from calibration.engines.times_on_pandas import Moments, in_utc
from calibration.features import Feature, as_arrow, column_names
from calibration.features.arrow_columns import Family, family, holds_rounded, spelt
from calibration.measures.labels import UNLABELLED, is_bad_weight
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
        joined = _joined([texts(self.raw(name)) for name in names])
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

    def _join_key(self, names: Sequence[str], join: Join) -> np.ndarray:
        """Spell one side's keys as the join compares them. A row that lacks any gets ""."""
        parts: list[np.ndarray] = []
        for name, is_time in zip(names, join.as_times, strict=True):
            part = self.key([name])
            if join.time_key and join.time_key.place == len(parts):
                moments = self.moments(name)
                part = texts(pd.Series(moments.instants(join.time_key.zone)))
                part[~moments.is_known] = ""
            elif is_time:
                part = _as_times(part)
            if join.is_loose:
                part = _loosened(part)
            parts.append(part)
        has_all = np.all([part != "" for part in parts], axis=0)
        return np.where(has_all, _joined(parts), "")

    def count_matches(self, later: Self, join: Join) -> Matches:
        holders = pd.Series(self._join_key(join.row_keys, join)).value_counts(sort=False)
        label_keys = later._join_key(join.label_keys, join)
        has_key = label_keys != ""
        lines = later.key(join.carried) if join.carried else np.arange(len(has_key))
        labels = pd.Series(lines[has_key])
        n_labels = labels.groupby(label_keys[has_key], sort=False).nunique()
        is_held = n_labels.index.isin(holders.index)
        conflicts = n_labels.index[is_held & (n_labels > 1) & bool(join.carried)]
        return Matches(
            matched=int(is_held.sum()),
            unmatched=int(n_labels[~is_held].sum() + (~has_key).sum()),
            unlabelled=int(holders[~holders.index.isin(n_labels.index)].sum()),
            conflicts=len(conflicts),
            conflicting_key=min(conflicts, default=None),
        )

    def count_loose_keys(self, later: Self, join: Join) -> pd.DataFrame:
        def distinct_keys(frame: Self, names: Sequence[str]) -> pd.DataFrame:
            form = frame._join_key(names, join._replace(is_loose=True))
            keys = pd.DataFrame({"key": frame._join_key(names, join), "form": form}, dtype=object)
            return keys[keys["key"] != ""].drop_duplicates()

        held = distinct_keys(self, join.row_keys).assign(held=1)
        listed = distinct_keys(later, join.label_keys).assign(listed=1)
        keys = held.merge(listed, "outer").fillna({"held": 0, "listed": 0})
        keys["both"] = keys["held"] * keys["listed"]
        by_form = keys.groupby("form")[["held", "listed", "both"]].sum()
        return by_form.value_counts().reset_index(name="forms")

    def join_labels(self, later: Self, join: Join) -> Self:
        keys = pd.Index(later._join_key(join.label_keys, join), dtype=object)
        is_first = ~keys.duplicated() & (keys != "")
        # A row that finds no label gets the index -1, which is that of the appended value.
        index = keys[is_first].get_indexer(self._join_key(join.row_keys, join))
        label, *weights = join.carried
        joined = {label: np.append(later.key([label])[is_first], [join.fill])[index]}
        for name in weights:
            joined[name] = np.append(later.number(name)[is_first], 1.0)[index]
        return self._with_columns(joined)

    def join_events(self, events: Self, join: Join, windows: Windows) -> Self:
        row_keys = self._join_key(join.row_keys, join)
        keys, _ = pd.factorize(np.append(row_keys, events._join_key(join.label_keys, join)))
        of_rows, of_events = self.moments(windows.time), events.moments(windows.event_time)
        # Where neither side has a zone there is none here, and the wall clock is taken for UTC.
        zone = windows.zone
        ends = in_utc(of_rows.wall(zone, windows.horizon), zone)
        starts = pd.DataFrame({"key": keys[: len(row_keys)], "at": of_rows.instants(zone)})
        log = pd.DataFrame({"key": keys[len(row_keys) :], "at": of_events.instants(zone)})
        classes, names = pd.factorize(events.key(join.carried), sort=True)
        log = log.assign(code=classes).sort_values(["at", "code"], ignore_index=True)

        starts = starts.sort_values("at")
        following = pd.merge_asof(
            starts,
            log.reset_index(names="line"),
            on="at",
            by="key",
            direction="forward",
            allow_exact_matches=False,
        )
        # A row with no later event gets the line -1, which is that of the appended values.
        line = np.empty(len(starts), np.int64)
        line[starts.index] = following["line"].fillna(-1)
        is_within = np.append(log["at"], np.iinfo(np.int64).max)[line] <= ends
        found = windows.event or np.append(names[log["code"]], "")[line]
        label = np.where(is_within, found, np.array(join.fill, dtype=object))
        return self._with_columns({windows.label: np.where(row_keys == "", UNLABELLED, label)})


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


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return reduce(lambda first, second: first + SEPARATOR + second, parts)


def _as_times(keys: np.ndarray) -> np.ndarray:
    """Spell those keys alike that name the same moment. One with no zone is in UTC."""
    index, distinct = pd.factorize(keys)
    times = pd.to_datetime(distinct, utc=True, format="ISO8601", errors="coerce")
    return np.where(times.isna(), distinct, np.array([*map(str, times)], dtype=object))[index]


def _loosened(keys: np.ndarray) -> np.ndarray:
    loose = pc.utf8_lower(pa.array(keys, pa.large_string()))
    for pattern in LOOSENINGS:
        loose = pc.replace_substring_regex(loose, pattern, r"\1")
    return np.asarray(loose, dtype=object)
