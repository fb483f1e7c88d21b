"""Part a Spark table into training rows and a holdout."""

from collections.abc import Sequence

import pandas as pd
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, Row, Window
from pyspark.sql import functions as F

from calibration.engines import Frame, refuse_changing
from calibration.engines.split import MODULUS, SCALE, EqualRows, SplitRule
from calibration.errors import InputError, first_line, shown
from calibration.measures.units import OCCURRENCE, SMALL_GROUP, Copies
from calibration.spark.columns import (
    family,
    id_text,
    is_ascii,
    key_text,
    named,
    number,
    opaque,
    with_composed_accents,
)
from calibration.spark.compat import to_arrow
from calibration.spelling import SEPARATOR

_HELD = "__leafcal_held"
_ID, _FEATURES, _CONTENT, _RANK = (
    f"__leafcal_{name}" for name in ("id", "features", "content", "rank")
)


def equal_rows(frame: Frame, rule: SplitRule) -> EqualRows | None:
    rows = frame.table.withColumns(_texts(frame.table, rule))
    found = _count_groups(rows)
    return EqualRows(_tally(rows, rule), bool(found.with_no_id)) if found.groups else None


def split(frame: Frame, rule: SplitRule, copies: Copies | None) -> tuple[DataFrame, DataFrame]:
    """Follow split.py. The parts are lazy, so the keys must be the same in every scan."""
    rows = frame.table.withColumns(_texts(frame.table, rule))
    key = F.when(F.col(_ID) != "", F.col(_ID)).otherwise(F.col(_CONTENT))
    if copies:
        rows, key = _with_unit_keys(rows, key, rule, copies)
    keys = rows.select(key.alias("key"))
    checksum = keys.agg(F.sum(F.hash("key"))).collect()[0][0]

    def count_held(rule: SplitRule) -> tuple[int, int]:
        units = keys.groupBy("key").count()
        held, n_units, checksum_now = units.agg(
            F.count_if(_is_held(F.col("key"), rule)),
            F.count("*"),
            F.sum(F.hash("key") * F.col("count")),
        ).collect()[0]
        if checksum_now != checksum:
            raise refuse_changing("a split")
        return held, n_units

    training, held = _parted(rows, opaque(_is_held(key, rule.dealt_fairly(count_held))))
    added = (_ID, _FEATURES, _CONTENT, _RANK)
    return training.drop(*added), held.drop(*added)


def split_where(frame: DataFrame, condition: str) -> tuple[DataFrame, DataFrame]:
    """A row for which the condition is null is not held out."""
    try:
        return _parted(frame, F.when(F.expr(condition), True).otherwise(False))
    except AnalysisException as error:
        raise InputError(
            f"Cannot use the holdout's condition {shown(condition, 200)}: {first_line(error)}"
        ) from error


def shared_ids(one: DataFrame, other: DataFrame, ids: Sequence[str]) -> int:
    keys = [side.select(id_text(side, ids).alias("id")) for side in (one, other)]
    return keys[0].intersect(keys[1]).where(F.col("id") != "").count()


def _is_held(key: Column, rule: SplitRule) -> Column:
    return F.md5(F.concat(F.lit(f"{rule.seed}:"), key)) < rule.bound


def _parted(frame: DataFrame, is_held: Column) -> tuple[DataFrame, DataFrame]:
    marked = frame.withColumn(_HELD, is_held)  # once, so that both sides share any random seed
    return marked.where(~F.col(_HELD)).drop(_HELD), marked.where(F.col(_HELD)).drop(_HELD)


def _texts(frame: DataFrame, rule: SplitRule) -> dict[str, Column]:
    parts = {
        name: F.concat(F.lit(f"{SEPARATOR}{place}="), _value_text(frame, name))
        for place, name in enumerate(rule.content)
        if family(frame.schema[name].dataType) != "other"
    }
    texts = {
        _ID: id_text(frame, rule.ids),
        _FEATURES: F.concat_ws("", *(parts[name] for name in parts if rule.is_feature(name))),
        _CONTENT: F.concat_ws("", *parts.values()),
    }
    words = [
        named(name)
        for name in {*rule.ids, *rule.content}
        if family(frame.schema[name].dataType) == "text"
    ]
    if words and not frame.where(~is_ascii(F.concat_ws("", *words))).isEmpty():
        return {name: with_composed_accents(text) for name, text in texts.items()}
    return texts


