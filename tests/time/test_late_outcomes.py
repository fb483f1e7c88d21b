"""What the time, the horizon, a log of events and the as-of day do to a run's labels."""

import json
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calibration
from calibration import InputError
from calibration.checks import Checks
from calibration.engines import frame_of
from calibration.jobs.labelling import Tables
from calibration.measures.labels import IMMATURE
from calibration.outcome import LabelJoin, Outcome
from calibration.timing import Horizon

CUSTOMERS = 300
SMALL = {"forest_params": {"n_estimators": 5}, "calibrator": "platt"}
TIMED = {"time": "month", "horizon": "1m"}
EVENTS = {**TIMED, "on": "id", "label_time": "at"}


def book(customers=CUSTOMERS):
    """Six monthly snapshots with their true probabilities and labels, and the log behind these."""
    random = np.random.default_rng(0)
    months = [f"2024-{month:02}" for month in range(1, 7)]
    rows = pd.DataFrame({"id": np.tile(range(customers), 6), "month": np.repeat(months, customers)})
    rows["x"] = random.normal(size=len(rows))
    rows["probability"] = expit(rows["x"] - 1)
    rows["y"] = (random.random(len(rows)) < rows["probability"]).astype(int)
    bought = rows[rows["y"] == 1]
    days = pd.to_timedelta(random.integers(1, 30, len(bought)), "D")
    return rows, pd.DataFrame({"id": bought["id"], "at": pd.to_datetime(bought["month"]) + days})


ROWS, LOG = book()
MATURE = ROWS[ROWS["month"] < "2024-06"]


def evaluated(rows=ROWS, log=LOG, label="bought", **options):
    return calibration.evaluate(rows, label, label_input=log, **EVENTS | options).metrics


def assert_labels_are(rows, metrics, **excluded):
    brier = ((rows["y"] - rows["probability"]) ** 2).mean()
    assert metrics["columns"]["probability"]["brier"] == pytest.approx(brier)
    assert (metrics["rows"], metrics["excluded"]) == (len(rows), excluded)


def test_the_log_ends_at_its_last_event_that_is_not_in_the_future():
    strays = pd.DataFrame(
        {"id": [1, 2, None, -1], "at": ["9999-12-31", None, "2024-02", "2024-02"]}
    )
    log = pd.concat([LOG, LOG]).astype({"at": str})
    metrics = evaluated(log=pd.concat([log, strays]))
    assert_labels_are(MATURE, metrics, immature=CUSTOMERS)
    assert metrics["unmatched_labels"] == 3


@pytest.mark.parametrize("source", ["rows", "labels", "events"])
def test_a_window_must_be_over_by_the_as_of_day_whatever_the_label(source):
    options = {
        "rows": {},
        "labels": {"label_input": ROWS[["id", "month", "y"]], "on": ["id", "month"]},
        "events": {"label_input": LOG, "on": ["id", "month"], "label_time": "at"},
    }[source]
    rows = ROWS.assign(month=ROWS["month"].where(ROWS.index > 0))
    metrics = calibration.evaluate(rows, "y", **TIMED, as_of="2024-05-01", **options).metrics
    assert_labels_are(ROWS[1 : 4 * CUSTOMERS], metrics, immature=2 * CUSTOMERS, null_time=1)


def test_without_events_outcomes_are_complete_up_to_today():
    rows = ROWS.replace({"month": {"2024-06": str(date.today())}})
    assert_labels_are(ROWS, calibration.evaluate(rows, "y", time="month").metrics)
    metrics = calibration.evaluate(rows, "y", **TIMED).metrics
    assert_labels_are(MATURE, metrics, immature=CUSTOMERS)


def test_published_scores_have_their_run_date_for_a_time():
    scores = ROWS.rename(columns={"month": "run_date"})
    assert_labels_are(MATURE, evaluated(scores, time=None), immature=CUSTOMERS)


def test_rows_with_no_key_are_left_out_and_copies_stay():
    rows = pd.concat([ROWS, ROWS[:5], ROWS[:3].assign(id=None)])
    log = LOG.assign(id=LOG["id"].map("{:05}".format))
    expected = pd.concat([MATURE, ROWS[:5]])
    assert_labels_are(expected, evaluated(rows, log), immature=CUSTOMERS, unlabelled=3)


