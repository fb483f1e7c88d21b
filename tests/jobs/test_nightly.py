"""The nightly job in Python, and `--result`."""

import json
import pickle
from contextlib import suppress
from datetime import date
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pyspark.errors import PySparkException

import calibration
from calibration import GateError, InputError

GATE = "max_feature_psi<0.1"


@pytest.fixture(scope="module")
def feed(spark, files):
    return spark.read.parquet(str(files["input"]))


def settings_of(spark):
    """All settings, or none where the server does not list them."""
    with suppress(PySparkException):
        return spark.sql("SET").collect()
    return None


def test_publish_gate_and_history(spark, routes, feed, files, model, this_year, leafcal, tmp_path):
    out, before = tmp_path / "out", settings_of(spark)
    summary = calibration.publish(
        feed, model, out, run_date=date(2025, 1, 1), gate=GATE, keep="plan"
    )
    with pytest.raises(GateError, match=r"(?s)failed for 'age'.*not published") as stopped:
        calibration.publish(
            feed.withColumn("age", feed["age"] * 12), model, out, run_date="2025-01-01", gate=GATE
        )
    assert pickle.loads(pickle.dumps(stopped.value)).summary["drifted"] == ["age"]
    scores = pd.read_parquet(out).sort_values("customer_id")
    assert_array_equal(scores["probability"], model.predict(this_year)["probability"])
    assert summary == json.loads((out / "run_date=2025-01-01/_LEAFCAL").read_text())

    by_path = calibration.publish(*files.values(), out, run_date="2025-01-02", where="age > 30")
    assert (by_path["route"], by_path["rows"]) == (routes[-1], (this_year["age"] > 30).sum())
    assert settings_of(spark) == before
    leafcal("history", input=out, report="history")
    texts = ["model", "drifted", "failed_gates", "replaced_model_id"]
    texts += ["model_change", "parent_model_id"]
    expected = pd.read_csv("history/history.csv", dtype=dict.fromkeys(texts, str))
    expected = expected.fillna(dict.fromkeys(texts, ""))
    pd.testing.assert_frame_equal(calibration.history(out), expected, check_dtype=False)


def test_a_folders_history_needs_no_session(monkeypatch):
    monkeypatch.setattr("calibration.classic.jvm.context", lambda: None)
    scores = Path(__file__).parents[1] / "saved/release-1.1.0/scores"
    assert calibration.history(scores)["rows"].sum() == len(pd.read_parquet(scores))


def test_drift_is_the_same_on_pandas_a_dataframe_and_a_path(spark, model, this_year, tmp_path):
    rows = this_year.assign(
        plan=this_year["plan"].replace("annual", "new"), age=this_year["age"] + 30
    )
    pd.concat([rows] * 3).to_parquet(path := tmp_path / "rows")
    tables = (pd.read_parquet(path), spark.read.parquet(str(path)).repartition(3), path)
    local, *others = (calibration.drift(table, model, gate=GATE) for table in tables)
    assert local["features"]["plan"]["unseen_share"] == (rows["plan"] == "new").mean()
    assert local["mean_probability"] == pytest.approx(model.predict(rows)["probability"].mean())
    assert not local["gates"][0]["passed"]
    for other in others:
        assert (other["features"], other["psi"]) == (local["features"], local["psi"])
        assert other["expected_auc"] == pytest.approx(local["expected_auc"], rel=1e-12)
    assert [file.name for file in tmp_path.iterdir()] == ["rows"]


def test_drift_of_several_models_and_of_no_rows(model, files, this_year):
    summary = calibration.drift(this_year, {"a": model, "b": files["model"]}, gate="b.rows>5000")
    assert [(gate["model"], gate["passed"]) for gate in summary["gates"]] == [("b", False)]
    assert calibration.drift(this_year[:0], model)["mean_probability"] is None


def test_what_cannot_be_published_is_refused(feed, files, model, this_year, tmp_path):
    out = tmp_path / "out"
    for table, output, options, message in [
        (this_year, out, {}, "pandas frame"),
        (feed, files["input"], {}, "overlaps"),
        (feed, out, {"run_date": "01/02/2025"}, "Write it as 2024-01-31"),
        (feed, out, {"if_exists": "append"}, "'replace' or 'fail'"),
        (feed, out, {"where": "age < 0"}, "allow_empty=True"),
        (feed.withColumn("age", feed["plan"]), out, {}, "'age' must hold numbers"),
    ]:
        with pytest.raises(InputError, match=message):
            calibration.publish(table, model, output, **options)
    assert not list(tmp_path.iterdir())


def test_a_path_serves_wherever_a_model_does(files, model, this_year):
    by_path = calibration.score(this_year, {"a": str(files["model"])})
    assert_array_equal(by_path["a_probability"], model.predict(this_year)["probability"])
    assert (
        calibration.evaluate(this_year, model=files["model"]).metrics["model_id"] == model.model_id
    )


@pytest.mark.parametrize(
    ("flags", "status", "error"),
    [
        ({}, 0, None),
        ({"gate": "rows<5"}, 3, "Gate rows<5 failed"),
        ({"where": "assert_true(age < 0, 'down') IS NULL"}, 1, "down"),
        ({"model": "missing"}, 2, "does not exist"),
        ({"set": "sample.rows=5"}, 2, "Unknown setting"),
        ({"config": "missing.yaml"}, 2, "does not exist"),
        ({"gaet": "rows<5"}, 2, "--gaet"),
    ],
)
@pytest.mark.jvm
def test_the_result_file_has_every_outcome(flags, status, error, leafcal, files, mounted, tmp_path):
    (mounted / ".2025-01-01.json.crc").unlink(missing_ok=True)  # Hadoop's, of the last case's file
    (path := mounted / "2025-01-01.json").write_text('{"status": 0, "error": null}')
    given = files | {"output": tmp_path / "out", "result": "viewfs://test/data/{run_date}.json"}
    outcome = leafcal("score", run_date="2025-01-01", status=status, **given | flags)
    result = json.loads(path.read_text())
    said = result.pop("error")
    assert (result.pop("status"), result) == (status, json.loads(outcome.out or "{}"))
    assert error in said if error else said is None


def test_a_result_is_gone_while_the_job_runs_and_replaces_no_input(
    leafcal, files, monkeypatch, tmp_path
):
    def interrupted(*_):
        assert not Path("result.json").exists()
        raise KeyboardInterrupt

    monkeypatch.setattr("calibration.jobs.score.publish", interrupted)
    Path("result.json").write_text("{}")
    Path("job.yaml").write_text("result: result.json")
    leafcal("score", config="job.yaml", output="out", status=130, **files)
    assert not Path("result.json").exists()
    for path in (files["model"], "job.yaml", "out/result.json"):
        assert (
            "overlaps"
            in leafcal("score", config="job.yaml", output="out", result=path, status=2, **files).err
        )
    assert files["model"].exists()
