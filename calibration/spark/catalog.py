"""What the catalog knows of a table, and how to spell things in its SQL."""

from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import types as T

from calibration.spark.columns import nullable
from calibration.spark.location import plain_path


def details_of(session: SparkSession, described: str) -> dict[str, str]:
    """What the catalog says of a table, or of `name PARTITION (...)`."""
    rows = session.sql(f"DESCRIBE TABLE EXTENDED {described}").collect()
    found: dict[str, str] = {}
    for name, value, _ in rows:  # the details follow the columns, and so win
        if name == "# Storage Information":  # the table's own, after a partition's
            break
        found[name] = value
    return found


def location_of(session: SparkSession, name: str) -> str | None:
    """None for a view."""
    folder = details_of(session, name).get("Location", "")
    return plain_path(folder) if "/" in folder else None


def as_ddl(session: SparkSession, schema: T.StructType) -> str:
    """Columns as CREATE TABLE takes them, with every name quoted that needs it, nested ones too."""
    jvm: Any = session._jvm
    return str(jvm.org.apache.spark.sql.types.DataType.fromJson(nullable(schema).json()).toDDL())


def as_sql_text(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
