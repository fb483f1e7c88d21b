"""The UDF route, for any DataFrame: an iterator pandas UDF, or its Arrow twin if there is one.

A job that may adjust the session makes it quicker. Spark measures a batch after every row, unless
its limit in bytes is the largest int. A batch is then bounded by its rows alone, so no column of
unknown width may cross.
"""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.features import Feature, as_arrow
from calibration.routes import through_pandas
from calibration.routes.batches import Batches, BatchWork, added_columns
from calibration.routes.shipping import ship_scoring
from calibration.scoring import ModelSet
from calibration.scoring.batches import BatchFunction, FeedTotals
from calibration.spark import compat
from calibration.spark.columns import family, named
from calibration.spark.settings import overriding
from calibration.tables.publish.output import ScoredRows
from calibration.tables.read.source import InputTable

_MOST_TOTALS = 8  # that come to the driver
_SCORED = "__leafcal_scored"
_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"
_ROWS = "spark.sql.execution.arrow.maxRecordsPerBatch"
_NO_LIMIT = str(2**31 - 1)
# Spark's columnar way into an Arrow UDF is slower than its way by rows.
_QUICK = {_BYTES: _NO_LIMIT, "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled": "false"}
_MOST_BYTES = 2**27
_SPACE = r"[\p{Z}\x09-\x0d\x1c-\x1f\x85]"  # what Python strips
_FIXED_WIDTH = (T.BooleanType, T.IntegralType, T.FloatType, T.DoubleType, T.DateType)


def score(source: InputTable, scoring: ModelSet, kept: Sequence[str], totals: Any) -> ScoredRows:
    frame, inputs = source.frame, _short_inputs(source.frame, scoring)
    if _can_send_whole_batches(frame, scoring, kept):
        return _in_whole_batches(frame, scoring, kept, inputs, totals).rows("udf")
    return ScoredRows(with_scores(frame, scoring, kept, totals, inputs), "udf", scoring)


def totals_of(frame: DataFrame, scoring: ModelSet) -> FeedTotals:
    """Score a frame for its totals alone. They come back as rows: Connect has no accumulators."""
    inputs, empty = _inputs(frame, scoring), FeedTotals.empty(scoring)
    score_batch = ship_scoring(frame.sparkSession, scoring, list(inputs), None)

    def added_up(batches: Batches, add: Callable[[FeedTotals, pa.RecordBatch], object]) -> Batches:
        totals = FeedTotals(empty)
        for batch in batches:
            add(totals, batch)
        yield pa.record_batch({"totals": [pickle.dumps(totals)]})

    def of_rows(totals: FeedTotals, batch: pa.RecordBatch) -> None:
        replace(score_batch, totals=totals)(batch.columns, len(batch))

    def of_totals(totals: FeedTotals, batch: pa.RecordBatch | pa.Table) -> None:
        for packed in batch.column(0):
            totals.add(pickle.loads(packed.as_py()))

    crossing = [*inputs.values()] or [F.lit(True)]
    rows = frame.select(*(column.alias(f"c{n}") for n, column in enumerate(crossing)))
    with compat.quietly():
        by_task = rows.mapInArrow(partial(added_up, add=of_rows), "totals binary")
        few = by_task.repartition(_MOST_TOTALS).mapInArrow(
            partial(added_up, add=of_totals), "totals binary"
        )
    of_totals(whole := FeedTotals(empty), compat.to_arrow(few))
    return whole


def checked_readers(frame: DataFrame, scoring: ModelSet) -> dict[str, list[Feature]]:
    """The columns that the models use, once each is known to have a type that its features take."""
    readers, schema = scoring.readers(frame.columns), frame.schema
    for name, features in readers.items():
        kind = schema[name].dataType
        for feature in features:
            feature.check(family(kind), kind.simpleString())
    return readers


def _inputs(frame: DataFrame, scoring: ModelSet) -> dict[str, Column]:
    """Give each column that the models use, in its own type. Arrow's UDFs take no null type."""
    inputs = {name: named(name) for name in checked_readers(frame, scoring)}
    for name in inputs:
        if isinstance(frame.schema[name].dataType, T.NullType):
            inputs[name] = inputs[name].cast("float")
    return inputs


def with_scores(
    frame: DataFrame,
    scoring: ModelSet,
    kept: Sequence[str] | None = None,
    accumulator: Any = None,
    inputs: Mapping[str, Column] | None = None,
) -> DataFrame:
    """Lazily give the kept columns, or else all of them, and the models'."""
    inputs = inputs or _inputs(frame, scoring)
    score_batch = ship_scoring(frame.sparkSession, scoring, list(inputs), accumulator)
    scored = frame.withColumn(_SCORED, _scored(frame, scoring, inputs, score_batch))
    computed = {name: F.col(_SCORED)[f"c{n}"] for n, name in enumerate(scoring.computed)}
    carried = [F.col("*")] if kept is None else [named(name) for name in kept]
    return scored.select(*carried, *added_columns(scoring, computed)).drop(_SCORED)


