"""Launch the JVM, with options that suit one short job. The user's own options always win."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from pyspark import SparkConf
from pyspark.java_gateway import launch_gateway

from calibration.classic import jvm
from calibration.errors import InputError
from calibration.settings import secrets

_JAVA = 17
_GET_JAVA = (
    f"Install Java {_JAVA} or later (apt install openjdk-{_JAVA}-jre-headless, brew install "
    f"openjdk@{_JAVA}, or from adoptium.net), or point JAVA_HOME at it."
)
_VARIABLE = "SPARK_SUBMIT_OPTS"
_OPTIONS = (
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:+UseTransparentHugePages",  # hash tables are quicker
    "-XX:+UseParallelGC",  # a batch job needs throughput, and no short pauses
    "-Darrow.enable_unsafe_memory_access=true",  # no check of bounds for each value
    "-XX:MetaspaceSize=256m",  # or loading Spark's classes causes four full collections
    # Twenty times the usual counts. Code that runs for each row reaches them at once, while
    # optimising Spark's planner would take a quarter of a short job's CPU time.
    "-XX:Tier4InvocationThreshold=100000",
    "-XX:Tier4MinInvocationThreshold=12000",
    "-XX:Tier4CompileThreshold=300000",
    "-XX:Tier4BackEdgeThreshold=800000",
)
_FOR_FEW_ROWS = "-XX:TieredStopAtLevel=1"  # the quick compiler alone
# The JVM reads these before its command line, where leafcal's options would beat them.
_USERS_VARIABLES = (_VARIABLE, "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")


def launch(settings: Mapping[str, str], *, verbose: bool, has_few_rows: bool = False) -> None:
    # Anyone on the machine can read a command line, so secrets follow once the JVM runs.
    hidden = {key: value for key, value in settings.items() if secrets.is_secret(key)}
    conf = SparkConf(loadDefaults=False).setAll(
        [(key, settings[key]) for key in settings if key not in hidden]
    )
    os.environ.setdefault("SPARK_DRIVER_MEMORY", "2g")  # the weakest of the ways to set it
    options = [*_OPTIONS, _FOR_FEW_ROWS] if has_few_rows else _OPTIONS
    gateway = _tuned_gateway(conf, options, verbose) or _gateway(conf, verbose)
    jvm.connect(gateway)
    for key, value in hidden.items():
        gateway.jvm.System.setProperty(key, value)


def _tuned_gateway(conf: SparkConf, options: Sequence[str], verbose: bool) -> Any:
    """None if the user tunes the JVM.

    A collector that is chosen in one of Spark's own files shows only as a JVM that does not start.
    """
    given = [os.environ.get(name, "") for name in _USERS_VARIABLES]
    given.append(conf.get("spark.driver.extraJavaOptions") or "")
    if _VARIABLE in os.environ or re.search("-XX:|-Darrow", " ".join(given)):
        return None
    os.environ[_VARIABLE] = " ".join(options)
    try:
        return _gateway(conf, verbose)
    except InputError:
        return None
    finally:
        del os.environ[_VARIABLE]


def _gateway(conf: SparkConf, verbose: bool) -> Any:
    """The JVM's chatter goes to a scratch file, unless it is asked for."""
    with tempfile.TemporaryFile() as chatter:
        streams = {"stdout": 2} if verbose else {"stdout": chatter, "stderr": chatter}
        try:
            return launch_gateway(conf, streams)
        except Exception as error:
            require_java()
            chatter.seek(0)
            said = chatter.read().decode(errors="replace").strip().splitlines()
            cause = [line for line in said if not line.startswith(("\t", "WARNING"))][-3:]
            raise InputError("\n".join(["Spark did not start.", *cause])) from error


def require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(os.path.join(home, "bin", "java") if home else "java")
    said = java and subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    if not (version := re.search(r'version "(?:1\.)?(\d+)', said or "")):
        raise InputError(f"Spark needs Java, and none was found. {_GET_JAVA}")
    if int(version[1]) < _JAVA:
        raise InputError(f"Java {version[1]} is too old for Spark. {_GET_JAVA}")
