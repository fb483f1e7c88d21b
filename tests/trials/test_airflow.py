"""examples/airflow_dags.py, under `airflow dags test`."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.trial


def test_the_dags_pass_and_a_failed_gate_is_not_retried(model, this_year, tmp_path):
    if not (airflow := os.environ.get("LEAFCAL_AIRFLOW")):
        pytest.skip("LEAFCAL_AIRFLOW does not name the airflow command")
    shutil.copytree(ROOT / "conf", tmp_path / "conf")
    model.save(tmp_path / "models/churn.model")
    for folder in ("feed/2025-03-02", "feed/2025-03-03", "leavers"):
        (tmp_path / folder).mkdir(parents=True)
    feed = this_year.drop(columns="churned")
    feed.to_parquet(tmp_path / "feed/2025-03-02/a.parquet")
    feed.assign(monthly_fee=feed["monthly_fee"] * 100).to_parquet(
        tmp_path / "feed/2025-03-03/a.parquet"
    )
    leavers = this_year.query("churned == 1")[["customer_id", "churned"]]
    leavers.to_csv(tmp_path / "leavers/2025-03-02.csv", index=False)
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

    def run(*arguments):
        return subprocess.run(
            [airflow, *arguments], env=environment, capture_output=True, text=True, timeout=500
        )

    for arguments in (
        ("db", "migrate"),
        ("dags", "test", "leafcal_nightly_score", "2025-03-02"),
        ("dags", "test", "leafcal_nightly_score_in_python", "2025-03-02"),
        ("dags", "test", "leafcal_monthly_check", "2025-05-01"),
    ):
        done = run(*arguments)
        assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    for page in ("history/history.html", "2025-03-02/report.html"):
        assert (tmp_path / "reports" / page).exists()

    paying = pd.read_parquet(tmp_path / "paying-scores")
    assert len(paying) == (feed["monthly_fee"] > 0).sum()

    for name, task in (("score", "score"), ("score_in_python", "publish")):
        failed = run("dags", "test", f"leafcal_nightly_{name}", "2025-03-03")
        assert failed.returncode
        assert "max_feature_psi<0.1 failed" in failed.stdout + failed.stderr
        with closing(sqlite3.connect(tmp_path / "airflow/airflow.db")) as database:
            tries = database.execute(
                "SELECT state, try_number FROM task_instance WHERE task_id = ?", [task]
            )
            assert sorted(tries) == [("failed", 1), ("success", 1)]
    assert "stopped" in (tmp_path / "reports/history/history.csv").read_text()
