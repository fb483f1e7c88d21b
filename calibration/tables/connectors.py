"""Spark's connectors for Delta and Iceberg: whether one is there, and how to add it."""

import re

from pyspark.sql import SparkSession

from calibration.classic import jvm
from calibration.classic.disk import files_at
from calibration.errors import InputError

# For each minor version of Spark: its Scala, and the connectors' releases that were built for it.
_RELEASES = {
    "3.5": ("2.12", "delta-spark_2.12:3.3.2", "1.10.0"),
    "4.0": ("2.13", "delta-spark_2.13:4.0.0", "1.10.0"),
    "4.1": ("2.13", "delta-spark_4.1_2.13:4.4.1", "1.12.0"),
}
_SETTINGS = {
    "delta": (
        "spark.sql.extensions=io.delta.sql.DeltaSparkSessionExtension and "
        "spark.sql.catalog.spark_catalog=org.apache.spark.sql.delta.catalog.DeltaCatalog"
    ),
    "iceberg": "spark.sql.catalog.NAME=org.apache.iceberg.spark.SparkCatalog",
}
_MISSING = re.compile(
    r"(?i)(?:find the data source: |find catalog plugin .*?|ClassNotFound.*?)(delta|iceberg)"
)
TABLE_FORMATS = tuple(_SETTINGS)


def how_to_add(session: SparkSession, table_format: str) -> str:
    minor = ".".join(session.version.split(".")[:2])
    scala, delta, iceberg = _RELEASES.get(
        minor, ("2.13", f"delta-spark_{minor}_2.13:VERSION", "VERSION")
    )
    package = {
        "delta": f"io.delta:{delta}",
        "iceberg": f"org.apache.iceberg:iceberg-spark-runtime-{minor}_{scala}:{iceberg}",
    }[table_format]
    which = "" if minor in _RELEASES else f" (the release for Spark {minor})"
    return f"Add {package}{which} to spark.jars.packages,\nand set {_SETTINGS[table_format]}."


def require(session: SparkSession, table_format: str, table: str) -> None:
    sources = jvm.java().org.apache.spark.sql.execution.datasources.DataSource
    try:
        sources.lookupDataSource(table_format, jvm.state_of(session).conf())
    except Exception:  # the class differs between versions of Spark
        raise InputError(
            f"{table} needs Spark's {table_format.title()} connector, which is not there.\n"
            + how_to_add(session, table_format)
        ) from None


def format_of_catalog(session: SparkSession, table: str) -> str | None:
    """`iceberg` where a name lies in a catalog that holds nothing else."""
    catalog, *rest = table.split(".")
    plugin = str(session.conf.get(f"spark.sql.catalog.{catalog}", "")) if rest else ""
    if not plugin.endswith("iceberg.spark.SparkCatalog"):
        return None
    require(session, "iceberg", f"table:{table}")
    return "iceberg"


def advice(session: SparkSession, error_text: str, table: str | None) -> str | None:
    """What to add, where an error or a table's name shows that a connector is missing."""
    if missing := _MISSING.search(error_text):
        return how_to_add(session, missing[1].lower())
    catalog, *rest = (table or "").split(".")
    if (
        len(rest) > 1
        and catalog != "spark_catalog"
        and not session.conf.get(f"spark.sql.catalog.{catalog}", None)
    ):
        return (
            f"Spark has no catalog {catalog}. If it is Iceberg's: {how_to_add(session, 'iceberg')}"
        )
    return None


def is_delta_folder(path: str) -> bool:
    return files_at(path).exists(f"{path.rstrip('/')}/_delta_log")
