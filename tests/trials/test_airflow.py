"""examples/airflow_dags.py, under `airflow dags test`."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import calibration
from tests.test_examples import write_months

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.trial


@pytest.fixture
def feed(tmp_path):
    """Lay out the job's folder, with a model of 2024 in use, and give a night's rows."""
    if not os.environ.get("LEAFCAL_AIRFLOW"):
        pytest.skip("LEAFCAL_AIRFLOW does not name the airflow command")
    shutil.copytree(ROOT / "conf", tmp_path / "conf")
    rows = write_months(tmp_path)
    model = calibration.train(
        rows,
        "churned",
        id="customer_id",
        time="snapshot",
        horizon="1m",
        as_of="2025-01-01",
        forest_params={"n_estimators": 100, "num_leaves": 8},
    )
    model.save(tmp_path / "models/live/2025-01-02.model")
    return rows.tail(5000).drop(columns=["churned", "snapshot"])


@pytest.fixture
def run(feed, tmp_path):
    """Give a function that runs a DAG for a day, and gives its status and log."""
    airflow = os.environ["LEAFCAL_AIRFLOW"]
    environment = os.environ | {
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(tmp_path / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "PYSPARK_PYTHON": str(Path(airflow).with_name("python")),
        "LEAFCAL_JOB": str(tmp_path),
        "LEAFCAL_COMMAND": str(Path(sys.executable).with_name("leafcal")),
    }
    (tmp_path / "dags").mkdir()
    shutil.copy(ROOT / "examples/airflow_dags.py", tmp_path / "dags")

    subprocess.run([airflow, "db", "migrate"], env=environment, check=True, capture_output=True)

    def run(name, day):
        command = [airflow, "dags", "test", f"leafcal_{name}", day]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=500)
        return done.returncode, done.stdout + done.stderr

    return run


def deliver(rows, home, day):
    (home / "feed" / day).mkdir(parents=True)
    rows.to_parquet(home / "feed" / day / "a.parquet")


def tries(home, task):
    with closing(sqlite3.connect(home / "airflow/airflow.db")) as database:
        query = "SELECT state, try_number FROM task_instance WHERE task_id = ?"
        return sorted(database.execute(query, [task]))


def test_the_nights_pass_and_a_failed_gate_is_not_retried(run, feed, tmp_path):
    deliver(feed, tmp_path, "2025-03-02")
    deliver(feed.assign(monthly_fee=feed["monthly_fee"] * 100), tmp_path, "2025-03-03")
    for name, task in (("score", "score"), ("score_in_python", "publish")):
        status, log = run(f"nightly_{name}", "2025-03-02")
        assert status == 0, log[-3000:]
        status, log = run(f"nightly_{name}", "2025-03-03")
        assert status
        assert "max_feature_psi<0.1 failed" in log
        assert tries(tmp_path, task) == [("failed", 1), ("success", 1)]
    assert len(pd.read_parquet(tmp_path / "paying-scores")) == (feed["monthly_fee"] > 0).sum()
    assert "stopped" in (tmp_path / "reports/history/history.csv").read_text()


def test_a_stale_model_is_refreshed_and_can_be_rolled_back(run, feed, tmp_path):
    first, second = (tmp_path / f"models/live/2025-{day}.model" for day in ("01-02", "03-02"))
    model_ids = set()
    for _ in range(2):  # a rerun starts from the same parent, and not from its own model
        status, log = run("monthly_refresh", "2025-03-02")
        assert status
        assert "periods.abs_z<4 failed" in log
        assert tries(tmp_path, "check") == [("failed", 1)]
        assert tries(tmp_path, "refresh") == [("success", 1)], log[-3000:]
        model_ids.add(calibration.load(second).model_id)
    assert len(model_ids) == 1
    assert calibration.load(second).describe()["parent"] == calibration.load(first).model_id
    # The log runs to May, but on that day February's was the last mature snapshot.
    metrics = json.loads((tmp_path / "reports/2025-03-02/metrics.json").read_text())
    assert metrics["periods"][-1]["value"] == "2025-02-01"

    for day in ("2025-03-02", "2025-03-03", "2025-03-04"):
        if day == "2025-03-04":
            second.rename(tmp_path / "models/withdrawn.model")
        deliver(feed, tmp_path, day)
        status, log = run("nightly_score", day)
        assert status == 0, log[-3000:]
    changes = pd.read_csv(tmp_path / "reports/history/history.csv")["model_change"].fillna("")
    assert changes.tolist() == ["", "refresh", "roll-back"]
