"""The Spark session of a command. Whatever spark-submit or spark-defaults.conf set is kept."""

import io
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from calibration.errors import InputError, listed
from calibration.settings import secrets
from calibration.spark import launch
from calibration.spark.compat import is_classic

_DEFAULTS = {
    "spark.master": "local[*]",
    "spark.driver.maxResultSize": "8g",  # the sample has its own limit
    "spark.python.sql.dataFrameDebugging.enabled": "false",  # or each column costs calls to the JVM
    "spark.sql.execution.arrow.maxRecordsPerBatch": "16384",
    # The default from Spark 4 on. Spark 3.5 would refuse a date before 1582.
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.int96RebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.parquet.int96RebaseModeInWrite": "CORRECTED",
    "spark.ui.showConsoleProgress": "false",
}
_LOCAL_DEFAULTS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
}
_READ_AT_START = ("spark.hadoop.", "spark.master", "spark.app.", "spark.jars", "spark.executorEnv.")
_log = logging.getLogger("leafcal")


def start(settings: Mapping[str, str], *, catalog: bool, verbose: bool) -> SparkSession:
    """The running session, or a new one. `catalog` asks for Hive's, in which tables last."""
    if SparkContext._active_spark_context:
        running = SparkSession.builder.getOrCreate()
        _apply(running, settings)
        return running
    start_jvm(settings, verbose=verbose)
    conf = SparkConf()
    for key, value in {**_DEFAULTS, **settings}.items():
        conf.setIfMissing(key, value)
    secrets.remember_among(dict(conf.getAll()))
    if str(conf.get("spark.master")).startswith("local"):
        for key, value in _LOCAL_DEFAULTS.items():
            conf.setIfMissing(key, value)
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if workers_python := conf.get("spark.pyspark.python"):
        # pyspark reads the variable alone: it is spark-submit that turns the setting into it.
        os.environ["PYSPARK_PYTHON"] = workers_python
    if catalog:
        conf.setIfMissing("spark.sql.catalogImplementation", "hive")
    if not _is_submitted() and "spark.app.name" not in settings:
        conf.setAppName("leafcal")
    if not verbose and _has_stock_logging(SparkContext._jvm):
        conf.setIfMissing("spark.log.level", "ERROR")
    return SparkSession.builder.config(conf=conf).getOrCreate()


def _apply(running: SparkSession, settings: Mapping[str, str]) -> None:
    """Only SQL's settings can change once a session runs, and not all of those."""
    fixed = []
    for key, value in settings.items():
        if running.conf.get(key, None) == value:
            continue
        with suppress(AnalysisException):
            if not key.startswith(_READ_AT_START):
                running.conf.set(key, value)
                continue
        fixed.append(key)
    if fixed:
        _log.warning("Spark is already running, so these settings do not apply: %s", listed(fixed))


def active(needed_for: str) -> SparkSession:
    """The caller's own session, which must be a classic one."""
    running = SparkSession.getActiveSession() or SparkSession._instantiatedSession
    if running is None or not is_classic(running):
        raise InputError(
            f"{needed_for} needs an active classic Spark session.\n"
            "Start one; or, on Spark Connect, do that step yourself and pass the DataFrame."
        )
    return running


def start_jvm(settings: Mapping[str, str], *, verbose: bool) -> None:
    if not _is_submitted() and not SparkContext._gateway:
        launch.launch(settings, verbose=verbose)
    SparkContext._ensure_initialized()


@contextmanager
def overriding(session: SparkSession, settings: Mapping[str, str]) -> Iterator[None]:
    """Change settings for a block, and then put back what the session had."""
    before = {key: session.conf.get(key, None) for key in settings}
    for key, value in settings.items():
        session.conf.set(key, value)
    try:
        yield
    finally:
        for key, earlier in before.items():
            if earlier is None:
                session.conf.unset(key)
            else:
                session.conf.set(key, earlier)


def _is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _has_stock_logging(java: Any) -> bool:
    """Whether nobody has given Spark a log4j file."""
    log4j = java.org.apache.logging.log4j.LogManager.getContext(False).getConfiguration()
    source = log4j.getConfigurationSource().getLocation()
    return source is None or "log4j2-defaults" in source


class JvmStderr(io.StringIO):
    """spark-submit's own stderr. It merges a Python driver's into stdout, where the result goes."""

    def write(self, text: str) -> int:
        SparkContext._ensure_initialized()
        java: Any = SparkContext._jvm
        java.System.err.print(text)
        return len(text)


def tasks_done() -> str:
    """How far Spark's running stages are, for a progress line."""
    context = SparkContext._active_spark_context
    if not context or not getattr(context, "_jsc", None):  # another thread may be starting it
        return ""
    tracker = context.statusTracker()
    stages = [stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage]
    total = sum(stage.numTasks for stage in stages)
    return f"{sum(stage.numCompletedTasks for stage in stages)}/{total} tasks" if total else ""
