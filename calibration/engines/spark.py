"""A `Frame` over a Spark DataFrame, classic or Connect."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce
from operator import and_
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.engines import (
    LOOSENINGS,
    Columns,
    Drawn,
    Frame,
    Join,
    Matches,
    Usability,
    refuse_changing,
    row_draws,
    spark_fold,
)
from calibration.features.arrow_columns import Family
from calibration.measures.labels import is_bad_weight
from calibration.measures.states import State
from calibration.names import has
from calibration.spark import columns as read
from calibration.spark.columns import id_text, is_ascii, key_text, named, with_composed_accents
from calibration.spark.compat import to_arrow
from calibration.spark.hashing import hashable, random_draw
from calibration.spelling import SEPARATOR
from calibration.timing import MICROSECONDS_A_DAY

_KEY, _DRAW = "__leafcal_key", "__leafcal_draw"


class SparkFrame(Frame):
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
        family, _ = self.family(name)
        if family == "other" and self.table.schema[name].dataType != T.BinaryType():
            return named(name).cast("string")
        return self.raw(name)

    def number(self, name: str | None) -> Column:
        return read.number(self.table, name)

    def time(self, name: str) -> Column:
        return F.unix_micros(named(name).cast("timestamp")) / MICROSECONDS_A_DAY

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

    def _select(self, columns: Columns) -> DataFrame:
        return self.table.select([column.alias(name) for name, column in columns.items()])

    def fold(self, columns: Columns, state_of: Callable[[pa.Table], State]) -> State | None:
        return spark_fold.fold(self.table, columns, state_of)

    def count(self, columns: Columns, most: int, lowest: Column | None = None) -> pd.DataFrame:
        rows = self._select({**columns, "low": F.lit(0) if lowest is None else lowest})
        counts = rows.groupBy(*columns).agg(F.count("*").alias("rows"), F.min("low").alias("low"))
        return to_arrow(counts.limit(most)).to_pandas()

    def count_units(self, names: Sequence[str]) -> int:
        units = self._select({"unit": self.unit(names)}).groupBy("unit").count()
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
        rows = self._select({**columns, _DRAW: random_draw(self.table.sparkSession)})
        return to_arrow(rows.where(F.col(_DRAW) < share).drop(_DRAW))

    def stratum(
        self, label: str, weight: str | None, scores: Sequence[str], is_early: Column | None = None
    ) -> Column:
        weights = self.number(weight)
        usability = F.when(
            F.lit(False) if is_early is None else is_early, Usability.BEFORE_REFRESH.value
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
        rows = self._select({"code": code, **columns}).where(F.col("code").isNotNull())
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

    def _join_key(self, names: Sequence[str], join: Join) -> Column:
        """Spell one side's keys as the join compares them. A row that lacks any gets "".

        A time with no zone is on the session's clock, as in Spark's own comparisons.
        """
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
                for pattern in LOOSENINGS:
                    part = F.regexp_replace(part, pattern, "$1")
            parts.append(part)
        whole = F.when(reduce(and_, present), F.concat_ws(SEPARATOR, *parts)).otherwise("")
        return with_composed_accents(whole) if join.has_accents else whole

    def _by_key(self, later: Self, join: Join, **keys: Join) -> DataFrame:
        """Count each key's `holders` among the rows, its distinct `labels`, and their `lines`.

        Each of the `keys` is a column of the result, which is spelt as that join would.
        """
        of_rows = {name: self._join_key(join.row_keys, way) for name, way in keys.items()}
        of_labels = {name: later._join_key(join.label_keys, way) for name, way in keys.items()}
        listed = later._select({**of_labels, "label": later.key(join.carried)})
        listed = listed.groupBy(*keys, "label").count()
        listed = listed.selectExpr(*keys, "0 AS holders", "1 AS labels", "count AS lines")
        held = self._select(of_rows).selectExpr("*", "1 AS holders", "0 AS labels", "0 AS lines")
        sums = [F.sum(name).alias(name) for name in ("holders", "labels", "lines")]
        return held.unionByName(listed).groupBy(*keys).agg(*sums)

    def count_matches(self, later: Self, join: Join) -> Matches:
        has_key, is_held, n_labels = F.col("key") != "", F.col("holders") > 0, F.col("labels")
        is_matched = has_key & is_held & (n_labels > 0)
        is_conflict = is_matched & (n_labels > 1)
        figures = self._by_key(later, join, key=join).agg(
            F.count_if(is_matched),
            F.sum(F.when(~has_key, F.col("lines")).when(~is_held, n_labels)),
            F.sum(F.when(~is_matched, F.col("holders"))),
            F.count_if(is_conflict),
            F.min(F.when(is_conflict, F.col("key"))),
        )
        matched, unmatched, unlabelled, conflicts, example = figures.collect()[0]
        return Matches(matched, unmatched or 0, unlabelled or 0, conflicts, example)

    def count_loose_keys(self, later: Self, join: Join) -> pd.DataFrame:
        keys = self._by_key(later, join, key=join, form=join._replace(is_loose=True))
        is_held, is_listed = F.col("holders") > 0, F.col("labels") > 0
        by_form = (
            keys.where(F.col("key") != "")
            .groupBy("form")
            .agg(
                F.count_if(is_held).alias("held"),
                F.count_if(is_listed).alias("listed"),
                F.count_if(is_held & is_listed).alias("both"),
            )
        )
        counts = by_form.groupBy("held", "listed", "both").agg(F.count("*").alias("forms"))
        return to_arrow(counts).to_pandas()

    def join_labels(self, later: Self, join: Join) -> Self:
        label, *weights = join.carried
        keyed = later.table.select(
            later._join_key(join.label_keys, join).alias(_KEY),
            key_text(later.table, label).alias(label),
            *(later.number(name).alias(name) for name in weights),
        )
        keyed = keyed.where(F.col(_KEY) != "").dropDuplicates([_KEY])
        unchanged = [named(name) for name in self.columns if not has(join.carried, name)]
        row_key = self._join_key(join.row_keys, join).alias(_KEY)
        joined = self.table.select(*unchanged, row_key).join(keyed, _KEY, "left")
        has_label = named(label).isNotNull()
        carried = [F.when(has_label, named(name)).otherwise(1.0).alias(name) for name in weights]
        filled = F.coalesce(named(label), F.lit(join.fill)).alias(label)
        return type(self)(joined.select(*unchanged, filled, *carried))
