"""Join labels that arrive later to their rows."""

from functools import reduce
from operator import and_

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from calibration import names
from calibration.frames import Join, labels
from calibration.spark.columns import (
    id_text,
    is_ascii,
    key_text,
    named,
    number,
    with_composed_accents,
)

_KEY = "__leafcal_key"


def join_labels(frame: DataFrame, label_frame: DataFrame, join: Join) -> DataFrame:
    """Scan the labels once for repeated keys; the join itself is lazy."""
    label, *others = join.carried
    has_key = reduce(and_, (key_text(label_frame, name) != "" for name in join.label_keys))
    keyed = label_frame.select(
        F.when(has_key, id_text(label_frame, join.label_keys)).alias(_KEY),
        key_text(label_frame, label).alias(label),
        *(number(label_frame, name).alias(name) for name in others),
    )
    row_key = id_text(frame, join.row_keys)
    survey = _survey(keyed)
    if survey.accented:
        keyed = keyed.withColumn(_KEY, with_composed_accents(F.col(_KEY)))
        row_key = with_composed_accents(row_key)
        survey = _survey(keyed)
    if survey.repeated:
        raise labels.refuse_repeated_keys(join.label_keys, survey.repeated, survey.example)
    labels.note_keyless(survey.keyless or 0)

    unchanged = [named(name) for name in frame.columns if not names.has(join.carried, name)]
    joined = frame.select(*unchanged, row_key.alias(_KEY)).join(keyed, _KEY, "left")
    found = named(label).isNotNull()
    return joined.select(
        *unchanged,
        F.coalesce(named(label), F.lit(join.fill)).alias(label),
        *(F.when(found, named(name)).otherwise(1.0).alias(name) for name in others),
    )


def _survey(keyed: DataFrame) -> Row:
    key, rows = F.col(_KEY), F.col("count")
    repeated = F.when(rows > 1, key)
    figures = (
        keyed.groupBy(key)
        .count()
        .agg(
            F.count(repeated).alias("repeated"),
            F.min(repeated).alias("example"),
            F.sum(F.when(key.isNull(), rows)).alias("keyless"),
            F.count_if(~is_ascii(key)).alias("accented"),
        )
    )
    return figures.collect()[0]
