"""The JVM that a command launches."""

import os
import subprocess
import sys

import pytest

SHOW_COLLECTOR = """
from pyspark import SparkContext
from calibration.spark import launch
launch.launch({}, verbose=False)
print(SparkContext._jvm.java.lang.management.ManagementFactory.getRuntimeMXBean().getInputArguments())
"""


@pytest.mark.parametrize("chosen_in", [None, "JAVA_TOOL_OPTIONS", "spark-defaults.conf"])
@pytest.mark.slow
def test_the_users_collector_wins(chosen_in, tmp_path):
    environment = os.environ | {"SPARK_CONF_DIR": str(tmp_path), "SPARK_LOCAL_IP": "127.0.0.1"}
    del environment["SPARK_SUBMIT_OPTS"]
    if chosen_in == "spark-defaults.conf":
        (tmp_path / chosen_in).write_text("spark.driver.extraJavaOptions -XX:+UseSerialGC")
    elif chosen_in:
        environment[chosen_in] = "-XX:+UseSerialGC"
    shown = subprocess.check_output(
        [sys.executable, "-c", SHOW_COLLECTOR], env=environment, text=True
    )
    assert ("UseSerialGC" in shown, "UseParallelGC" in shown) == (bool(chosen_in), not chosen_in)
