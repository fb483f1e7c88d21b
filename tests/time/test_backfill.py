"""`score` over a range of dates."""

import json
import signal
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import calibration
from calibration import GateError, InputError, cli
from calibration.jobs import backfill_result, score, session
from calibration.jobs.endings import Ending
from calibration.tables.publish.folder import FolderOutput

DATES = ["2024-02-28", "2024-02-29", "2024-03-01"]
RANGE = "2024-02-28..2024-03-01"


@pytest.fixture(scope="module")
def days(this_year):
    return {date: this_year[100 * index :][: 100 - index] for index, date in enumerate(DATES)}


@pytest.fixture
def flags(days, files, tmp_path):
    for date, rows in days.items():
        rows.to_parquet(tmp_path / f"{date}.parquet")
    return {
        "input": tmp_path / "{run_date}.parquet",
        "model": files["model"],
        "output": tmp_path / "scores",
        "run_date": RANGE,
    }


def published(folder):
    return sorted(path.name.removeprefix("run_date=") for path in Path(folder).glob("run_date=*"))


def statuses(result):
    return [night["status"] for night in result["nights"]]


def test_each_date_ends_by_itself_with_one_opening_of_the_model(
    leafcal, flags, days, model, monkeypatch
):
    opened, load = [], session.load_model
    monkeypatch.setattr(session, "load_model", lambda path: opened.append(path) or load(path))
    Path("2024-02-29.parquet").unlink()
    outcome = leafcal("score", **flags, gate="rows<100", result="{run_date}.json", status=2)

    nights = outcome.json["nights"]
    assert [night["run_date"] for night in nights] == DATES
    assert (statuses(outcome.json), outcome.json["rows"], len(opened)) == ([3, 2, 0], 98, 1)
    assert "2024-02-29.parquet" in nights[1]["error"]
    assert "Not published: 2 of 3 dates" in outcome.err
    for night in nights:
        own = json.loads(Path(f"{night['run_date']}.json").read_text())
        assert {"run_date": night["run_date"], **own} == night
    scores = pd.read_parquet("scores").sort_values("customer_id")
    assert_array_equal(scores["probability"], model.predict(days[DATES[2]])["probability"])
    history = calibration.history(flags["output"])
    assert history["status"].tolist() == ["stopped", "published"]


def test_publish_takes_a_range_and_raises_once_all_dates_have_run(spark, days, model, tmp_path):
    pd.concat(days, names=["day"]).reset_index("day").to_parquet(tmp_path / "rows", index=False)
    feed, out = spark.read.parquet(str(tmp_path / "rows")), tmp_path / "scores"
    by_day = {"where": "day = '{run_date}'"}
    with pytest.raises(GateError, match="Not published: 1 of 2 dates") as stopped:
        calibration.publish(
            feed, model, out, run_date="2024-02-28..2024-02-29", gate="rows<100", **by_day
        )
    assert statuses(stopped.value.summary) == [3, 0]
    with pytest.raises(InputError, match="2024-03-02:\n  The input is empty") as refused:
        calibration.publish(feed, model, out, run_date="2024-03-02..2024-03-02", **by_day)
    assert statuses(refused.value.summary) == [2]
    result = calibration.publish(feed, model, out, run_date="2024-03-01..2024-03-01", **by_day)
    assert (result["rows"], published(out)) == (98, DATES[1:])


