"""The manual's command on a real YARN, with everything on HDFS, against local runs."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
from numpy.testing import assert_array_equal

from calibration.cli.demo_table import customers
from tests.lake.servers import ROOT, free_port, wait_for

trial = pytest.mark.trial
MANUAL = re.search(
    r"^spark-submit --master yarn.*?(?=^```)", (ROOT / "docs/clusters.md").read_text(), re.S | re.M
)[0].strip()
RESULT = "hdfs:///jobs/result.json"
MANY_ROWS = 3_000_000
QUICK_START = """
spark.driver.defaultJavaOptions -XX:TieredStopAtLevel=1
spark.executor.defaultJavaOptions -XX:TieredStopAtLevel=1
"""
TRAINING = "--label churned --id customer_id --set forest.params.n_estimators=20"


class Yarn:
    """A folder with dist/ and jobs/ alone, from which to submit."""

    def __init__(self, hadoop, home):
        self.hadoop, self.home = hadoop, home
        self.environment = {key: value for key, value in os.environ.items() if "PYTHON" not in key}
        self.environment |= {
            "HADOOP_CONF_DIR": str(hadoop.home / "conf"),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "SPARK_CONF_DIR": str(home / "spark"),
            "SPARK_LOCAL_IP": "127.0.0.1",
        }
        (home / "spark").mkdir()
        (home / "spark/spark-defaults.conf").write_text(QUICK_START)
        packaging = self.environment | {"PYTHON": sys.executable}
        subprocess.run([ROOT / "scripts/package", home / "dist"], check=True, env=packaging)
        shutil.copytree(ROOT / "jobs", home / "jobs")
        self.peaks, self.files_in_use = {}, set()

    def dfs(self, *arguments):
        command = [ROOT / "scripts/hdfs", "dfs", *map(str, arguments)]
        return subprocess.check_output(command, env=self.environment, cwd=self.home, text=True)

    def fetch(self, folder):
        shutil.rmtree(self.home / "fetched", ignore_errors=True)
        self.dfs("-get", folder, "fetched")
        return self.home / "fetched"

    def start(self, command):
        with (self.home / "log").open("w") as log:
            options = {"env": self.environment, "cwd": self.home, "stdout": log, "stderr": log}
            return subprocess.Popen(command, shell=True, **options)

    def finish(self, job, status=0):
        """Watch the containers until the job ends, and give its result."""
        deadline = time.monotonic() + 600
        while job.poll() is None:
            assert time.monotonic() < deadline
            self.watch()
            time.sleep(0.3)
        assert bool(job.returncode) == bool(status), (self.home / "log").read_text()[-5000:]
        result = json.loads(self.dfs("-cat", RESULT))
        assert result["status"] == status, result
        return result

    def run(self, arguments, mode="cluster", status=0):
        return self.finish(self.start(submitting(arguments, mode)), status)

    def containers(self, role):
        """The JVMs that run a class."""
        found = []
        for process in self.hadoop.process.children(recursive=True):
            with suppress(psutil.Error):
                if process.name() == "java" and any(role in word for word in process.cmdline()):
                    found.append(process)
        return found

    def watch(self):
        """Memory is counted as YARN does: the resident sizes of a container's processes."""
        for role in ("ApplicationMaster", "ExecutorBackend"):
            for jvm in self.containers(role):
                with suppress(psutil.Error):
                    pythons = jvm.children(recursive=True)
                    python = sum(process.memory_info().rss for process in pythons)
                    sizes = {role: jvm.memory_info().rss + python, f"{role}'s Python": python}
                    self.peaks |= {key: max(sizes[key], self.peaks.get(key, 0)) for key in sizes}
                    for process in pythons:
                        maps = Path(f"/proc/{process.pid}/maps")
                        with suppress(OSError):
                            self.files_in_use |= set(re.findall(r"/.*", maps.read_text()))


def submitting(arguments, mode="cluster"):
    """The manual's command, with another job."""
    command = MANUAL.partition("jobs/score.py")[0].replace("mode cluster", f"mode {mode}")
    if mode == "client":
        command += f"--conf spark.pyspark.driver.python={sys.executable} "
    return f"{command} jobs/{arguments} --result {RESULT}"