def _scored(
    frame: DataFrame, scoring: ModelSet, inputs: Mapping[str, Column], score_batch: BatchFunction
) -> Column:
    """Give a struct of the computed columns, under plain names: a prefix may hold any character."""
    plain_names = [f"c{n}" for n in range(len(scoring.computed))]
    kinds = zip(plain_names, scoring.computed.values(), strict=True)
    fields = ", ".join(f"{name} {kind}" for name, kind in kinds)
    has_arrow_udf = compat.has_arrow_udf(frame.sparkSession)
    sent, unpackers = list(inputs.values()), []
    if not has_arrow_udf:
        readers, schema = scoring.readers(frame.columns), frame.schema
        for place, name in enumerate(inputs):
            kind = schema[name].dataType
            sent[place], unpacker = through_pandas.packed(inputs[name], kind, readers[name])
            unpackers.append(unpacker)

    def with_arrow(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        for batch in batches:
            columns = batch if isinstance(batch, tuple) else [batch]
            arrays = [as_arrow(column) for column in columns]
            for place, unpacker in enumerate(unpackers):
                arrays[place] = unpacker(arrays[place])
            yield pa.StructArray.from_arrays(score_batch(arrays, len(arrays[0])), plain_names)

    def with_pandas(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
        for scored in with_arrow(batches):
            yield pa.RecordBatch.from_struct_array(scored).to_pandas()

    with compat.quietly():
        if has_arrow_udf:
            udf = F.arrow_udf(with_arrow, fields)  # type: ignore[attr-defined]
        else:
            udf = F.pandas_udf(with_pandas, fields)  # type: ignore[attr-defined]
    # Else a filter on a result would be pushed below, and would run the model a second time.
    udf = udf.asNondeterministic()
    # A forest with no split reads nothing, but its function must still learn of each row.
    return udf(*sent or [F.lit(True)])


@contextmanager
def quickened(frame: DataFrame, scoring: ModelSet) -> Iterator[None]:
    """For a block, make the settings that the user has left open, if batches stay small."""
    session, schema = frame.sparkSession, frame.schema
    row_bytes = sum(
        _longest_text(features) if isinstance(schema[name].dataType, T.StringType) else 8
        for name, features in scoring.readers(frame.columns).items()
    )
    is_small = 0 < int(str(session.conf.get(_ROWS))) * row_bytes <= _MOST_BYTES
    left_open = {key: _QUICK[key] for key in _QUICK if session.conf.get(key, None) is None}
    with overriding(session, left_open if is_small else {}):
        yield


def _is_quick(session: SparkSession) -> bool:
    return session.conf.get(_BYTES, None) == _NO_LIMIT


def _short_inputs(frame: DataFrame, scoring: ModelSet) -> dict[str, Column]:
    """What crosses to Python. Where batches have no limit in bytes, long text is cut first."""
    inputs, schema = _inputs(frame, scoring), frame.schema
    if _is_quick(frame.sparkSession):
        for name, features in scoring.readers(frame.columns).items():
            if isinstance(schema[name].dataType, T.StringType):
                inputs[name] = _shortened(inputs[name], features)
    return inputs


def _can_send_whole_batches(frame: DataFrame, scoring: ModelSet, kept: Sequence[str]) -> bool:
    """Those are the quickest to send, but the kept columns must then cross too."""
    schema, n_inputs = frame.schema, len(scoring.readers(frame.columns))
    is_narrow = all(isinstance(schema[name].dataType, _FIXED_WIDTH) for name in kept)
    return _is_quick(frame.sparkSession) and is_narrow and n_inputs >= max(1, len(kept) - 2)


def _in_whole_batches(
    frame: DataFrame,
    scoring: ModelSet,
    kept: Sequence[str],
    inputs: Mapping[str, Column],
    accumulator: Any,
) -> BatchWork:
    schema = frame.schema
    score_batch = ship_scoring(frame.sparkSession, scoring, list(inputs), accumulator)
    # A kept column that is also an input, as the id is, crosses once.
    crossing = {name: named(name) for name in kept} | dict(inputs)
    n_kept, places = len(kept), [list(crossing).index(name) for name in inputs]

    def scored(batches: Batches) -> Batches:
        for batch in batches:
            added = score_batch([batch.column(place) for place in places], len(batch))
            arrays = [*batch.columns[:n_kept], *added]
            yield pa.RecordBatch.from_arrays(arrays, [f"c{n}" for n in range(len(arrays))])

    work = frame.select(*(column.alias(f"c{n}") for n, column in enumerate(crossing.values())))
    types = {name: schema[name].dataType for name in kept}
    return BatchWork(work, scored, types, scoring, {})


def _longest_text(readers: Sequence[Feature]) -> int:
    """No longer text is a number, a time or, in any of Unicode's forms, a known category."""
    if any(feature.hashed for feature in readers):  # whose forest knows more than they list
        return 2**31 - 1
    return max([128, *(4 * len(text) for feature in readers for text in feature.categories)])


def _shortened(text: Column, readers: Sequence[Feature]) -> Column:
    """Text that is too long to be known stays unknown. The space round a value does not count."""
    longest = _longest_text(readers)
    if not readers:  # an id, which must only stay apart from the others
        return F.when(F.octet_length(text) > longest, F.sha2(text, 256)).otherwise(text)
    trimmed = F.regexp_replace(text, rf"^{_SPACE}++|(?<!{_SPACE}){_SPACE}++\z", "")
    cut = F.when(
        F.length(trimmed) > longest, F.concat(F.substring(trimmed, 1, longest), F.lit("…"))
    )
    is_long = (F.octet_length(text) > longest) & (F.length(text) > longest)  # the first is quick
    return F.when(is_long, cut.otherwise(trimmed)).otherwise(text)
