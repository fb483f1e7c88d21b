"""The Spark session of a command. Whatever spark-submit or spark-defaults.conf set is kept."""

import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from calibration.errors import InputError
from calibration.spark.compat import is_classic
from calibration.values import secrets

_JAVA = 17
_GET_JAVA = (
    f"Install Java {_JAVA} or later (apt install openjdk-{_JAVA}-jre-headless, brew install "
    f"openjdk@{_JAVA}, or from adoptium.net), or point JAVA_HOME at it."
)
_DEFAULTS = {
    "spark.master": "local[*]",
    "spark.driver.maxResultSize": "8g",  # the sample has its own limit
    "spark.python.sql.dataFrameDebugging.enabled": "false",  # or each column costs calls to the JVM
    "spark.sql.execution.arrow.maxRecordsPerBatch": "16384",
    # The default from Spark 4 on. Spark 3.5 would refuse a date before 1582.
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.int96RebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.ui.showConsoleProgress": "false",
}
# Large pages make hash tables quicker. A JVM that lacks them ignores the option.
_JVM_OPTIONS = "-XX:+IgnoreUnrecognizedVMOptions -XX:+UseTransparentHugePages"
_LOCAL_DEFAULTS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
}


def start(settings: Mapping[str, str], *, catalog: bool, verbose: bool) -> SparkSession:
    """The running session, or a new one. `catalog` asks for Hive's, in which tables last."""
    if SparkContext._active_spark_context:
        return SparkSession.builder.getOrCreate()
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


def active() -> SparkSession:
    """The caller's own session, which must be a classic one."""
    running = SparkSession.getActiveSession() or SparkSession._instantiatedSession
    if running is None or not is_classic(running):
        raise InputError(
            "Scoring a path or a table's name needs an active classic Spark session.\n"
            "Start one; or, on Spark Connect, read the table yourself and pass the DataFrame."
        )
    return running


def start_jvm(settings: Mapping[str, str], *, verbose: bool) -> None:
    if not _is_submitted() and not SparkContext._gateway:
        _launch(settings, verbose=verbose)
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


def _has_stock_logging(jvm: Any) -> bool:
    """Whether nobody has given Spark a log4j file."""
    logging = jvm.org.apache.logging.log4j.LogManager.getContext(False).getConfiguration()
    source = logging.getConfigurationSource().getLocation()
    return source is None or "log4j2-defaults" in source


def _launch(settings: Mapping[str, str], *, verbose: bool) -> None:
    """Start the JVM with its chatter in a scratch file, unless it is asked for."""
    # Anyone on the machine can read a command line, so secrets follow once the JVM runs.
    hidden = {key: value for key, value in settings.items() if secrets.is_secret(key)}
    conf = SparkConf(loadDefaults=False).setAll(
        [(key, settings[key]) for key in settings if key not in hidden]
    )
    os.environ.setdefault("SPARK_DRIVER_MEMORY", "2g")  # the weakest of the ways to set it
    os.environ.setdefault("SPARK_SUBMIT_OPTS", _JVM_OPTIONS)
    with tempfile.TemporaryFile() as chatter:
        streams = {"stdout": 2} if verbose else {"stdout": chatter, "stderr": chatter}
        try:
            gateway = launch_gateway(conf, streams)
        except Exception as error:
            require_java()
            chatter.seek(0)
            said = chatter.read().decode(errors="replace").strip().splitlines()
            cause = [line for line in said if not line.startswith(("\t", "WARNING"))][-3:]
            raise InputError("\n".join(["Spark did not start.", *cause])) from error
    SparkContext._ensure_initialized(gateway=gateway)
    for key, value in hidden.items():
        gateway.jvm.System.setProperty(key, value)


def require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(os.path.join(home, "bin", "java") if home else "java")
    said = java and subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    if not (version := re.search(r'version "(?:1\.)?(\d+)', said or "")):
        raise InputError(f"Spark needs Java, and none was found. {_GET_JAVA}")
    if int(version[1]) < _JAVA:
        raise InputError(f"Java {version[1]} is too old for Spark. {_GET_JAVA}")


class JvmStderr(io.StringIO):
    """spark-submit's own stderr. It merges a Python driver's into stdout, where the result goes."""

    def write(self, text: str) -> int:
        SparkContext._ensure_initialized()
        jvm: Any = SparkContext._jvm
        jvm.System.err.print(text)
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
