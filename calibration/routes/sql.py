"""A model as a function for Spark SQL."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from calibration.errors import InputError
from calibration.parts import ModelParts
from calibration.parts.scorer import Predicted
from calibration.routes.scorers import ship
from calibration.scoring.added_columns import to_arrow
from calibration.scoring.rows import Batch, ScoredBatch
from calibration.spark import clock, compat


def register(session: SparkSession, name: str, model: ModelParts) -> None:
    """Register a function that gives the probability, or a map of each of several classes'.

    It takes one struct, as SQL cannot check the order of a list of features. It stays
    deterministic, because Spark allows no other kind inside an aggregate.
    """
    get_scorer = ship(session, model)
    zone = session.conf.get(clock.ZONE_SETTING)
    positive = model.positive
    gives_map = bool(model.scorer.classes) and positive is None

    def probability(rows: pa.RecordBatch | pd.DataFrame) -> pa.Array:
        scorer = get_scorer()
        predicted = ScoredBatch(Batch.of_table(rows, scorer.features), scorer, positive).predicted
        if gives_map:
            return _as_maps(predicted, scorer.classes)
        return to_arrow(predicted.probability)

    def require_struct(rows: object) -> None:
        if not isinstance(rows, pa.StructArray | pd.DataFrame):
            raise InputError(
                f"The function {name} takes one struct that holds the features.\n"
                f"Call it as {name}(struct(*))."
            )

    def with_arrow(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        for rows in batches:
            require_struct(rows)
            yield probability(pa.RecordBatch.from_struct_array(rows))

    def with_pandas(batches: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
        for rows in batches:
            require_struct(rows)
            clock.refuse_shifted_times(rows, get_scorer().readers, zone)
            yield probability(rows).to_pandas(maps_as_pydicts="strict")

    result_type = "map<string,double>" if gives_map else "double"
    with compat.quietly():
        if compat.has_arrow_udf(session):
            udf = F.arrow_udf(with_arrow, result_type)  # type: ignore[attr-defined]
        else:
            udf = F.pandas_udf(with_pandas, result_type)  # type: ignore[attr-defined]
        session.udf.register(name, udf)


def _as_maps(predicted: Predicted, classes: Sequence[str]) -> pa.Array:
    """Give each row a map from class to probability, or null if it lacks a score."""
    n_rows = len(predicted.probability)
    is_null = np.append(np.isnan(predicted.probability), False)
    starts = pa.array(np.arange(n_rows + 1, dtype=np.int32) * len(classes), mask=is_null)
    keys = pa.array(classes).take(np.tile(np.arange(len(classes)), n_rows))
    return pa.MapArray.from_arrays(starts, keys, predicted.probabilities.T.ravel())