@pytest.fixture(scope="module")
def yarn(hadoop, tmp_path_factory, model, this_year):
    started = Yarn(hadoop, home := tmp_path_factory.mktemp("yarn"))
    (home / "staged/feed/2025-03-01").mkdir(parents=True)
    this_year.to_parquet(home / "staged/feed/2025-03-01/a.parquet", row_group_size=500)
    model.save(home / "staged/churn.model")
    shutil.copy(ROOT / "conf/nightly-yarn.yaml", home / "staged")
    started.dfs("-put", "staged", "/jobs")
    return started


def test_the_manuals_command(yarn, model, this_year):
    result = yarn.finish(yarn.start(MANUAL))
    assert (result["rows"], result["model_id"]) == (2000, model.model_id)
    scores = pd.read_parquet(yarn.fetch("/jobs/scores/run_date=2025-03-01"))
    assert_array_equal(
        scores.sort_values("customer_id")["probability"], model.predict(this_year)["probability"]
    )
    assert any("environment.tar.gz/packages/numba" in path for path in yarn.files_in_use)
    assert not [path for path in yarn.files_in_use if path.startswith((str(ROOT), sys.prefix))]


@trial
@pytest.mark.parametrize("mode", ["cluster", "client"])
def test_each_job_gives_what_a_local_run_does(mode, yarn, leafcal, files):
    feed, home = "--input hdfs:///jobs/feed/2025-03-01", f"hdfs:///{mode}"
    local = {"input": files["input"], "model": "model"}
    trained = yarn.run(f"train.py {feed} {TRAINING} --model {home}/model", mode)
    assert trained["model_id"] == leafcal("train", *TRAINING.split(), **local).json["model_id"]

    yarn.run(f"score.py {feed} --model {home}/model --output {home}/scores --reasons 2", mode)
    leafcal("score", output=(here := Path("scores").resolve()), reasons=2, **local)
    pd.testing.assert_frame_equal(
        *(
            pd.read_parquet(folder).sort_values("customer_id", ignore_index=True)
            for folder in (yarn.fetch(f"{home}/scores"), here)
        ),
        check_exact=True,
    )

    metrics = yarn.run(f"evaluate.py {feed} --model {home}/model --report {home}/report", mode)
    expected = leafcal("evaluate", report="report", **local).json["columns"]["probability"]
    assert metrics["columns"]["probability"] == pytest.approx(expected, abs=1e-9)
    assert "<img" in (yarn.fetch(f"{home}/report") / "report.html").read_text()


@trial
def test_the_result_tells_failures_apart(yarn):
    nightly = "score.py --config hdfs:///jobs/nightly-yarn.yaml --run-date"
    assert "rows<5 failed" in yarn.run(f"{nightly} 2025-03-01 --gate 'rows<5'", status=3)["error"]
    assert "2025-03-09" in yarn.run(f"{nightly} 2025-03-09", status=2)["error"]
    down = f"hdfs://127.0.0.1:{free_port()}/feed"
    assert "refused" in yarn.run(f"{nightly} 2025-03-01 --input {down}", status=1)["error"]
    lost = yarn.run(f"train.py --input hdfs:///jobs/feed {TRAINING} --model churn.model", status=2)
    assert "would be deleted with its container" in lost["error"]


@trial
def test_airflow_does_not_retry_bad_input(yarn, tmp_path):
    if not (airflow := os.environ.get("LEAFCAL_AIRFLOW")):
        pytest.skip("LEAFCAL_AIRFLOW does not name the airflow command")
    (tmp_path / "dags").mkdir()
    shutil.copy(ROOT / "examples/airflow_dags.py", tmp_path / "dags")
    environment = yarn.environment | {
        "AIRFLOW_HOME": str(tmp_path),
        "LEAFCAL_JOB": str(yarn.home),
        "PATH": f"{yarn.environment['PATH']}:{ROOT}/scripts",  # for `hdfs`
    }
    subprocess.run([airflow, "db", "migrate"], env=environment, check=True, capture_output=True)
    for day in ("2025-03-01", "2025-03-09"):
        command = [airflow, "dags", "test", "leafcal_nightly_score_on_yarn", day]
        run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "hdfs:///jobs/feed/2025-03-09" in run.stdout + run.stderr
    with closing(sqlite3.connect(tmp_path / "airflow.db")) as database:
        tries = database.execute("SELECT state, try_number FROM task_instance")
        assert sorted(tries) == [("failed", 1), ("success", 1)]


