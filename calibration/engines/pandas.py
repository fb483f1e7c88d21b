"""A `Frame` over a pandas DataFrame. It needs no JVM."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import reduce
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibration import names as spellings
from calibration.engines import NUMPY, Drawn, Expression, Expressions, Frame, Join, row_draws
from calibration.features import Feature, as_arrow, column_names
from calibration.features.columns import Family, family, holds_rounded, spelt
from calibration.measures import labels
from calibration.measures.units import unit_codes
from calibration.names import Spellings
from calibration.spelling import SEPARATOR, key_text


class PandasFrame(Frame):
    math = NUMPY

    def __init__(self, table: pd.DataFrame) -> None:
        self.table, self.columns = table, column_names(table)
        self._spellings = Spellings(self.columns)
        self._selected: dict[str, Expression] = {}
        self._places = np.arange(len(table))  # in the table, of the selected rows

    def family(self, name: str) -> tuple[Family, object]:
        kind = as_arrow(self.raw(name).iloc[:1000]).type
        return family(kind), kind

    def raw(self, name: str) -> pd.Series:
        (place,) = self._spellings.places([name], "needed")
        return self.table[self.table.columns[place]]

    def value(self, name: str) -> pd.Categorical:
        return _coded(self.raw(name))

    def lists(self, name: str) -> np.ndarray:
        return np.stack(self.raw(name).to_numpy())

    def number(self, name: str | None) -> np.ndarray:
        if name is None:
            return np.ones(len(self.table))
        return Feature(name, "number").read(self.raw(name)).astype(np.float64)

    def key(self, names: Sequence[str]) -> np.ndarray:
        if not names:
            return np.full(len(self.table), "", dtype=object)
        first, *others = (texts(self.raw(name)) for name in names)
        for other in others:
            first = first + SEPARATOR + other
        return np.where(first == SEPARATOR * len(others), "", first)

    def join_key(self, names: Sequence[str], join: Join) -> np.ndarray:
        parts = []
        for name, is_time in zip(names, join.as_times, strict=True):
            part = _as_times(self.key([name])) if is_time else self.key([name])
            parts.append(_loosened(part) if join.is_loose else part)
        whole = reduce(lambda first, other: first + SEPARATOR + other, parts)
        return np.where(np.all([part != "" for part in parts], axis=0), whole, "")

    def unit(self, names: Sequence[str]) -> np.ndarray:
        return unit_codes(self.key(names))

    def random(self) -> np.ndarray:
        return np.random.default_rng(0).random(len(self._places))

    def __getitem__(self, name: str) -> Expression:
        return self._selected[name]

    def select(self, columns: Expressions, *, keep: bool = False) -> Self:
        frame = copy(self)
        frame._selected = {**(self._selected if keep else {}), **columns}
        return frame

    def where(self, condition: Expression) -> Self:
        if np.all(condition):
            return self
        mask = np.broadcast_to(condition, len(self._places))
        selected = self._selected.items()
        frame = self.select({name: one[mask] if np.ndim(one) else one for name, one in selected})
        frame._places = self._places[mask]
        return frame

    def _as_table(self, columns: Expressions) -> pd.DataFrame:
        return pd.DataFrame(dict(columns), pd.RangeIndex(len(self._places)), copy=False)

    def stacked(self, other: Self) -> Self:
        both = pd.concat([self.collect(), other.collect()], ignore_index=True)
        return type(self)(both).select({name: both[name].to_numpy() for name in both})

    def looked_up(self, small: pd.DataFrame, keys: Sequence[str]) -> Self:
        found = self._as_table({key: self[key] for key in keys}).merge(small, "left", list(keys))
        others = found.drop(columns=list(keys)).fillna(0.0)
        return self.select({name: others[name].to_numpy() for name in others}, keep=True)

    def totals(self, keys: Sequence[str], sums: Expressions, ranged: Expression = None) -> Self:
        varying = {key: self[key] for key in keys if np.ndim(self[key])}
        codes = {key: getattr(values, "codes", values) for key, values in varying.items()}
        ends = {} if ranged is None else {"low": ranged, "high": ranged}
        how = dict.fromkeys(["rows", *sums], "sum") | dict(zip(ends, ("min", "max"), strict=False))
        table = self._as_table({"": 0, **codes, "rows": 1, **sums, **ends})
        # A copy is in one piece, and pandas warns when a column is added to over 100 pieces.
        found = table.groupby([*codes] or [""]).agg(how).copy().reset_index()
        columns = {name: found[name].to_numpy() for name in [*codes, *how]}
        for key, values in varying.items():
            if isinstance(values, pd.Categorical):
                columns[key] = pd.Categorical.from_codes(columns[key], dtype=values.dtype)
        return type(self)(found).select({key: self[key] for key in keys} | columns)

    def sum_within(self, unit: np.ndarray, term: Expression) -> np.ndarray:
        return np.bincount(unit, np.broadcast_to(term, len(unit)))[unit]

    def collect(
        self,
        of_each: Callable[[Self], Self] | None = None,
        counts: Mapping[str, int] | None = None,
        most: int | None = None,
    ) -> pd.DataFrame:
        found, counts = [], counts or {}
        for numbers in product(*map(range, counts.values())):
            frame = self.select(dict(zip(counts, numbers, strict=True)), keep=True)
            with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
                frame = of_each(frame) if of_each else frame
            plain = {
                name: _plain(values, len(frame._places)) for name, values in frame._selected.items()
            }
            found.append(frame._as_table(plain))
        return pd.concat([table for table in found if len(table)] or found[:1], ignore_index=True)

    def draw(self, rate: Expression = None, seed: int = 0) -> Drawn:
        """pandas hashes otherwise than Spark, so the two draw different samples."""
        if rate is None:
            arrays = {name: as_arrow(_series(values)) for name, values in self._selected.items()}
            return Drawn(pa.table(arrays), None, self.table.iloc[self._places])
        values = self._as_table({name: _series(one).array for name, one in self._selected.items()})
        hashes = pd.util.hash_pandas_object(values, index=False).to_numpy()
        hashes = pd.util.hash_array(hashes + pd.util.hash_array(np.array([seed + 1]))).view(
            np.int64
        )
        equal = pd.Series(hashes).groupby(hashes, sort=False)
        n_equal = equal.transform("size").to_numpy()
        draws = row_draws(hashes, equal.cumcount().to_numpy(), n_equal)
        is_drawn = draws < rate
        return self.where(is_drawn).draw()._replace(draws=draws[is_drawn], equal=n_equal[is_drawn])

    def join_labels(self, later: Self, join: Join) -> Self:
        keys = pd.Index(later.join_key(join.label_keys, join), dtype=object)
        is_taken = ~keys.duplicated() & (keys != "")
        later = type(self)(later.table[is_taken])
        # -1, the last, where there is none.
        place = keys[is_taken].get_indexer(self.join_key(join.row_keys, join))
        label, *others = join.carried
        joined = {label: np.append(later.key([label]), [join.fill])[place]}
        for name in others:
            joined[name] = np.append(later.number(name), 1.0)[place]
        is_unchanged = [not spellings.has(join.carried, name) for name in self.columns]
        return type(self)(with_columns(self.table.loc[:, is_unchanged], joined))

    def has_accents(self, names: Sequence[str]) -> bool:
        return False  # `key` composes them anyway

    def first_rows(self, names: Sequence[str], count: int) -> list[tuple[str, ...]]:
        return list(zip(*(texts(self.raw(name).iloc[:count]) for name in names), strict=True))

    def ids_repeat(self, ids: Sequence[str], n_rows: int) -> bool:
        return len(np.unique(self.unit(ids))) < len(self.table)

    def holds_rounded(self, name: str) -> bool:
        return holds_rounded(as_arrow(self.raw(name)))

    def refuse_words(self, names: Sequence[str]) -> None:
        for name in names:
            self.number(name)


def texts(values: pd.Series) -> np.ndarray:
    """Each value in its one spelling, and "" for a missing one."""
    array = as_arrow(values)
    if pa.types.is_integer(array.type):
        return np.asarray(array.cast(pa.large_string()).fill_null(""), dtype=object)
    if family(array.type) == "other" or isinstance(values.dtype, pd.PeriodDtype):
        code, distinct = pd.factorize(values)
        return np.array([*map(key_text, distinct.tolist()), ""], dtype=object)[code]
    return np.asarray(spelt(array, key_text).fill_null(""), dtype=object)


def _as_times(keys: np.ndarray) -> np.ndarray:
    """Spell those keys alike that name the same moment. One with no zone is in UTC."""
    code, distinct = pd.factorize(keys)
    times = pd.to_datetime(distinct, utc=True, format="ISO8601", errors="coerce")
    return np.where(times.isna(), distinct, np.array([*map(str, times)], dtype=object))[code]


def _loosened(keys: np.ndarray) -> np.ndarray:
    loose = pc.utf8_lower(pa.array(keys, pa.large_string()))
    for pattern in labels.LOOSENINGS:
        loose = pc.replace_substring_regex(loose, pattern, r"\1")
    return np.asarray(loose, dtype=object)


def with_columns(table: pd.DataFrame, added: Mapping[str, np.ndarray]) -> pd.DataFrame:
    result = table.copy(deep=False)
    # Spark Connect leaves plan metrics there, and `to_parquet` cannot write them.
    result.attrs = {
        k: v for k, v in table.attrs.items() if k not in ("metrics", "observed_metrics")
    }
    # pandas warns past 100 new columns, but to join them would copy the whole table.
    with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
        for name, values in added.items():
            result[name] = values
    return result


def _coded(values: pd.Series) -> pd.Categorical:
    if isinstance(values.dtype, pd.ArrowDtype | pd.Float32Dtype | pd.Float64Dtype):
        values = values.mask((values != values).fillna(False))  # these keep NaN apart from null
    code, distinct = pd.factorize(values)
    known = pd.Index(distinct.tolist(), dtype=object, tupleize_cols=False)
    return pd.Categorical.from_codes(code, dtype=pd.CategoricalDtype(known))


def _series(values: Expression) -> pd.Series:
    return values if isinstance(values, pd.Series) else pd.Series(values)


def _plain(values: Expression, n_rows: int) -> Expression:
    """A user's values as they were given, with None for a missing one."""
    if values is None:
        return pd.Series([None] * n_rows, dtype=object)
    if not isinstance(values, pd.Categorical):
        return values
    return pd.Series(np.array([*values.categories, None], dtype=object)[values.codes], dtype=object)
