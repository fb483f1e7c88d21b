"""A `Frame` over a Spark DataFrame, classic or Connect."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce
from math import prod
from operator import and_
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from calibration import names as spellings
from calibration.engines import (
    Arithmetic,
    Drawn,
    Expression,
    Expressions,
    Frame,
    Join,
    refuse_changing,
    row_draws,
)
from calibration.features.columns import Family
from calibration.measures import labels
from calibration.spark import columns as read
from calibration.spark.columns import id_text, is_ascii, key_text, named, with_composed_accents
from calibration.spark.compat import from_arrow, place_in, to_arrow
from calibration.spark.settings import overriding
from calibration.spelling import SEPARATOR

_KEY = "__leafcal_key"
_SAMPLED_ROWS = 200_000
# Spark's quick hash table holds 2**16 groups, which is room for the cells of one column.
_MORE_GROUPS = {"spark.sql.codegen.aggregate.fastHashMap.capacityBit": "18"}


def _where(test: Expression, yes: Expression, no: Expression) -> Expression:
    return (yes if test else no) if isinstance(test, bool) else F.when(test, yes).otherwise(no)


def _count_below(bounds: Sequence[float], value: Column, first: int = 0) -> Column:
    """A binary search. A value on a bound belongs below it."""
    if not len(bounds):
        return F.lit(first)
    middle = len(bounds) // 2
    below = _count_below(bounds[:middle], value, first)
    above = _count_below(bounds[middle + 1 :], value, first + middle + 1)
    return F.when(value <= float(bounds[middle]), below).otherwise(above)


class SparkFrame(Frame):
    math = Arithmetic(
        sqrt=F.sqrt,
        log=F.log,
        floor=F.floor,
        least=lambda one, other: F.least(one, F.lit(other)),
        where=_where,
        is_missing=F.isnull,
        is_in=lambda values, known: values.isin(known),
        count_below=_count_below,
        listed=lambda columns: F.array(*map(F.lit, columns)),
        place_of_largest=lambda lists: place_in(lists, F.array_max(lists)),
        entry=lambda lists, place: F.get(lists, F.lit(place).cast("int")),
    )
    table: DataFrame

    def __init__(self, table: DataFrame) -> None:
        self.table = table

    @cached_property
    def columns(self) -> list[str]:  # type: ignore[override]
        return list(self.table.columns)

    def family(self, name: str) -> tuple[Family, object]:
        kind = self.table.schema[name].dataType
        return read.family(kind), kind.simpleString()

    def raw(self, name: str) -> Column:
        return named(name).cast("double") if self.family(name)[0] == "empty" else named(name)

    def value(self, name: str) -> Column:
        return named(name)

    lists = __getitem__ = value

    def number(self, name: str | None) -> Column:
        return read.number(self.table, name)

    def key(self, names: Sequence[str]) -> Column:
        return id_text(self.table, names)

    def join_key(self, names: Sequence[str], join: Join) -> Column:
        """A time with no zone is on the session's clock, as in Spark's own comparisons."""
        parts, present = [], []
        for name, is_time in zip(names, join.as_times, strict=True):
            part = key_text(self.table, name)
            present.append(part != "")
            if is_time:
                moment = named(name)
                if self.family(name)[0] == "text":
                    moment = F.try_to_timestamp(moment)
                moment = moment.cast("timestamp")
                with_zone = F.concat(moment.cast("string"), F.date_format(moment, "xxx"))
                part = F.coalesce(with_zone, part)
            if join.is_loose:
                part = F.lower(part)
                for pattern in labels.LOOSENINGS:
                    part = F.regexp_replace(part, pattern, "$1")
            parts.append(part)
        whole = F.when(reduce(and_, present), F.concat_ws(SEPARATOR, *parts)).otherwise("")
        return with_composed_accents(whole) if join.has_accents else whole

    def unit(self, names: Sequence[str]) -> Column:
        alone = F.concat(
            F.lit(SEPARATOR * len(names)), F.monotonically_increasing_id().cast("string")
        )
        return F.xxhash64(F.when((key := self.key(names)) != "", key).otherwise(alone))

    def random(self) -> Column:
        return F.rand(0)

    def select(self, columns: Expressions, *, keep: bool = False) -> Self:
        added = {name: F.lit(expression) for name, expression in columns.items()}
        if keep:
            return type(self)(self.table.withColumns(added))
        return type(self)(self.table.select(*(added[name].alias(name) for name in added)))

    def where(self, condition: Expression) -> Self:
        return type(self)(self.table.where(condition))

    def stacked(self, other: Self) -> Self:
        return type(self)(self.table.unionByName(other.table))

    def looked_up(self, small: pd.DataFrame, keys: Sequence[str]) -> Self:
        others = [name for name in small if name not in keys]
        sent = from_arrow(
            self.table.sparkSession, pa.Table.from_pandas(small, preserve_index=False)
        )
        joined = self.table.drop(*others).join(F.broadcast(sent), list(keys), "left")
        return type(self)(joined.fillna(0.0, others))

    def totals(self, keys: Sequence[str], sums: Expressions, ranged: Expression = None) -> Self:
        figures = [F.count("*").alias("rows"), *(F.sum(sums[name]).alias(name) for name in sums)]
        if ranged is not None:
            figures += [F.min(ranged).alias("low"), F.max(ranged).alias("high")]
        return type(self)(self.table.groupBy(*keys).agg(*figures))

    def sum_within(self, unit: Column, term: Expression) -> Column:
        return F.sum(F.lit(term)).over(Window.partitionBy(unit))

    def collect(
        self,
        of_each: Callable[[Self], Self] | None = None,
        counts: Mapping[str, int] | None = None,
        most: int | None = None,
    ) -> pd.DataFrame:
        frame = self
        for name, count in (counts or {}).items():
            # Exploding constants is quicker than making an array of each row's values.
            numbers = F.explode(F.array(*map(F.lit, range(count)))) if count > 1 else F.lit(0)
            frame = type(self)(frame.table.withColumn(name, numbers))
        table = (of_each(frame) if of_each else frame).table
        is_wider = prod((counts or {}).values()) > 1
        with overriding(table.sparkSession, _MORE_GROUPS if is_wider else {}):
            found = to_arrow(table.limit(most) if most else table)
        return found.to_pandas(integer_object_nulls=True)

    def draw(self, rate: Expression = None, seed: int = 0) -> Drawn:
        """`DataFrame.sample` would depend on the partitioning.

        Equal rows are counted by their hash, so only the rows that are taken are shuffled whole.
        """
        if rate is None:
            return Drawn(to_arrow(self.table))
        # The hash skips nulls, so it is told where they are.
        content = F.xxhash64(F.lit(str(seed)), *self.columns, *map(F.isnull, self.columns))
        rows = self.table.withColumn("hash", content)
        groups = rows.groupBy("hash", F.lit(rate).alias("rate")).agg(F.count("*").alias("equal"))
        due = F.ceil(F.col("rate") * F.col("equal") - (F.col("hash") / 2.0**64 + 0.5))
        groups = groups.select("hash", "equal", F.least(due, F.col("equal")).alias("taken"))
        is_taken = F.col("taken") > 0
        n_chosen = F.count("*").over(Window.partitionBy(is_taken))
        chosen = groups.where(is_taken).withColumn("chosen", n_chosen)
        table = to_arrow(rows.join(F.broadcast(chosen), "hash").dropDuplicates(["hash"]))
        if not len(table) or len(table) < table["chosen"][0].as_py():
            raise refuse_changing("its sample")
        taken = table["taken"].to_numpy()
        table = table.take(np.repeat(np.arange(len(table)), taken))
        occurrence = np.arange(len(table)) - np.repeat(np.cumsum(taken) - taken, taken)
        equal = table["equal"].to_numpy()
        return Drawn(table, row_draws(table["hash"].to_numpy(), occurrence, equal), equal=equal)

    def join_labels(self, later: Self, join: Join) -> Self:
        label, *others = join.carried
        keyed = later.table.select(
            later.join_key(join.label_keys, join).alias(_KEY),
            key_text(later.table, label).alias(label),
            *(later.number(name).alias(name) for name in others),
        )
        keyed = keyed.where(F.col(_KEY) != "").dropDuplicates([_KEY])
        unchanged = [named(name) for name in self.columns if not spellings.has(join.carried, name)]
        row_key = self.join_key(join.row_keys, join).alias(_KEY)
        joined = self.table.select(*unchanged, row_key).join(keyed, _KEY, "left")
        found = named(label).isNotNull()
        carried = (F.when(found, named(name)).otherwise(1.0).alias(name) for name in others)
        filled = F.coalesce(named(label), F.lit(join.fill)).alias(label)
        return type(self)(joined.select(*unchanged, filled, *carried))

    def has_accents(self, names: Sequence[str]) -> bool:
        texts = [named(name) for name in names if self.family(name)[0] == "text"]
        return bool(texts) and not self.table.where(~is_ascii(F.concat_ws("", *texts))).isEmpty()

    def first_rows(self, names: Sequence[str], count: int) -> list[tuple[str, ...]]:
        rows = self.table.select(*(key_text(self.table, name) for name in names)).take(count)
        return [tuple(row) for row in rows]

    def ids_repeat(self, ids: Sequence[str], n_rows: int) -> bool:
        """Look in a sample, so that unique ids cost one scan of their column and no large shuffle.

        A share of the ids finds repeats that are spread over many. A share of the rows finds the
        few ids that stand very often. `n_rows` may be a small part of the table, such as the rows
        that have a label, so the sample stays on the executors.
        """
        rate = max(_SAMPLED_ROWS / n_rows, (2000 / n_rows) ** 0.5)
        hashes = self.table.select(*map(named, ids)).toDF(*map(str, range(len(ids)))).dropna("all")
        hashes = hashes.select(F.xxhash64(*hashes.columns).alias("hash"))
        id_is_drawn = F.col("hash") / 2.0**64 + 0.5 < rate
        sampled = hashes.where(id_is_drawn | (F.rand(0) < rate))
        return not sampled.groupBy("hash").count().where(F.col("count") > 1).isEmpty()

    def holds_rounded(self, name: str) -> bool:
        largest_exact = {"float": 2.0**24, "double": 2.0**53}.get(str(self.family(name)[1]))
        if largest_exact is None:
            return False
        size = F.abs(named(name))
        return not self.table.where((size > largest_exact) & (size < float("inf"))).isEmpty()

    def refuse_words(self, names: Sequence[str]) -> None:
        read.refuse_words(self.table, names)
