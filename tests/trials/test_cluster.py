"""A real standalone master and two workers, whose Python has nothing installed."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pyspark
import pytest
from numpy.testing import assert_allclose

from calibration.cli.demo_table import customers
from tests.lake.servers import wait_for

pytestmark = pytest.mark.trial
ROOT, SPARK = Path(__file__).parents[2], Path(pyspark.__file__).parent
QUICK = ["--set", "forest.params.n_estimators=20", "--label", "churned", "--id", "customer_id"]


class Cluster:
    def __init__(self, home):
        self.home, self.processes = home, []
        subprocess.run(
            [ROOT / "scripts/package", home],
            check=True,
            env=os.environ | {"PYTHON": sys.executable},
        )
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "bare"], check=True)
        self.environment = {
            "PATH": f"{home}/bare/bin:{os.environ['PATH']}",
            "SPARK_HOME": str(SPARK),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_SCALA_VERSION": "2.12" if pyspark.__version__ < "4" else "2.13",
            "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
            # These choose BLAS's routines, and so the last bits of a model.
            **{name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")},
        }
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"spark://127.0.0.1:{port}"
        self._start("master.Master", "ALIVE", "--port", port)
        for name in "ab":
            self._start(
                "worker.Worker", "registered", "-c", 1, "-m", "1g", "-d", home / name, self.url
            )

    def _start(self, role, ready, *arguments):
        log = self.home / f"{len(self.processes)}.log"
        command = [
            SPARK / "bin/spark-class",
            f"org.apache.spark.deploy.{role}",
            "--host",
            "127.0.0.1",
            "--webui-port",
            0,
        ]
        with log.open("w") as file:
            self.processes.append(
                psutil.Popen(
                    list(map(str, [*command, *arguments])), env=self.environment, stderr=file
                )
            )
        wait_for(lambda: ready in log.read_text())

    def submit(self, job, *arguments):
        command = [
            *(SPARK / "bin/spark-submit", "--master", self.url, "--conf", "spark.ui.enabled=false"),
            *("--py-files", self.home / "leafcal.zip"),
            *("--archives", f"{self.home}/environment.tar.gz#environment"),
            *("--conf", "spark.pyspark.python=./environment/bin/python"),
            *("--conf", f"spark.pyspark.driver.python={sys.executable}"),
            *(ROOT / f"jobs/{job}.py", *arguments),
        ]
        return subprocess.Popen(
            list(map(str, command)), env=self.environment, cwd=self.home, stdout=subprocess.PIPE
        )

    def executors(self):
        return [child for worker in self.processes[1:] for child in worker.children()]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    started = Cluster.__new__(Cluster)
    try:
        started.__init__(tmp_path_factory.mktemp("cluster"))
        yield started
    finally:
        for process in reversed(started.processes):
            process.terminate()
            process.wait()


def result(job):
    out, _ = job.communicate(timeout=600)
    assert job.returncode == 0
    return json.loads(out)


def test_the_cluster_gives_the_results_of_local_mode(
    cluster, leafcal, files, model, this_year, tmp_path
):
    trained = result(
        cluster.submit("train", "--input", files["input"], "--model", tmp_path / "a", *QUICK)
    )
    assert trained == leafcal("train", *QUICK, input=files["input"], model="b").json

    given = ["--input", files["input"], "--model", files["model"]]
    for route in ("udf", "direct"):
        result(cluster.submit("score", *given, "--output", tmp_path / route, "--route", route))
        scores = pd.read_parquet(route).sort_values("customer_id")
        assert_allclose(scores["probability"], model.predict(this_year)["probability"], 0, 1e-12)
    figures = result(cluster.submit("evaluate", *given, "--report", tmp_path / "there"))["columns"]
    local = leafcal("evaluate", *given, report="here").json["columns"]
    assert figures["probability"] == pytest.approx(local["probability"], abs=1e-9)


def test_every_row_comes_out_once_though_an_executor_is_killed(cluster, files, tmp_path):
    customers(1_500_000).to_parquet(tmp_path / "rows", row_group_size=100_000)
    job = cluster.submit(
        "score",
        "--input",
        tmp_path / "rows",
        "--model",
        files["model"],
        "--output",
        tmp_path / "out",
        "--route",
        "udf",
    )

    def is_writing(executor):
        """Its Python workers write the files."""
        with suppress(psutil.NoSuchProcess):
            family = executor.children(recursive=True)
            return any("/part-" in file.path for worker in family for file in worker.open_files())
        return False

    def writing():
        return list(filter(is_writing, cluster.executors()))

    wait_for(writing)[0].kill()
    assert result(job)["rows"] == 1_500_000
    assert sorted(pd.read_parquet(tmp_path / "out")["customer_id"]) == list(range(1, 1_500_001))


def test_xgboost_trains_on_two_executors(cluster, last_year, tmp_path):
    """Here the executors have this Python, which has xgboost."""
    last_year.to_parquet(tmp_path / "rows")
    command = [
        *(SPARK / "bin/spark-submit", "--master", cluster.url, "--conf", "spark.ui.enabled=false"),
        *("--conf", f"spark.pyspark.python={sys.executable}"),
        *(
            ROOT / "examples/xgboost_on_a_cluster.py",
            tmp_path / "rows",
            tmp_path / "out",
            "127.0.0.1",
        ),
    ]
    subprocess.run(command, env=cluster.environment, cwd=cluster.home, check=True, timeout=600)
    scores = pd.read_parquet(tmp_path / "out")
    assert len(scores) == len(last_year)
    assert scores["probability"].mean() == pytest.approx(last_year["churned"].mean(), abs=0.04)
    assert scores["score"].mean() > 1.15 * scores["probability"].mean()
