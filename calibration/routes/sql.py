"""A model as a function for Spark SQL."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from calibration.errors import InputError
from calibration.parts import ModelParts
from calibration.routes.shipping import ship
from calibration.spark import clock, compat


def register(session: SparkSession, name: str, model: ModelParts) -> None:
    """The function takes one struct, as SQL cannot check the order of a list of features.

    It stays deterministic, because Spark allows no other kind inside an aggregate.
    """
    shipped = ship(session, model)
    zone = session.conf.get(clock.ZONE_SETTING)

    positive = model.positive
    classes = model.scorer.classes if positive is None else ()

    def probability(rows: pa.RecordBatch | pd.DataFrame) -> pa.Array:
        scorer = shipped()
        found = scorer.predict(scorer.read(rows), len(rows), positive)
        if not classes:
            return pa.array(found.probability, from_pandas=True)
        is_missing = np.append(np.isnan(found.probability), False)
        starts = pa.array(np.arange(len(rows) + 1, dtype=np.int32) * len(classes), mask=is_missing)
        keys = pa.array(classes).take(np.tile(np.arange(len(classes)), len(rows)))
        return pa.MapArray.from_arrays(starts, keys, found.probabilities.T.ravel())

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
            clock.refuse_shifted_times(rows, shipped().readers, zone)
            yield probability(rows).to_pandas(maps_as_pydicts="strict")

    kind = "map<string,double>" if classes else "double"
    with compat.quietly():
        if compat.has_arrow_udf(session):
            udf = F.arrow_udf(with_arrow, kind)  # type: ignore[attr-defined]
        else:
            udf = F.pandas_udf(with_pandas, kind)  # type: ignore[attr-defined]
        session.udf.register(name, udf)
