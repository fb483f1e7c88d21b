"""A quicker trip to Python for the UDF route, on a session that a command may adjust.

Spark measures a batch after every row, unless its limit in bytes is the largest int. Without that
limit a batch is bounded by its rows alone, so no column of unknown width may cross.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.features import Feature
from calibration.routes import udf
from calibration.routes.batches import Batches, WorkerScores
from calibration.routes.shipping import ship_scoring
from calibration.scoring import ModelSet
from calibration.spark.columns import named
from calibration.spark.session import overriding

_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"
_ROWS = "spark.sql.execution.arrow.maxRecordsPerBatch"
_NO_LIMIT = str(2**31 - 1)
# Spark's columnar way into an Arrow UDF is slower than its way by rows.
_QUICK = {_BYTES: _NO_LIMIT, "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled": "false"}
_MOST_BYTES = 2**27
_SPACE = r"[\p{Z}\x09-\x0d\x1c-\x1f\x85]"  # what Python strips
_FIXED_WIDTH = (T.BooleanType, T.IntegralType, T.FloatType, T.DoubleType, T.DateType)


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


def is_quick(session: SparkSession) -> bool:
    return session.conf.get(_BYTES, None) == _NO_LIMIT


def inputs_of(frame: DataFrame, scoring: ModelSet) -> dict[str, Column]:
    """What crosses to Python. Where batches have no limit in bytes, long text is cut first."""
    inputs = udf.inputs_of(frame, scoring)
    if not is_quick(frame.sparkSession):
        return inputs
    schema, readers = frame.schema, scoring.readers(frame.columns)
    return {
        name: _shortened(column, readers[name])
        if isinstance(schema[name].dataType, T.StringType)
        else column
        for name, column in inputs.items()
    }


def can_send_whole_batches(frame: DataFrame, scoring: ModelSet, kept: Sequence[str]) -> bool:
    """Those are the quickest to send, but the kept columns must then cross too."""
    schema, n_inputs = frame.schema, len(scoring.readers(frame.columns))
    is_narrow = all(isinstance(schema[name].dataType, _FIXED_WIDTH) for name in kept)
    return is_quick(frame.sparkSession) and is_narrow and n_inputs >= max(1, len(kept) - 2)


def score_whole_batches(
    frame: DataFrame, scoring: ModelSet, kept: Sequence[str], accumulator: Any
) -> WorkerScores:
    schema, inputs = frame.schema, inputs_of(frame, scoring)
    score_batch = ship_scoring(frame.sparkSession, scoring, list(inputs), accumulator)
    n_kept = len(kept)

    def scored(batches: Batches) -> Batches:
        for batch in batches:
            arrays = [*batch.columns[:n_kept], *score_batch(batch.columns[n_kept:], len(batch))]
            yield pa.RecordBatch.from_arrays(arrays, [f"c{n}" for n in range(len(arrays))])

    crossing = [*map(named, kept), *inputs.values()]
    work = frame.select(*(column.alias(f"c{n}") for n, column in enumerate(crossing)))
    types = {name: schema[name].dataType for name in kept}
    return WorkerScores(work, scored, types, scoring, {})


def _longest_text(readers: Sequence[Feature]) -> int:
    """No longer text is a number, a time or, in any of Unicode's forms, a known category."""
    return max([128, *(4 * len(text) for feature in readers for text in feature.categories)])


def _shortened(text: Column, readers: Sequence[Feature]) -> Column:
    """Text that is too long to be known stays unknown. The space round a value does not count."""
    longest = _longest_text(readers)
    trimmed = F.regexp_replace(text, rf"^{_SPACE}++|(?<!{_SPACE}){_SPACE}++\z", "")
    cut = F.when(
        F.length(trimmed) > longest, F.concat(F.substring(trimmed, 1, longest), F.lit("…"))
    )
    is_long = (F.octet_length(text) > longest) & (F.length(text) > longest)  # the first is quick
    return F.when(is_long, cut.otherwise(trimmed)).otherwise(text)
