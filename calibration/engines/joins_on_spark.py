"""The joins of a Spark `Frame`, whose methods of these names say what each gives."""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import TYPE_CHECKING

import pandas as pd
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from calibration.engines.joins import LOOSENINGS, Join, Matches, Windows
from calibration.engines.times_on_spark import in_utc
from calibration.measures.labels import UNLABELLED
from calibration.names import has
from calibration.spark.columns import key_text, named, with_composed_accents
from calibration.spark.compat import to_arrow
from calibration.spelling import SEPARATOR

if TYPE_CHECKING:
    from calibration.engines.spark import SparkFrame

_KEY, _AT, _END, _CLASS = "__leafcal_key", "__leafcal_at", "__leafcal_end", "__leafcal_class"


def _join_key(frame: "SparkFrame", names: Sequence[str], join: Join) -> Column:
    """Spell one side's keys as the join compares them. A row that lacks any gets null.

    A time with no zone is on the session's clock, as in Spark's own comparisons.
    """
    if join.is_integer:
        # Not every server can plan a union of a partitioned table's bare column.
        return F.when(named(names[0]).isNotNull(), named(names[0]).cast("long"))
    parts: list[Column] = []
    present = []
    for name, is_time in zip(names, join.as_times, strict=True):
        part = key_text(frame.table, name)
        is_time_key = join.time_key and join.time_key.place == len(parts)
        if is_time_key:
            part = frame.moments(name).instants().cast("string")
        present.append(part != "")
        if is_time and not is_time_key:
            moment = named(name)
            if frame.family(name)[0] == "text":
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


def _by_key(rows: "SparkFrame", later: "SparkFrame", join: Join, **keys: Join) -> DataFrame:
    """Count each key's `holders` among the rows, its distinct `labels`, and their `lines`.

    Each of the `keys` is a column of the result, which is spelt as that join would.
    """
    of_rows = {name: _join_key(rows, join.row_keys, way) for name, way in keys.items()}
    of_labels = {name: _join_key(later, join.label_keys, way) for name, way in keys.items()}
    if join.carried:
        listed = later.select({**of_labels, "label": later.key(join.carried)})
        listed = listed.groupBy(*keys, "label").count()
    else:
        listed = later.select({**of_labels, "count": F.lit(1)})
    listed = listed.selectExpr(*keys, "0 AS holders", "1 AS labels", "count AS lines")
    held = rows.select(of_rows).selectExpr("*", "1 AS holders", "0 AS labels", "0 AS lines")
    sums = [F.sum(name).alias(name) for name in ("holders", "labels", "lines")]
    return held.unionByName(listed).groupBy(*keys).agg(*sums)


def count_matches(rows: "SparkFrame", later: "SparkFrame", join: Join) -> Matches:
    has_key, is_held, n_labels = F.col("key").isNotNull(), F.col("holders") > 0, F.col("labels")
    is_matched = has_key & is_held & (n_labels > 0)
    is_conflict = is_matched & (n_labels > 1) & F.lit(bool(join.carried))
    figures = _by_key(rows, later, join, key=join).agg(
        F.count_if(is_matched),
        F.sum(F.when(~has_key, F.col("lines")).when(~is_held, n_labels)),
        F.sum(F.when(~is_matched, F.col("holders"))),
        F.count_if(is_conflict),
        F.min(F.when(is_conflict, F.col("key").cast("string"))),
    )
    matched, unmatched, unlabelled, conflicts, example = figures.collect()[0]
    return Matches(matched, unmatched or 0, unlabelled or 0, conflicts, example)


def count_loose_keys(rows: "SparkFrame", later: "SparkFrame", join: Join) -> pd.DataFrame:
    keys = _by_key(rows, later, join, key=join, form=join._replace(is_loose=True))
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


def join_labels(rows: "SparkFrame", later: "SparkFrame", join: Join) -> DataFrame:
    label, *weights = join.carried
    keyed = later.table.select(
        _join_key(later, join.label_keys, join).alias(_KEY),
        key_text(later.table, label).alias(label),
        *(later.number(name).alias(name) for name in weights),
    )
    keyed = keyed.where(F.col(_KEY).isNotNull()).dropDuplicates([_KEY])
    unchanged = [named(name) for name in rows.columns if not has(join.carried, name)]
    row_key = _join_key(rows, join.row_keys, join).alias(_KEY)
    joined = rows.table.select(*unchanged, row_key).join(keyed, _KEY, "left")
    has_label = named(label).isNotNull()
    carried = [F.when(has_label, named(name)).otherwise(1.0).alias(name) for name in weights]
    filled = F.coalesce(named(label), F.lit(join.fill)).alias(label)
    return joined.select(*unchanged, filled, *carried)


def join_events(
    rows: "SparkFrame", events: "SparkFrame", join: Join, windows: Windows
) -> DataFrame:
    """Sort each key's rows and events together, latest first, and carry each event back.

    That is one shuffle by key, and no row is ever paired with more than one event.
    """
    of_rows, of_events = rows.moments(windows.time), events.moments(windows.event_time)
    start, at = of_rows.microseconds, of_events.microseconds
    end = of_rows.wall(windows.horizon)
    if of_rows.has_zone or of_events.has_zone:
        start, at, end = of_rows.instants(), of_events.instants(), in_utc(end)

    unchanged = [name for name in rows.columns if not has([windows.label], name)]
    # Plain names go through the union, which is not given any name's exact spelling.
    plain = {f"c{index}": named(name) for index, name in enumerate(unchanged)}
    row_key = _join_key(rows, join.row_keys, join)
    of_table = rows.select({**plain, _KEY: row_key, _AT: start, _END: end})
    of_log = {_KEY: _join_key(events, join.label_keys, join), _AT: at}
    log = events.select({**of_log, _CLASS: events.key(join.carried) if join.carried else F.lit("")})
    both = of_table.unionByName(log.where(F.col(_KEY).isNotNull()), allowMissingColumns=True)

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
    return labelled.select(*renamed, F.col("label").alias(windows.label))