@pytest.mark.parametrize(
    ("of_events", "of_others", "positive"),
    [(1, 0, None), ("Yes", "no", None), ("won", "lost", "won")],
)
def test_lines_that_deny_the_event_are_none(of_events, of_others, positive):
    others = LOG.assign(id=(LOG["id"] + 1) % CUSTOMERS, y=of_others)
    metrics = evaluated(
        log=pd.concat([LOG.assign(y=of_events), others]), label="y", positive=positive
    )
    assert_labels_are(MATURE, metrics, immature=CUSTOMERS)


@pytest.mark.parametrize(("column", "positive"), [({}, None), ({"bought": "car"}, "car")])
def test_the_rows_with_no_event_may_have_a_name(column, positive):
    metrics = evaluated(log=LOG.assign(**column), unlabelled="none", positive=positive)
    assert_labels_are(MATURE, metrics, immature=CUSTOMERS)


def test_a_column_of_amounts_does_not_choose_among_the_events():
    log = LOG.assign(bought=np.arange(len(LOG)) % 4)
    assert_labels_are(MATURE, evaluated(log=log), immature=CUSTOMERS)


def test_a_model_finds_its_own_label_in_events():
    rows = ROWS.drop(columns="probability").assign(y=ROWS["y"].map({0: "no", 1: "yes"}))
    model = calibration.train(rows, "y", id=["id", "month"], **TIMED, **SMALL)
    described = model.describe()
    assert (described["id"], described["positive"]) == (["id", "month"], "yes")
    assert [feature["name"] for feature in described["features"]] == ["x"]

    later = rows.assign(x=rows["x"] + 0.01, y="no").rename(columns={"month": "run_date"})
    options = {"model": model, "label_input": LOG, "label_time": "at", "horizon": "1m"}
    for positive, rate in ((None, MATURE["y"].mean()), ("no", 1 - MATURE["y"].mean())):
        metrics = calibration.evaluate(later, positive=positive, **options).metrics
        assert metrics["columns"]["probability"]["base_rate"] == pytest.approx(rate)
    waiting = {"label_input": LOG, "label_time": "at", "as_of": "2024-01-15"}
    refreshed = calibration.calibrate(rows, forest=model, **waiting)
    assert refreshed.predict(rows)["probability"].equals(model.predict(rows)["probability"])
    timeless = calibration.evaluate(rows.drop(columns="month"), model=model).metrics
    assert timeless["rows"] == len(rows)


def test_several_classes_come_from_the_first_event():
    kind = np.where(LOG["id"] % 2, "car", "loan")
    second = LOG.assign(product="loan", at=LOG["at"] + pd.Timedelta("1s"))
    log = pd.concat([second[LOG["at"].dt.day > 1], LOG.assign(product=kind)])
    rows = ROWS[["id", "month", "x"]]
    options = {"label_input": log, "unlabelled": "none", **EVENTS}
    model = calibration.train(
        rows, "product", classes="all", forest_params={"n_estimators": 5}, **options
    )
    expected = np.where(MATURE["y"], np.where(MATURE["id"] % 2, "car", "loan"), "none")
    assert [entry["value"] for entry in model.describe()["classes"]] == ["car", "loan", "none"]
    assert model.describe()["sample"]["excluded"] == {"immature": CUSTOMERS}
    metrics = calibration.evaluate(rows, model=model, positive="car", **options).metrics
    rate = metrics["columns"]["probability"]["base_rate"]
    assert rate == pytest.approx((expected == "car").mean())


def test_a_subset_keeps_the_as_of_of_the_whole():
    join = LabelJoin(("id",), ("id",), event_time="at")
    outcome = Outcome("y", ids=("ID", "Month"), join=join, time="MONTH", horizon=Horizon(1, "m"))
    tables = Tables.of(ROWS, LOG, outcome, Checks())
    latest = replace(tables, rows=frame_of(ROWS[-10:]))
    assert latest.labelled().tally("y") == [(IMMATURE, 10)]
    resolved = latest.resolve(outcome, needs_mature_rows=False)
    assert (resolved.as_of, resolved.time) == (date(2024, 6, 30), "month")
    assert (resolved.ids, resolved.units) == (("id", "month"), ("id",))


