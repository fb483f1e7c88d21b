"""A `Frame` over a Spark DataFrame, classic or Connect."""

from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.engines import (
    Columns,
    Drawn,
    Frame,
    Usability,
    joins_on_spark,
    refuse_changing,
    row_draws,
    spark_fold,
)
from calibration.engines.joins import Join, Matches, Windows
from calibration.engines.times_on_spark import SparkMoments
from calibration.features.arrow_columns import Family
from calibration.measures.labels import is_bad_weight
from calibration.measures.states import State
from calibration.spark import columns as read
from calibration.spark.columns import id_text, is_ascii, key_text, named
from calibration.spark.compat import to_arrow
from calibration.spark.hashing import hashable, random_draw
from calibration.timing import MICROSECONDS_A_DAY, Horizon

_DRAW = "__leafcal_draw"


class SparkFrame(Frame):
    table: DataFrame

    def __init__(self, table: DataFrame) -> None:
        self.table = table
        self._read_times: dict[str, SparkMoments] = {}

    def _derived(self, table: DataFrame) -> Self:
        """Wrap some of these rows, whose times are then read as they are here."""
        frame = type(self)(table)
        frame.take_times_from(self)
        return frame

    @cached_property
    def columns(self) -> list[str]:  # type: ignore[override]
        return list(self.table.columns)

    def family(self, name: str) -> tuple[Family, object]:
        kind = self.table.schema[name].dataType
        return read.family(kind), kind.simpleString()

    def raw(self, name: str) -> Column:
        return named(name).cast("double") if self.family(name)[0] == "empty" else named(name)

    def value(self, name: str) -> Column:
        family, _ = self.family(name)
        if family == "other" and self.table.schema[name].dataType != T.BinaryType():
            return named(name).cast("string")
        return self.raw(name)

    def number(self, name: str | None) -> Column:
        return read.number(self.table, name)

    def moments(self, name: str) -> SparkMoments:
        """Read a column of times exactly. How to is found out once."""
        if name not in self._read_times:
            self._read_times[name] = SparkMoments.of(self.table, name)
        return self._read_times[name]

    def time(self, name: str) -> Column:
        return self.moments(name).wall() / MICROSECONDS_A_DAY

    def day(self, name: str, zone: tzinfo | None = None, after: Horizon | None = None) -> Column:
        return F.floor(self.moments(name).wall(after) / MICROSECONDS_A_DAY).cast("double")

    def zone(self, name: str) -> None:
        return None

    def take_times_from(self, whole: Self) -> None:
        self._read_times |= whole._read_times

    def key(self, names: Sequence[str]) -> Column:
        return id_text(self.table, names)

    def unit(self, names: Sequence[str]) -> Column:
        kinds = [self.table.schema[name].dataType for name in names]
        if len(kinds) == 1 and isinstance(kinds[0], T.IntegralType):  # which needs no spelling
            return F.when(named(names[0]).isNotNull(), F.xxhash64(hashable(self.table, names[0])))
        if kinds == [T.BinaryType()]:  # whose bytes need not be text
            return F.when(F.length(named(names[0])) > 0, F.xxhash64(named(names[0])))
        key_hash = F.xxhash64(self.key(names))
        return F.nullif(key_hash, F.xxhash64(F.lit("")))

    def select(self, columns: Columns) -> DataFrame:
        """Give a table of these columns, under their names."""
        return self.table.select([column.alias(name) for name, column in columns.items()])

    def fold(self, columns: Columns, state_of: Callable[[pa.Table], State]) -> State | None:
        return spark_fold.fold(self.table, columns, state_of)

    def count(self, columns: Columns, most: int, lowest: Column | None = None) -> pd.DataFrame:
        rows = self.select({**columns, "low": F.lit(0) if lowest is None else lowest})
        counts = rows.groupBy(*columns).agg(F.count("*").alias("rows"), F.min("low").alias("low"))
        return to_arrow(counts.limit(most)).to_pandas()

    def count_units(self, names: Sequence[str]) -> int:
        units = self.select({"unit": self.unit(names)}).groupBy("unit").count()
        total = units.agg(F.sum(F.when(F.isnull("unit"), F.col("count")).otherwise(1)))
        return total.collect()[0][0] or 0

    def first_rows(self, names: Sequence[str], count: int) -> list[tuple[str, ...]]:
        texts = []
        for name in names:
            if self.table.schema[name].dataType == T.BinaryType():  # whose bytes need not be text
                texts.append(F.coalesce(F.hex(named(name)), F.lit("")))
            else:
                texts.append(key_text(self.table, name))
        numbered = [text.alias(f"c{index}") for index, text in enumerate(texts)]
        return [tuple(row) for row in self.table.select(numbered).take(count)]

    def holds_rounded(self, name: str) -> bool:
        largest_exact = {"float": 2.0**24, "double": 2.0**53}.get(str(self.family(name)[1]))
        if largest_exact is None:
            return False
        size = F.abs(named(name))
        return not self.table.where((size > largest_exact) & (size < float("inf"))).isEmpty()

    def has_accents(self, names: Sequence[str]) -> bool:
        texts = [named(name) for name in names if self.family(name)[0] == "text"]
        return bool(texts) and not self.table.where(~is_ascii(F.concat_ws("", *texts))).isEmpty()

    def refuse_words(self, names: Sequence[str]) -> None:
        read.refuse_words(self.table, names)

    def random_rows(self, columns: Columns, share: float) -> pa.Table:
        rows = self.select({**columns, _DRAW: random_draw(self.table.sparkSession)})
        return to_arrow(rows.where(F.col(_DRAW) < share).drop(_DRAW))

    def stratum(
        self, label: str, weight: str | None, scores: Sequence[str], is_early: Column | None = None
    ) -> Column:
        weights = self.number(weight)
        usability = F.when(
            F.lit(False) if is_early is None else is_early, Usability.TRAINING_PERIOD.value
        )
        usability = usability.when(is_bad_weight(weights), Usability.BAD_WEIGHT.value)
        usability = usability.when(weights.isNull(), Usability.NULL_WEIGHT.value)
        usability = usability.when(weights == 0, Usability.ZERO_WEIGHT.value)
        for name in scores:
            usability = usability.when(self.number(name).isNull(), Usability.NULL_SCORE.value)
        return F.concat(usability.otherwise(Usability.USED.value), self.key([label]))

    def draw(
        self,
        columns: Columns,
        stratum: Column,
        codes: Mapping[str, int],
        rates: Sequence[float] | None,
        seed: int,
    ) -> Drawn:
        """Draw by a hash of each row, as `DataFrame.sample` would depend on the partitioning.

        Equal rows are counted by their hash, so only the rows that are taken are shuffled whole.
        """
        by_stratum = F.create_map([F.lit(part) for pair in codes.items() for part in pair])
        code = F.try_element_at(by_stratum, stratum)
        rows = self.select({"code": code, **columns}).where(F.col("code").isNotNull())
        if rates is None:
            return Drawn(to_arrow(rows))
        if (
            len(rates) > 3
        ):  # The type enters the hash, and several classes have always had this one.
            rows = rows.withColumn("code", F.col("code").cast("long"))

        # The hash skips nulls, so it is told where they are.
        values = [hashable(rows, name) for name in rows.columns]
        content = F.xxhash64(F.lit(str(seed)), *values, *map(F.isnull, rows.columns))
        rows = rows.withColumn("hash", content)
        rate = F.get(F.array(*map(F.lit, rates)), F.col("code").cast("int"))
        groups = rows.groupBy("hash", rate.alias("rate")).agg(F.count("*").alias("equal"))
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
        return Drawn(table, row_draws(table["hash"].to_numpy(), occurrence, equal), equal)

    def thinned(self, share: float) -> Self:
        return self.where(F.rand(0) < share)

    def where(self, condition: Column) -> Self:
        return self._derived(self.table.where(condition))

    def mark(self, label: str, needed: Columns) -> Self:
        is_text = self.family(label)[0] == "text"
        marked = named(label) if is_text else key_text(self.table, label)
        for marker, condition in reversed(list(needed.items())):
            marked = F.when(condition, marked).otherwise(marker)
        unchanged = [named(name) for name in self.columns if name != label]
        return self._derived(self.table.select(*unchanged, marked.alias(label)))

    def count_matches(self, later: Self, join: Join) -> Matches:
        return joins_on_spark.count_matches(self, later, join)

    def count_loose_keys(self, later: Self, join: Join) -> pd.DataFrame:
        return joins_on_spark.count_loose_keys(self, later, join)

    def join_labels(self, later: Self, join: Join) -> Self:
        return self._derived(joins_on_spark.join_labels(self, later, join))

    def join_events(self, events: Self, join: Join, windows: Windows) -> Self:
        return self._derived(joins_on_spark.join_events(self, events, join, windows))
