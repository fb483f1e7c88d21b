"""Two Airflow 3 DAGs: score every night, and check the scores once a month.

Copy this file into Airflow's folder of DAGs. LEAFCAL_JOB names the folder that holds conf/, the
model and the feed, and LEAFCAL_COMMAND the `leafcal` of the environment that it is installed in.
"""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta

from airflow.sdk import dag, task
from airflow.sdk.exceptions import AirflowFailException

JOB = os.environ.get("LEAFCAL_JOB", "/srv/churn")
LEAFCAL = os.environ.get("LEAFCAL_COMMAND", f"{JOB}/.venv/bin/leafcal")
OUTCOMES_TAKE = timedelta(days=60)  # until it is known who has left
BAD_INPUT, GATE_FAILED = 2, 3
SHARED = {
    "start_date": datetime(2025, 1, 1, tzinfo=UTC),
    "catchup": False,
    "default_args": {"retries": 2, "retry_delay": timedelta(minutes=10)},
}


def leafcal(*arguments: str) -> dict:
    """Run a command. Only status 1, such as a store that is down, can end otherwise on a retry."""
    run = subprocess.run([LEAFCAL, *arguments], cwd=JOB, capture_output=True, text=True)
    print(run.stderr)
    if run.returncode in (BAD_INPUT, GATE_FAILED):
        raise AirflowFailException(run.stderr.rpartition("leafcal: ")[2])
    run.check_returncode()
    return json.loads(run.stdout)


@dag(schedule="30 2 * * *", **SHARED)
def leafcal_nightly_score():
    @task
    def score(dag_run=None) -> int:
        day = (dag_run.logical_date or dag_run.run_after).date()
        return leafcal("score", "--config", "conf/nightly-score.yaml", "--run-date", str(day))[
            "rows"
        ]

    @task
    def history() -> None:
        leafcal("history", "--input", "scores", "--report", "reports/history")

    score() >> history()


@dag(schedule="0 6 1 * *", **SHARED)
def leafcal_monthly_check():
    @task
    def check(dag_run=None) -> str:
        day = (dag_run.logical_date or dag_run.run_after).date() - OUTCOMES_TAKE
        metrics = leafcal("evaluate", "--config", "conf/monthly-check.yaml", "--run-date", str(day))
        return metrics["columns"]["probability"]["verdict"]

    check()


leafcal_nightly_score()
leafcal_monthly_check()
