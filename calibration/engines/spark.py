"""A `Frame` over a Spark DataFrame, classic or Connect."""

from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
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
    Windows,
    refuse_changing,
    row_draws,
    spark_fold,
)
from calibration.engines.times_on_spark import SparkMoments, in_utc
from calibration.features.arrow_columns import Family
from calibration.measures.labels import UNLABELLED, is_bad_weight
from calibration.measures.states import State
from calibration.names import has
from calibration.spark import columns as read
from calibration.spark.columns import id_text, is_ascii, key_text, named, with_composed_accents
from calibration.spark.compat import to_arrow
from calibration.spark.hashing import hashable, random_draw
from calibration.spelling import SEPARATOR
from calibration.timing import MICROSECONDS_A_DAY, Horizon

_KEY, _DRAW = "__leafcal_key", "__leafcal_draw"
_AT, _END, _CLASS = "__leafcal_at", "__leafcal_end", "__leafcal_class"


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

    def _join_key(self, names: Sequence[str], join: Join) -> Column:
        """Spell one side's keys as the join compares them. A row that lacks any gets null.

        A time with no zone is on the session's clock, as in Spark's own comparisons.
        """
        if join.is_integer:
            # Not every server can plan a union of a partitioned table's bare column.
            return F.when(named(names[0]).isNotNull(), named(names[0]).cast("long"))
        parts: list[Column] = []
        present = []
        for name, is_time in zip(names, join.as_times, strict=True):
            part = key_text(self.table, name)
            is_time_key = join.time_key and join.time_key.place == len(parts)
            if is_time_key:
                part = self.moments(name).instants().cast("string")
            present.append(part != "")
            if is_time and not is_time_key:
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
        whole = F.concat_ws(SEPARATOR, *parts)
        if join.has_accents:
            whole = with_composed_accents(whole)
        return F.when(reduce(and_, present), whole)

    def _by_key(self, later: Self, join: Join, **keys: Join) -> DataFrame:
        """Count each key's `holders` among the rows, its distinct `labels`, and their `lines`.

        Each of the `keys` is a column of the result, which is spelt as that join would.
        """
        of_rows = {name: self._join_key(join.row_keys, way) for name, way in keys.items()}
        of_labels = {name: later._join_key(join.label_keys, way) for name, way in keys.items()}
        if join.carried:
            listed = later._select({**of_labels, "label": later.key(join.carried)})
            listed = listed.groupBy(*keys, "label").count()
        else:
            listed = later._select({**of_labels, "count": F.lit(1)})
        listed = listed.selectExpr(*keys, "0 AS holders", "1 AS labels", "count AS lines")
        held = self._select(of_rows).selectExpr("*", "1 AS holders", "0 AS labels", "0 AS lines")
        sums = [F.sum(name).alias(name) for name in ("holders", "labels", "lines")]
        return held.unionByName(listed).groupBy(*keys).agg(*sums)

    def count_matches(self, later: Self, join: Join) -> Matches:
        has_key, is_held, n_labels = F.col("key").isNotNull(), F.col("holders") > 0, F.col("labels")
        is_matched = has_key & is_held & (n_labels > 0)
        is_conflict = is_matched & (n_labels > 1) & F.lit(bool(join.carried))
        figures = self._by_key(later, join, key=join).agg(
            F.count_if(is_matched),
            F.sum(F.when(~has_key, F.col("lines")).when(~is_held, n_labels)),
            F.sum(F.when(~is_matched, F.col("holders"))),
            F.count_if(is_conflict),
            F.min(F.when(is_conflict, F.col("key").cast("string"))),
        )
        matched, unmatched, unlabelled, conflicts, example = figures.collect()[0]
        return Matches(matched, unmatched or 0, unlabelled or 0, conflicts, example)

    def count_loose_keys(self, later: Self, join: Join) -> pd.DataFrame:
        keys = self._by_key(later, join, key=join, form=join._replace(is_loose=True))
        is_held, is_listed = F.col("holders") > 0, F.col("labels") > 0
        by_form = (
            keys.where(F.col("key").isNotNull())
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
        keyed = keyed.where(F.col(_KEY).isNotNull()).dropDuplicates([_KEY])
        unchanged = [named(name) for name in self.columns if not has(join.carried, name)]
        row_key = self._join_key(join.row_keys, join).alias(_KEY)
        joined = self.table.select(*unchanged, row_key).join(keyed, _KEY, "left")
        has_label = named(label).isNotNull()
        carried = [F.when(has_label, named(name)).otherwise(1.0).alias(name) for name in weights]
        filled = F.coalesce(named(label), F.lit(join.fill)).alias(label)
        return self._derived(joined.select(*unchanged, filled, *carried))

    def join_events(self, events: Self, join: Join, windows: Windows) -> Self:
        """Sort each key's rows and events together, latest first, and carry each event back.

        That is one shuffle by key, and no row is ever paired with more than one event.
        """
        of_rows, of_events = self.moments(windows.time), events.moments(windows.event_time)
        start, at = of_rows.microseconds, of_events.microseconds
        end = of_rows.wall(windows.horizon)
        if of_rows.has_zone or of_events.has_zone:
            start, at, end = of_rows.instants(), of_events.instants(), in_utc(end)

        unchanged = [name for name in self.columns if not has([windows.label], name)]
        # Plain names go through the union, which is not given any name's exact spelling.
        plain = {f"c{index}": named(name) for index, name in enumerate(unchanged)}
        row_key = self._join_key(join.row_keys, join)
        rows = self._select({**plain, _KEY: row_key, _AT: start, _END: end})
        of_log = {_KEY: events._join_key(join.label_keys, join), _AT: at}
        log = events._select(
            {**of_log, _CLASS: events.key(join.carried) if join.carried else F.lit("")}
        )
        both = rows.unionByName(log.where(F.col(_KEY).isNotNull()), allowMissingColumns=True)

        # At one instant the rows come first, and so do not see that instant's events.
        order = [F.col(_AT).desc(), F.col(_CLASS).desc_nulls_first()]
        later = Window.partitionBy(_KEY).orderBy(*order).rowsBetween(Window.unboundedPreceding, 0)
        is_event = F.col(_CLASS).isNotNull()
        next_time = F.min(F.when(is_event, F.col(_AT))).over(later)
        found = windows.event or F.last(_CLASS, ignorenulls=True).over(later)
        label = F.when(F.col(_KEY).isNull(), UNLABELLED)
        label = label.when(next_time <= F.col(_END), found).otherwise(join.fill)
        labelled = both.withColumn("label", label).where(~is_event)
        renamed = [F.col(old).alias(name) for old, name in zip(plain, unchanged, strict=True)]
        return self._derived(labelled.select(*renamed, F.col("label").alias(windows.label)))
