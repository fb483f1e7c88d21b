"""Part a Spark table into training rows and a holdout."""

from collections.abc import Sequence

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from calibration.engine.split_rule import MODULUS, SCALE, SplitRule
from calibration.errors import InputError, first_line, shown
from calibration.spark.columns import family, number
from calibration.spark.keys import id_text, is_ascii, key_text, with_composed_accents
from calibration.values.keys import SEPARATOR

_HELD = "__leafcal_held"


def split(frame: DataFrame, rule: SplitRule) -> tuple[DataFrame, DataFrame]:
    """Follow engine/split_rule.py. This is lazy, but for one look for accents in text."""
    key = _content(frame, rule)
    if rule.ids:
        ids = id_text(frame, rule.ids)
        key = F.when(ids != SEPARATOR * (len(rule.ids) - 1), ids).otherwise(key)
    has_text = any(family(frame.schema[name].dataType) == "text" for name in rule.content)
    if has_text and not frame.where(~is_ascii(key)).isEmpty():
        key = with_composed_accents(key)
    return _parted(frame, F.md5(F.concat(F.lit(f"{rule.seed}:"), key)) < rule.bound)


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
    return keys[0].intersect(keys[1]).where(F.col("id") != SEPARATOR * (len(ids) - 1)).count()


def _parted(frame: DataFrame, is_held: Column) -> tuple[DataFrame, DataFrame]:
    marked = frame.withColumn(_HELD, is_held)  # once, so that both sides share any random seed
    return marked.where(~F.col(_HELD)).drop(_HELD), marked.where(F.col(_HELD)).drop(_HELD)


def _content(frame: DataFrame, rule: SplitRule) -> Column:
    parts = []
    for place, name in enumerate(rule.content):
        held = family(frame.schema[name].dataType)
        if held == "number":
            remainder = number(frame, name) * SCALE % MODULUS
            text = F.when(~F.isnan(remainder), F.floor(remainder).cast("string"))
        elif held != "other":
            text = F.nullif(key_text(frame, name), F.lit(""))
        else:
            continue
        parts.append(F.concat(F.lit(f"{SEPARATOR}{place}="), text))
    return F.concat_ws("", *parts)
