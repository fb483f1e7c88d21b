"""Spark Connect."""

import os
import subprocess
import sys
from pathlib import Path

import pyspark
import pytest


@pytest.mark.skipif(pyspark.__version__ < "4", reason="Spark 3.5 ships without the Connect server")
@pytest.mark.slow
def test_connect_gives_the_results_of_pandas(files, tmp_path):
    script = Path(__file__).with_name("over_connect.py")
    run = subprocess.run(
        [sys.executable, script, files["input"], files["model"]],
        cwd=tmp_path,
        # With SPARK_TESTING, the server takes any free port.
        env=os.environ
        | {"SPARK_TESTING": "1", "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "connect agrees" in run.stdout, run.stderr[-3000:]
