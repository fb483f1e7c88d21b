"""Change a session's settings for a while."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pyspark.sql import SparkSession

# A cluster may be set to skip files that it cannot read, and would then score part of a table.
_SKIPPING = ("spark.sql.files.ignoreCorruptFiles", "spark.sql.files.ignoreMissingFiles")
# Spark 4 measures an Arrow batch after every row, unless this limit is its largest int.
BYTE_LIMIT, NO_LIMIT = "spark.sql.execution.arrow.maxBytesPerBatch", str(2**31 - 1)


def left_unset(session: SparkSession, settings: Mapping[str, str]) -> dict[str, str]:
    """Give those of the settings for which the user has chosen no value."""
    return {key: value for key, value in settings.items() if session.conf.get(key, None) is None}


@contextmanager
def overriding(session: SparkSession, settings: Mapping[str, str]) -> Iterator[None]:
    """Change settings for a block, and then put back what the session had.

    One that already has its value is left alone, so blocks in two threads leave nothing behind.
    """
    now = {key: session.conf.get(key, None) for key in settings}
    before = {key: value for key, value in now.items() if value != settings[key]}
    for key in before:
        session.conf.set(key, settings[key])
    try:
        yield
    finally:
        for key, earlier in before.items():
            if earlier is None:
                session.conf.unset(key)
            else:
                session.conf.set(key, earlier)


def against_skipping(session: SparkSession) -> dict[str, str]:
    """Give the settings that keep a session from skipping damaged or missing files, if it would.

    A reader's own options do not reach the files of a view, a Hive table or a Delta table.
    """
    return {key: "false" for key in _SKIPPING if str(session.conf.get(key)).lower() == "true"}
