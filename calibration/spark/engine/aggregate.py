"""Totals per cell from a Spark table, in one aggregation. No row comes to the driver."""

import math
from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from calibration.reliability import cells, totals
from calibration.reliability.cells import Arithmetic, Grid
from calibration.reliability.scan import MOST_TOTALS, Fault, Question, Scanned, Scanner
from calibration.spark.columns import named, number
from calibration.spark.compat import quietly, to_arrow
from calibration.spark.keys import id_text

_SPARK = Arithmetic(
    sqrt=F.sqrt,
    floor=F.floor,
    least=lambda one, other: F.least(one, F.lit(other)),
    where=lambda test, yes, no: F.when(test, yes).otherwise(no),
)


def scanner(frame: DataFrame, question: Question) -> Scanner:
    rows = evaluated_rows(frame, question)
    segments = [f"segment{place}" for place in range(len(question.segment_columns))]
    prediction, weight = F.col("prediction"), F.col("weight")
    shown = F.when(F.col("fault") == Fault.BAD_WEIGHT.value, weight).otherwise(prediction)
    after = F.col("prediction1") if len(question.columns) == 2 else None
    terms = totals.terms(
        prediction, None if question.target.weight is None else weight, after, _SPARK
    )
    sums = [F.count("*").alias("rows"), *(F.sum(term).alias(name) for name, term in terms.items())]
    sums += [F.min(shown).alias("low"), F.max(shown).alias("high")]
    # Keys that cannot vary stay out of the hash table, which is where the time goes.
    fixed = {"column": len(question.columns) == 1, "by": len(question.by) <= 1}
    keys = [
        *(key for key in fixed if not fixed[key]),
        *segments,
        *["met"] * bool(question.id_sketch),
        "label",
    ]

    def scan(grid: Grid) -> Scanned | None:
        # Spark's first hash table adds the last key as it is and probes twice. Leaving gaps between
        # the cells lets those of different labels settle side by side.
        gap = 1 if grid.cuts else 3
        grouped = _with_cells(rows, grid).groupBy(*keys, (F.col("cell") * gap).alias("cell"))
        table = to_arrow(grouped.agg(*sums).limit(MOST_TOTALS))
        if len(table) == MOST_TOTALS:
            return None
        found = table.to_pandas(integer_object_nulls=True)
        found = found.assign(cell=found["cell"] // gap, **{key: 0 for key in fixed if fixed[key]})
        return Scanned(found, found["met"].nunique() if "met" in found else 0)

    return scan


def evaluated_rows(frame: DataFrame, question: Question) -> DataFrame:
    """Each row once for every prediction column and every `by`, with its fault if it has one."""
    target = question.target
    predictions = [f"prediction{place}" for place in range(len(question.columns))]
    segments = {f"segment{place}": name for place, name in enumerate(question.segment_columns)}
    rows = frame.select(
        named(target.label).alias("label"),
        number(frame, target.weight).alias("weight"),
        _met(frame, question).alias("met"),
        id_text(frame, target.ids).alias("id"),
        *(
            number(frame, n).alias(p)
            for p, n in zip(predictions, question.columns.values(), strict=True)
        ),
        *(named(name).alias(key) for key, name in segments.items()),
    )
    if len(predictions) > 1:
        rows = rows.select("*", F.posexplode(F.array(*predictions)).alias("column", "prediction"))
    else:
        rows = rows.withColumns({"column": F.lit(0), "prediction": F.col(predictions[0])})
    if len(question.by) > 1:
        rows = rows.withColumn("by", F.explode(F.array(*map(F.lit, range(len(question.by))))))
        for key, name in segments.items():
            own = [place for place, group in enumerate(question.by) if name in group]
            rows = rows.withColumn(key, F.when(F.col("by").isin(own), F.col(key)))
    else:
        rows = rows.withColumn("by", F.lit(0))

    prediction, weight = F.col("prediction"), F.col("weight")
    fault = (
        F.when((prediction < 0) | (prediction > 1), Fault.OUT_OF_RANGE.value)
        .when((weight < 0) | (weight == math.inf), Fault.BAD_WEIGHT.value)
        .when(reduce(or_, map(F.isnull, predictions)), Fault.NULL_PREDICTION.value)
        .when(weight.isNull(), Fault.NULL_WEIGHT.value)
        .when(weight == 0, Fault.ZERO_WEIGHT.value)
    )
    return rows.withColumn("fault", fault)


def _met(frame: DataFrame, question: Question) -> Column:
    """The hash of a row's id, as `sketch.id_hash` computes it, where the sketch holds it."""
    if not question.id_sketch:
        return F.lit(None).cast("long")
    text = id_text(frame, question.target.ids)
    forward, backward = (F.crc32(own.cast("binary")) for own in (text, F.reverse(text)))
    whole = F.shiftleft(forward, 31).bitwiseOR(F.shiftright(backward, 1))
    near = forward <= max(question.id_sketch) >> 31  # spares most rows the second checksum
    return F.when(near & whole.isin(list(question.id_sketch)), whole)


def _with_cells(rows: DataFrame, grid: Grid) -> DataFrame:
    prediction, fault = F.col("prediction"), F.col("fault")
    rows = rows.withColumn("cell", F.coalesce(fault, cells.cell(prediction, grid, _SPARK)))
    for cuts in grid.cuts:
        with quietly():
            crowded = rows.sparkSession.createDataFrame(
                cuts, "column long, cell long, low double, scale double"
            )
        low, scale = (F.coalesce(name, F.lit(0.0)) for name in ("low", "scale"))
        finer = F.coalesce(fault, cells.cut(F.col("cell"), prediction, low, scale, _SPARK))
        rows = rows.join(F.broadcast(crowded), ["column", "cell"], "left")
        rows = rows.withColumn("cell", finer).drop("low", "scale")
    return rows