def _value_text(frame: DataFrame, name: str) -> Column:
    if family(frame.schema[name].dataType) != "number":
        return F.nullif(key_text(frame, name), F.lit(""))
    remainder = number(frame, name) * SCALE % MODULUS
    return F.when(~F.isnan(remainder), F.floor(remainder).cast("string"))


def _count_groups(rows: DataFrame) -> Row:
    """Count the groups of equal rows that no id joins already. Only hashes are shuffled."""
    id_hash = F.xxhash64(_ID)
    groups = rows.groupBy(F.xxhash64(_FEATURES)).agg(
        (F.min(id_hash) != F.max(id_hash)).alias("has_several_ids"),
        ((F.count_if(F.col(_ID) == "") > 0) & (F.count("*") > 1)).alias("lacks_id"),
    )
    return groups.agg(
        F.count_if(F.col("has_several_ids") | F.col("lacks_id")).alias("groups"),
        F.count_if("lacks_id").alias("with_no_id"),
    ).collect()[0]


def _tally(rows: DataFrame, rule: SplitRule) -> pd.DataFrame:
    label = F.lit("") if rule.label is None else key_text(rows, rule.label)
    tally = rows.groupBy(F.col(_FEATURES).alias("group"), label.alias("label")).agg(
        F.count("*").alias("rows"),
        F.count_distinct(F.when(F.col(_ID) != "", F.col(_ID))).alias("ids"),
        F.count_if(F.col(_ID) == "").alias("no_id"),
    )
    return to_arrow(tally.sort(F.md5("group"), "label").limit(rule.tally_size)).to_pandas()


def _tie_break(frame: DataFrame, rule: SplitRule) -> Column:
    """Equal rows may still differ, as in a nested column. Each scan must number them alike."""
    unread = (*rule.ignored, _ID, _FEATURES, _CONTENT)
    read = (named(name).cast("string") for name in frame.columns if name not in unread)
    return F.xxhash64(F.lit(0), *(F.coalesce(text, F.lit(SEPARATOR)) for text in read))


def _with_unit_keys(
    rows: DataFrame, own_key: Column, rule: SplitRule, copies: Copies
) -> tuple[DataFrame, Column]:
    """`units.unit_keys`, in Spark's expressions."""
    has_id, rank = F.col(_ID) != "", F.col(_RANK)
    of_group = Window.partitionBy(_FEATURES)
    of_id = Window.partitionBy(_ID, F.when(~has_id, F.col(_CONTENT)))
    is_large = F.count("*").over(of_group) > SMALL_GROUP
    are_copies = F.when(is_large, copies.large).otherwise(copies.small)
    number = F.row_number().over(
        Window.partitionBy(_FEATURES, own_key).orderBy(_tie_break(rows, rule))
    )

    id_rows = F.when(has_id, F.count("*").over(of_id)) if rule.ids else F.lit(None)
    rows = rows.withColumn(
        _RANK,
        F.struct(
            (-F.coalesce(id_rows, F.lit(0))).alias("rows"),
            F.length(own_key).alias("length"),
            own_key.alias("key"),
        ),
    )
    numbered = rank.withField("key", F.concat(own_key, F.lit(OCCURRENCE), number.cast("string")))
    head = (
        F.when(are_copies & (~has_id | F.lit(copies.across_ids)), F.min(rank).over(of_group))
        .when(~has_id & (number > 1), numbered)
        .otherwise(rank)
    )
    rows = rows.withColumn(_RANK, head)
    if copies.across_ids:
        rows = rows.withColumn(_RANK, F.when(has_id, F.min(rank).over(of_id)).otherwise(rank))
    return rows, rank["key"]