@pytest.fixture(scope="module")
def large_feed(yarn):
    (yarn.home / "large").mkdir()
    for part in range(12):
        rows = customers(MANY_ROWS // 12, seed=part, first_id=part * MANY_ROWS // 12)
        rows.to_parquet(yarn.home / f"large/{part}.parquet")
    yarn.dfs("-put", "large", "/large")
    return "--input hdfs:///large"


@trial
@pytest.mark.parametrize("role", ["ExecutorBackend", "ApplicationMaster"])
def test_each_row_counts_once_though_a_container_is_killed(role, yarn, large_feed):
    log = yarn.hadoop.home / "log"
    command = submitting(
        f"score.py {large_feed} --model hdfs:///jobs/churn.model --output /{role}/out"
    )
    small_tasks = "maxAppAttempts=2 --conf spark.sql.files.maxPartitionBytes=4m"
    job = yarn.start(command.replace("maxAppAttempts=1", small_tasks))
    third_file = re.compile(rf"(?s)(cmd=create\s+src=/{role}/\S+/part-.*?){{3}}")
    wait_for(lambda: third_file.search(log.read_text()), seconds=300)
    yarn.containers(role)[0].kill()
    assert yarn.finish(job)["rows"] == MANY_ROWS
    fetched = yarn.fetch(f"/{role}")
    assert [path.name for path in fetched.iterdir()] == ["out"]
    ids = pd.read_parquet(fetched / "out")["customer_id"]
    assert_array_equal(ids.sort_values(), range(MANY_ROWS))
    if role == "ApplicationMaster":
        assert re.search(r"appattempt_\w+_000002", log.read_text())


@trial
@pytest.mark.parametrize(
    "job",
    [
        "score.py --model hdfs:///jobs/churn.model --output /memory/scores --reasons 3",
        "evaluate.py --model hdfs:///jobs/churn.model --report hdfs:///memory/report --by plan",
        "train.py --model hdfs:///memory/model --label churned --id customer_id",
    ],
    ids=lambda job: job.partition(".")[0],
)
def test_containers_stay_within_what_the_manual_asks_for(job, yarn, large_feed, monkeypatch):
    """That is 1 GB of heap and 1 GB beside it, and 3 GB beside it for a driver that trains."""
    monkeypatch.delitem(yarn.environment, "SPARK_CONF_DIR")
    yarn.peaks.clear()
    beside = 3 if job.startswith("train") else 1
    command = submitting(f"{job} {large_feed}")
    command = command.replace("driver.memoryOverhead=1g", f"driver.memoryOverhead={beside}g")
    yarn.finish(yarn.start(command))
    print({role: f"{size / 2**20:.0f} MB" for role, size in yarn.peaks.items()})
    assert yarn.peaks["ExecutorBackend"] < 2 * 2**30
    assert yarn.peaks["ApplicationMaster"] < (1 + beside) * 2**30


@trial
@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_the_cluster_passes_on_a_status_and_leaves_nothing(stop, lake, tmp_path):
    script = ROOT / "scripts/cluster"
    here = 'test -f "$HADOOP_CONF_DIR/yarn-site.xml" && touch "$MARK"'
    options = {"cwd": tmp_path, "env": os.environ | {"MARK": "up"}, "stdin": subprocess.PIPE}
    with subprocess.Popen([script, "sh", "-c", f"{here}; exec cat"], **options) as process:
        wait_for((tmp_path / "up").exists)
        family = psutil.Process(process.pid).children(recursive=True)
        getattr(process, stop)()
        assert process.wait() == {"terminate": 143, "kill": -9}[stop]
    assert not psutil.wait_procs(family, timeout=20)[1]