def test_each_date_has_its_own_model_and_output(leafcal, flags):
    Path("2024-02-29.model").symlink_to(flags["model"])
    flags |= {"model": "{run_date}.model", "output": Path("{run_date}-scores").absolute()}
    result = leafcal("score", **flags, status=2).json
    assert statuses(result) == [2, 0, 2]
    assert published("2024-02-29-scores") == ["2024-02-29"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"run_date": "2024-03-01..2024-02-28"}, f"ends before it begins. Write it as {RANGE}"),
        ({"run_date": "2024-02-28.."}, "both of its ends"),
        ({"run_date": "2024-02-28..2024-02-30"}, "both of its ends"),
        ({"run_date": "2024-02-28...2024-03-01"}, "both of its ends"),
        ({"run_date": "2014-01-01..2024-01-01"}, "3,653, and the limit is 2,000"),
        ({"input": "2024-02-28.parquet"}, "the same rows would be published under all 3 dates"),
        ({"input": "absent", "where": "day = '{run_date}'"}, "absent"),
        ({"model": "absent.model"}, "absent.model"),
        ({"gate": "features.nothing.psi<1"}, "which no model has"),
        ({"output": "2024-03-01.parquet"}, "is a file"),
    ],
)
def test_a_fault_of_every_date_is_refused_once(leafcal, flags, changes, words):
    if "output" in changes:  # a JVM keeps the working directory that it started in
        changes = {"output": Path(changes["output"]).absolute()}
    outcome = leafcal("score", **flags | changes, result="result.json", status=2)
    result = json.loads(Path("result.json").read_text())
    assert words in result["error"]
    assert ("nights" in result, outcome.out, published("scores")) == (False, "", [])


@pytest.mark.parametrize("command", ["train", "calibrate", "evaluate", "history"])
def test_other_commands_refuse_a_range(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main([command, "--input", "{run_date}", "--run-date", RANGE])
    assert "Only score takes a range" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("number", "step", "expected"),
    [(signal.SIGTERM, "commit", [0, 1, 1]), (signal.SIGINT, "stage", [1, 1, 1])],
)
def test_a_signal_stops_the_run_but_not_a_commit(
    leafcal, flags, monkeypatch, number, step, expected
):
    do_step = getattr(FolderOutput, step)

    def signalled(*arguments):
        try:
            signal.raise_signal(number)
        except KeyboardInterrupt:
            raise RuntimeError("as py4j may put it") from None
        return do_step(*arguments)

    monkeypatch.setattr(FolderOutput, step, signalled)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        leafcal("score", **flags, result="result.json", status=1)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, earlier)
    result = json.loads(Path("result.json").read_text())
    assert statuses(result) == expected
    assert result["nights"][-1]["error"] == "Not run, as the run was interrupted."
    assert published("scores") == DATES[: expected.count(0)]


def test_an_outage_spares_the_other_dates_unless_the_session_is_lost(spark, flags, monkeypatch):
    tried = []

    def fail(session, models, frame, options, before_commit):
        tried.append(options.run_date)
        if len(tried) == 2:
            monkeypatch.setattr(type(spark), "range", None)
        raise ConnectionError("the store is down")

    monkeypatch.setattr(score, "publish", fail)
    with pytest.raises(ConnectionError, match="the store is down") as failed:
        calibration.publish(flags["input"], flags["model"], flags["output"], run_date=RANGE)
    assert tried == DATES[:2]
    assert failed.value.summary["nights"][2]["error"] == "Not run, as the Spark session was lost."


def test_a_nights_error_hides_secrets_and_a_terminal_gets_a_table(leafcal, flags, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    flags |= {"input": "{run_date}-hunter2222", "set": "input.options.password=hunter2222"}
    outcome = leafcal("score", **flags, result="result.json", status=2)
    assert "hunter2222" not in outcome.out + outcome.err + Path("result.json").read_text()
    assert "Published 0 of 3 dates" in outcome.out
    assert "2024-02-29  bad input" in outcome.out


@pytest.mark.parametrize(("given", "worst"), [((3, 2, 1), 1), ((3, 2, 3), 2), ((3, 3, 3), 3)])
def test_the_worst_status_is_the_runs(given, worst):
    endings = {date: Ending(status, error="No.") for date, status in zip(DATES, given, strict=True)}
    assert backfill_result.of(endings).status == worst


@pytest.mark.jvm
def test_a_model_is_broadcast_once(spark, files):
    from calibration.routes.scorers import ship

    parts = session.load_model(files["model"])
    assert ship(spark, parts).packed is ship(spark, parts).packed