def test_a_time_among_the_keys_meets_its_other_spellings():
    labels = ROWS[["id", "month", "y"]].replace(
        {"month": {"2024-05": "May 2024", "2024-06": "20240601"}}
    )
    options = {"label_input": labels, "on": ["id", "month"], "time": "month"}
    assert_labels_are(ROWS, calibration.evaluate(ROWS, "y", **options).metrics)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "x"}, "Time column 'x' holds"),
        ({"time": None}, "`label_time=` needs each row's time"),
        ({"horizon": None}, "`label_time=` needs to know how long"),
        ({"log": None, "on": None}, "give that with `label_input=`"),
        (
            {"log": None, "on": None, "label_time": None, "time": None},
            "`horizon=` needs each row's",
        ),
        (
            {"log": None, **dict.fromkeys(EVENTS), "as_of": "2024-01-01"},
            "`as_of=` needs each row's time",
        ),
        ({"as_of": "{run_date}"}, "Write it as 2024-01-31"),
        ({"as_of": "2024-01-31"}, "Every row is immature.*ends on 2024-02-01"),
        ({"on": "month"}, "a key that is not the time"),
        ({"label": "month"}, "is the time, and also the label"),
        ({"label": "id"}, "would replace 'id'"),
        ({"log": LOG[:0]}, "has no event with a time"),
        ({"log": LOG.assign(at="2025")}, "No event lies in the window of a mature row"),
        ({"log": LOG.assign(id=-1)}, "No event has the key of any row"),
        ({"log": LOG.assign(w=2), "weight": "w"}, "The rows lack the weight 'w'"),
        ({"log": LOG.assign(bought="won"), "positive": "wno"}, "'wno' is not among them"),
        ({"log": LOG.assign(bought=LOG["id"] % 3), "positive": 1}, "one of them, or any event"),
        ({"log": LOG.assign(bought="won"), "classes": "all"}, "rows with none have no class"),
    ],
)
def test_what_cannot_be_labelled_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        evaluated(**options)


@pytest.mark.parametrize(
    ("kept", "as_of", "message"),
    [
        ("at < '2024-05-01'", "2024-12-31", "last periods, '2024-05-01', '2024-06-01'.*`as_of=`"),
        ("at < '2024-06-10'", "2024-12-31", "break off on 2024-06-09.*`as_of='2024-06-09'`"),
        ("at < '2024-06-26'", "2024-07-01", "break off on 2024-06-25.*more were due"),
        ("at > '2024-03-01'", None, "first event is on 2024-03-02.*'2024-01-01', '2024-02-01'"),
    ],
)
def test_a_log_that_does_not_cover_the_mature_rows_stops_the_run(kept, as_of, message):
    rows, log = book(1000)
    with pytest.raises(InputError, match=f"(?s)check labels failed on 'month'.*{message}"):
        evaluated(rows, log.query(kept), as_of=as_of)
    assert evaluated(rows, log.query(kept), as_of=as_of, accept="labels")["checks"][0]["accepted"]


def test_late_labels_stop_nothing_once_their_rows_are_immature():
    listed = ROWS.loc[(ROWS["y"] == 1) & (ROWS["month"] < "2024-06"), ["id", "month", "y"]]
    options = {"label_input": listed, "on": ["id", "month"], "unlabelled": "negative", **TIMED}
    with pytest.raises(InputError, match=r"(?s)check labels.*`horizon=`.*`as_of=`"):
        calibration.evaluate(ROWS, "y", **options)
    metrics = calibration.evaluate(ROWS, "y", as_of="2024-06-30", **options).metrics
    assert_labels_are(MATURE, metrics, immature=CUSTOMERS)


def test_a_few_events_in_overlapping_windows_raise_no_alarm():
    days = pd.date_range("2024-01-01", periods=200)
    rows = pd.DataFrame({"id": np.repeat(range(10), 200), "month": np.tile(days, 10)})
    log = pd.DataFrame({"id": range(4), "at": days[[30, 60, 90, 120]]})
    metrics = evaluated(rows.assign(probability=0.1), log, horizon="60d", as_of="2024-12-31")
    assert metrics["columns"]["probability"]["base_rate"] == pytest.approx((30 + 3 * 60) / 2000)


