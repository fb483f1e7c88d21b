"""Totals per cell from a Spark table, in one aggregation. No row comes to the driver."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from calibration.evaluation import cells, totals
from calibration.evaluation.cells import Arithmetic, Grid
from calibration.evaluation.scan import MOST_TOTALS, Fault, Scanned, Scanner, TotalsQuery
from calibration.frames import faults
from calibration.spark.columns import first_that_holds, id_text, named, number
from calibration.spark.compat import from_arrow, to_arrow

# Spark's fast hash table looks at a key's slot and the next, and else falls back to a slow table.
# It adds the last key to the hash as it is, so consecutive cells of one label would fill a run of
# slots and push out the other label's. Multiplying the cells by 3 leaves free slots between them.
_CELL_SPACING = 3


def count_below(bounds: Sequence[float], value: Column, first: int = 0) -> Column:
    """A binary search. A value on a bound belongs below it."""
    if not len(bounds):
        return F.lit(first)
    middle = len(bounds) // 2
    below = count_below(bounds[:middle], value, first)
    above = count_below(bounds[middle + 1 :], value, first + middle + 1)
    return F.when(value <= float(bounds[middle]), below).otherwise(above)


_SPARK = Arithmetic(
    sqrt=F.sqrt,
    floor=F.floor,
    least=lambda one, other: F.least(one, F.lit(other)),
    where=lambda test, yes, no: F.when(test, yes).otherwise(no),
    count_below=count_below,
)


def scanner(frame: DataFrame, query: TotalsQuery) -> Scanner:
    rows = evaluated_rows(frame, query)
    segments = [f"segment{place}" for place in range(len(query.segment_columns))]
    prediction, weight = F.col("prediction"), F.col("weight")
    shown = F.when(F.col("fault") == Fault.BAD_WEIGHT.value, weight).otherwise(prediction)
    after = F.col("prediction1") if len(query.columns) == 2 else None
    terms = totals.terms(prediction, None if query.target.weight is None else weight, after, _SPARK)
    sums = [F.count("*").alias("rows"), *(F.sum(term).alias(name) for name, term in terms.items())]
    sums += [F.min(shown).alias("low"), F.max(shown).alias("high")]
    # Keys that cannot vary stay out of the hash table, which is where the time goes.
    by, met = ["by"] if len(query.by) > 1 else [], ["met"] if query.id_sketch else []
    keys = [*by, *segments, *met, "label"]
    n_columns = len(query.columns)

    def scan(grid: Grid) -> Scanned | None:
        # One key holds both the cell and the column, unless a cut cell's number needs every bit.
        packed = (F.col("cell") * n_columns + F.col("column")) * _CELL_SPACING
        last_keys = [F.col("column"), F.col("cell")] if grid.cuts else [packed.alias("packed")]
        grouped = with_cells(rows, grid).groupBy(*map(F.col, keys), *last_keys)
        table = to_arrow(grouped.agg(*sums).limit(MOST_TOTALS))
        if len(table) == MOST_TOTALS:
            return None
        found = table.to_pandas(integer_object_nulls=True)
        if not grid.cuts:
            found["cell"], found["column"] = divmod(found.pop("packed") // _CELL_SPACING, n_columns)
        found = found if by else found.assign(by=0)
        return Scanned(found, frozenset(found["met"].dropna() if "met" in found else ()))

    return scan


def wide_rows(frame: DataFrame, query: TotalsQuery, *others: Column) -> DataFrame:
    """What a report reads of each row, under plain names: `prediction0` and so on."""
    target = query.target
    predictions = [f"prediction{place}" for place in range(len(query.columns))]
    segments = {f"segment{place}": name for place, name in enumerate(query.segment_columns)}
    return frame.select(
        named(target.label).alias("label"),
        number(frame, target.weight).alias("weight"),
        _met(frame, query).alias("met"),
        id_text(frame, target.units).alias("id"),
        *(
            number(frame, n).alias(p)
            for p, n in zip(predictions, query.columns.values(), strict=True)
        ),
        *(named(name).alias(key) for key, name in segments.items()),
        *others,
    )


def evaluated_rows(frame: DataFrame, query: TotalsQuery) -> DataFrame:
    """Each row once for every prediction column and every `by`, with its fault if it has one."""
    rows = wide_rows(frame, query)
    predictions = [f"prediction{place}" for place in range(len(query.columns))]
    places = [*map(F.lit, range(len(predictions)))]
    # Exploding constants is quicker than making an array of each row's predictions.
    rows = rows.withColumn("column", F.explode(F.array(*places)) if places[1:] else F.lit(0))
    own = (F.when(F.col("column") == place, F.col(name)) for place, name in enumerate(predictions))
    rows = rows.withColumn("prediction", F.coalesce(*own))
    if len(query.by) > 1:
        rows = rows.withColumn("by", F.explode(F.array(*map(F.lit, range(len(query.by))))))
        for number_of_segment, name in enumerate(query.segment_columns):
            key = f"segment{number_of_segment}"
            segmentations = [place for place, group in enumerate(query.by) if name in group]
            rows = rows.withColumn(key, F.when(F.col("by").isin(segmentations), F.col(key)))
    else:
        rows = rows.withColumn("by", F.lit(0))

    reasons = faults.in_report(F.col("prediction"), predictions, F.col("weight"), F.isnull)
    return rows.withColumn("fault", first_that_holds(reasons))


def _met(frame: DataFrame, query: TotalsQuery) -> Column:
    """The hash of a row's id, as `sketch.id_hash` computes it, where the sketch holds it."""
    if not query.id_sketch:
        return F.lit(None).cast("long")
    text = id_text(frame, query.target.names)
    forward, backward = (F.crc32(way.cast("binary")) for way in (text, F.reverse(text)))
    whole = F.shiftleft(forward, 31).bitwiseOR(F.shiftright(backward, 1))
    near = forward <= max(query.id_sketch) >> 31  # spares most rows the second checksum
    return F.when(near & whole.isin(list(query.id_sketch)), whole)


def small_table(beside: DataFrame, table: pd.DataFrame) -> DataFrame:
    """The driver's table of numbers, ready to be joined without a shuffle."""
    return F.broadcast(
        from_arrow(beside.sparkSession, pa.Table.from_pandas(table, preserve_index=False))
    )


def with_cells(rows: DataFrame, grid: Grid) -> DataFrame:
    prediction, fault = F.col("prediction"), F.col("fault")
    rows = rows.withColumn("cell", F.coalesce(fault, cells.cell(prediction, grid, _SPARK)))
    for cuts in grid.cuts:
        crowded = small_table(rows, cuts)
        low, scale = (F.coalesce(name, F.lit(0.0)) for name in ("low", "scale"))
        finer = F.coalesce(fault, cells.cut(F.col("cell"), prediction, low, scale, _SPARK))
        rows = rows.join(crowded, ["column", "cell"], "left")
        rows = rows.withColumn("cell", finer).drop("low", "scale")
    return rows
