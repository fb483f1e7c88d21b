"""The JVM that a command launches."""

import os
import subprocess
import sys

import pytest

SHOW_OPTION = """
from pyspark import SparkContext
from calibration.classic import launch
launch.launch({}, verbose=False)
print(SparkContext._jvm.System.getProperty("arrow.enable_unsafe_memory_access"))
"""
USERS = "-XX:+UseSerialGC -Darrow.enable_unsafe_memory_access=false"


@pytest.mark.parametrize("chosen_in", [None, "JAVA_TOOL_OPTIONS", "spark-defaults.conf"])
@pytest.mark.slow
def test_the_users_own_options_win(chosen_in, tmp_path):
    environment = os.environ | {"SPARK_CONF_DIR": str(tmp_path), "SPARK_LOCAL_IP": "127.0.0.1"}
    del environment["SPARK_SUBMIT_OPTS"]
    if chosen_in == "spark-defaults.conf":
        (tmp_path / chosen_in).write_text(f"spark.driver.extraJavaOptions {USERS}")
    elif chosen_in:
        environment[chosen_in] = USERS
    shown = subprocess.check_output([sys.executable, "-c", SHOW_OPTION], env=environment, text=True)
    assert shown.strip() == ("false" if chosen_in else "true")