@pytest.mark.trial
def test_the_command_reads_times_from_csv_and_fills_the_run_date(leafcal, tmp_path):
    rows = ROWS.assign(month=ROWS["month"].str.replace("-", "")).drop(columns="y")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    LOG.to_csv(tmp_path / "log.csv", index=False)
    flags = {
        "input": tmp_path / "rows.csv",
        "label_input": tmp_path / "log.csv",
        "probability": "probability",
        **EVENTS,
    }
    dated = {"as_of": "{run_date}", "run_date": "2024-05-01"}
    outcome = leafcal("evaluate", label="y", report="report", **flags, **dated)
    metrics = json.loads((tmp_path / "report" / "metrics.json").read_text())
    assert_labels_are(ROWS[: 4 * CUSTOMERS], metrics, immature=2 * CUSTOMERS)
    assert "up to and including 2024-05-01" in outcome.err


@pytest.mark.trial
def test_commands_label_a_holdout_and_scored_rows_from_events(leafcal, routes, tmp_path):
    ROWS[["id", "month", "x"]].to_parquet(tmp_path / "rows.parquet")
    LOG.assign(at=LOG["at"].dt.date).to_parquet(tmp_path / "log.parquet")
    flags = {
        "input": tmp_path / "rows.parquet",
        "label_input": tmp_path / "log.parquet",
        "label_time": "at",
    }
    small = {"set": "forest.params.n_estimators=5", "calibrator": "platt"}
    held = {"holdout_where": "month >= '2024-05'", "report": "held"}
    leafcal(
        "train", label="y", id=["id", "month"], model="model", **flags, **TIMED, **small, **held
    )
    leafcal("evaluate", model="model", report="whole", route=routes[-1], **flags)
    for folder, rows in (("held", MATURE[-CUSTOMERS:]), ("whole", MATURE)):
        metrics = json.loads((tmp_path / folder / "metrics.json").read_text())
        assert metrics["excluded"] == {"immature": CUSTOMERS}
        assert metrics["columns"]["probability"]["base_rate"] == pytest.approx(rows["y"].mean())


@pytest.mark.trial
def test_nights_of_scores_in_partitions_meet_their_events(leafcal, tmp_path):
    scores = ROWS[["id", "probability"]].assign(run_date=ROWS["month"] + "-01")
    scores.to_parquet(tmp_path / "scores", partition_cols=["run_date"])
    LOG.to_csv(tmp_path / "log.csv", index=False)
    flags = {
        "input": tmp_path / "scores",
        "label_input": tmp_path / "log.csv",
        "label_time": "at",
        "horizon": "1m",
    }
    leafcal("evaluate", probability="probability", label="y", id="id", report="report", **flags)
    metrics = json.loads((tmp_path / "report" / "metrics.json").read_text())
    assert_labels_are(MATURE, metrics, immature=CUSTOMERS)


@pytest.mark.trial
def test_spark_labels_a_hot_key_of_text_and_a_respelt_time(spark):
    days = "date_add(DATE'2000-01-01', CAST(id % 1000 AS int))"
    rows = spark.range(20_000).selectExpr("'007' AS `a.key`", f"{days} AS day", "map(1, id) AS y")
    log = spark.range(20_000).where("id % 10 = 0").selectExpr("7 AS key", f"{days} AS at")
    join = LabelJoin(("a.key",), ("key",), event_time="at")
    outcome = Outcome("Y", join=join, time="day", horizon=Horizon(3, "d"))
    # The last event is on day 990, and three days in ten come before one.
    expected = {"1": 20 * 3 * 98 + 20, "0": 20 * 7 * 99, IMMATURE: 20 * 12}
    assert dict(Tables.of(rows, log, outcome, Checks()).labelled().tally("Y")) == expected

    listed = spark.sql("SELECT 20000102 AS day, 1 AS y UNION ALL SELECT 20000103, 0")
    outcome = Outcome("y", join=LabelJoin(("day",), ("day",)), time="day")
    counts = dict(Tables.of(rows, listed, outcome, Checks("labels")).labelled().tally("y"))
    assert (counts["1"], counts["0"]) == (20, 20)
