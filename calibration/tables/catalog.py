"""What the catalog knows of a table, and how to spell things in its SQL."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from calibration.classic import jvm
from calibration.errors import InputError, shown
from calibration.outages import is_outage
from calibration.spark.columns import nullable
from calibration.spark.failures import short_cause
from calibration.storage.buckets import plain_path
from calibration.tables import connectors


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
    """The folder of a table, or of `name PARTITION (...)`. None for a view."""
    details = details_of(session, name)
    folder = details.get("Location", "")
    if "/" not in folder:
        return None
    # Spark 3 prints a URI for a table of its own kind, and Spark 4 and the connectors a path.
    is_uri = session.version.startswith("3.") and "Created Time" in details
    return plain_path(folder if is_uri else quote(folder, safe="/:"))


def quoted(name: str) -> str:
    """An output's name as SQL takes it."""
    if not re.fullmatch(r"([\w-]+\.)*\w+", name, re.ASCII):
        raise InputError(f"{shown(name)} is not a table's name.\nWrite table:database.name.")
    return ".".join(f"`{part}`" for part in name.split("."))


@contextmanager
def _looking_up(session: SparkSession, name: str) -> Iterator[None]:
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        if is_outage(error):
            raise
        advice = connectors.advice(session, str(error), name) or "Check the name."
        raise InputError(f"Cannot use the table {name}: {short_cause(error)}\n{advice}") from error


def provider_of(session: SparkSession, name: str) -> str | None:
    """The format of an output table, or None if there is no such table yet."""
    with _looking_up(session, name):
        if not session.catalog.tableExists(quoted(name)):
            return None
        return details_of(session, quoted(name)).get("Provider", "view").lower()


def folder_of_output(session: SparkSession, name: str) -> str | None:
    """Say where an output table lies, or would lie. None in a database with no location."""
    database, _, table = name.rpartition(".")
    with _looking_up(session, name):
        if session.catalog.tableExists(quoted(name)):
            return location_of(session, quoted(name))
        home = session.catalog.getDatabase(quoted(database or session.catalog.currentDatabase()))
    if not home.locationUri:
        return None
    folder = plain_path(home.locationUri) if home.catalog == "spark_catalog" else home.locationUri
    return f"{folder.rstrip('/')}/{table.lower()}"


def as_ddl(schema: T.StructType) -> str:
    """Columns as CREATE TABLE takes them, with every name quoted that needs it, nested ones too."""
    return str(
        jvm.java().org.apache.spark.sql.types.DataType.fromJson(nullable(schema).json()).toDDL()
    )


def as_sql_text(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
