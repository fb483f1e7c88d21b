"""Airflow 3 DAGs: score every night, in one of three ways, and check and refresh once a month.

Copy this file into Airflow's folder of DAGs. LEAFCAL_JOB names the folder that holds conf/, the
models and the tables, and LEAFCAL_COMMAND the `leafcal` of the environment that it is installed in.

The models in use lie in models/live/, each named for the day on which it came, as in
2025-01-02.model. A run takes the latest from before its own day, so a rerun or a replay of an old
date takes the model that the first run took.

- To start, or to bring in a new forest, copy the approved model there under today's date.
- To roll back, move the bad model and any later ones out of that folder, and clear the nights that
  they scored. Do not rerun their refresh until its cause is mended, or it makes them again.
"""

import json
import os
import subprocess
import uuid
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from airflow.sdk import dag, task

try:
    from airflow.sdk.exceptions import AirflowFailException
except ImportError:  # before Airflow 3.2
    from airflow.exceptions import AirflowFailException

JOB = os.environ.get("LEAFCAL_JOB", "/srv/churn")
LEAFCAL = os.environ.get("LEAFCAL_COMMAND", f"{JOB}/.venv/bin/leafcal")
SPARK_SUBMIT = """spark-submit --master yarn --deploy-mode cluster
    --py-files dist/leafcal.zip --archives dist/environment.tar.gz#environment
    --conf spark.pyspark.python=./environment/bin/python
    --conf spark.executor.memoryOverhead=1g --conf spark.driver.memoryOverhead=1g
    --conf spark.yarn.maxAppAttempts=1"""
LOG_LAGS = timedelta(days=1)  # until the log of cancellations holds all of a day's
BAD_INPUT, GATE_FAILED = 2, 3
SHARED = {
    "start_date": datetime(2025, 1, 1, tzinfo=UTC),
    "catchup": False,
    "default_args": {"retries": 2, "retry_delay": timedelta(minutes=10)},
}


def day_of(dag_run) -> date:
    return (dag_run.logical_date or dag_run.run_after).date()


def model_for(day: date) -> str:
    """Give the path of the latest model that came before this day."""
    live = Path(JOB, "models/live")
    earlier = [path for path in live.glob("????-??-??.model") if path.stem < str(day)]
    if not earlier:
        raise AirflowFailException(f"{live} holds no model from before {day}.")
    return str(max(earlier))


def leafcal(*arguments: str) -> dict:
    """Run a command. Only status 1, such as a store that is down, is worth a retry."""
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
        day = day_of(dag_run)
        flags = [f"--run-date={day}", f"--model={model_for(day)}"]
        return leafcal("score", "--config=conf/nightly-score.yaml", *flags)["rows"]

    @task
    def history() -> None:
        leafcal("history", "--input", "scores", "--report", "reports/history")

    # A teardown also runs after a night that was stopped, and the DAG's run still fails.
    score() >> history().as_teardown()


@dag(schedule="30 2 * * *", **SHARED)
def leafcal_nightly_score_in_python():
    """For a feed that needs some PySpark first. Airflow's own Python must have leafcal."""

    @task
    def publish(dag_run=None) -> int:
        from pyspark.sql import SparkSession

        import calibration

        day = day_of(dag_run)
        with SparkSession.builder.getOrCreate() as spark:
            feed = spark.read.parquet(f"{JOB}/feed/{day}").where("monthly_fee > 0")
            try:
                summary = calibration.publish(
                    feed,
                    model_for(day),
                    f"{JOB}/paying-scores",
                    run_date=day,
                    gate="max_feature_psi<0.1",
                )
            except (calibration.InputError, calibration.GateError) as error:
                raise AirflowFailException(str(error)) from error
        return summary["rows"]

    publish()


@dag(schedule="30 2 * * *", **SHARED)
def leafcal_nightly_score_on_yarn():
    """In cluster mode spark-submit gives 1 for any failure, and `--result` tells them apart.

    This one keeps to the model that its settings name, on HDFS.
    """

    @task
    def submit(dag_run=None) -> int:
        day = day_of(dag_run)
        result_uri = f"hdfs:///jobs/results/{day}-{uuid.uuid4().hex}.json"  # never an earlier try's
        command = f"{SPARK_SUBMIT} jobs/score.py --config hdfs:///jobs/nightly-yarn.yaml"
        subprocess.run([*command.split(), f"--run-date={day}", f"--result={result_uri}"], cwd=JOB)
        # With no result, the driver was killed or never started, and that is worth a retry.
        result = json.loads(subprocess.check_output(["hdfs", "dfs", "-cat", result_uri]))
        if result["status"] in (BAD_INPUT, GATE_FAILED):
            raise AirflowFailException(result["error"])
        if result["status"]:
            raise RuntimeError(result["error"])
        return result["rows"]

    submit()


# The snapshot of the 1st has its outcome on the next 1st, and the log holds that day on the 2nd.
@dag(schedule="0 6 2 * *", max_active_runs=1, **SHARED)
def leafcal_monthly_refresh():
    """Judge the model in use on the months that have matured, and refresh it on them.

    A failed gate fails `check` and the DAG's run, so that someone reads the report. It does not
    hold up `refresh`, which is the usual cure. Incomplete labels stop both, and the model stays.
    """

    def dates(day: date) -> list[str]:
        # With no --as-of, a replay would see later outcomes, and a stalled log would go unnoticed.
        return [f"--run-date={day}", f"--as-of={day - LOG_LAGS}"]

    @task
    def check(dag_run=None) -> None:
        day = day_of(dag_run)
        flags = [*dates(day), f"--model={model_for(day)}"]
        leafcal("evaluate", "--config=conf/monthly-check.yaml", *flags)

    @task
    def refresh(dag_run=None) -> dict:
        day = day_of(dag_run)
        flags = [*dates(day), f"--from={model_for(day)}"]
        return leafcal("calibrate", "--config=conf/monthly-refresh.yaml", *flags)["refresh"]

    check()
    refresh()


leafcal_nightly_score()
leafcal_nightly_score_in_python()
leafcal_nightly_score_on_yarn()
leafcal_monthly_refresh()
