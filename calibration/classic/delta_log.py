"""What only Delta's private classes tell of a table."""

import json

from pyspark.sql import SparkSession

from calibration.classic import jvm

# The marks of a column that is generated, is an identity, or has a default.
_FILLED = {"delta.generationExpression", "delta.identity.start", "CURRENT_DEFAULT"}


def filled_columns(session: SparkSession, folder: str) -> list[str]:
    """Name the columns that a Delta table fills itself when a write leaves them out."""
    delta_log = jvm.java().org.apache.spark.sql.delta.DeltaLog
    snapshot = delta_log.forTable(jvm.java_session(session), folder).unsafeVolatileSnapshot()
    fields = json.loads(snapshot.metadata().schemaString())["fields"]
    return [field["name"] for field in fields if _FILLED.intersection(field["metadata"])]
