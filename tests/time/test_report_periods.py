"""Reports on rows that have a time: their periods, the rows fitted on, gates, and the page."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss, roc_auc_score

import calibration
from calibration import InputError
from calibration.engines.pandas import PandasFrame
from calibration.parts import artifact
from calibration.parts.record import Later, Refreshed, Timeline

MODEL_ID = "0123456789abcdef"


def months(count):
    return pd.period_range("2021-01", periods=count, freq="M").astype(str).tolist()


def snapshots(times, size=1000, shifts=0.0, seed=0):
    """Give the same customers at each time. The true log odds are `probability`'s, plus a shift."""
    random = np.random.default_rng(seed)
    x = random.normal(size=len(times) * size)
    shift = np.repeat(np.broadcast_to(shifts, len(times)), size)
    rows = pd.DataFrame({"id": np.tile(np.arange(size), len(times)), "x": x})
    rows["month"] = pd.Series(times).repeat(size).reset_index(drop=True)
    rows["probability"] = expit(x - 1)
    rows["y"] = (random.random(len(x)) < expit(x - 1 + shift)).astype(int)
    return rows.sample(frac=1, random_state=0).reset_index(drop=True)


def of_three_classes(times, shifted, size=1500):
    random = np.random.default_rng(0)
    logits = random.normal(size=(len(times) * size, 3))
    rows = pd.DataFrame(softmax(logits, axis=1), columns=[f"probability_{name}" for name in "abc"])
    rows["month"] = np.repeat(times, size)
    logits[rows["month"].isin(shifted), 2] += 1
    return rows.assign(
        y=np.array(list("abc"))[(logits + random.gumbel(size=logits.shape)).argmax(1)]
    )


def said(report):
    return " ".join(repr(report).split())


def rows_by_period(metrics):
    return [(period["value"], period["rows"]) for period in metrics["periods"]]


def verdicts(metrics, column="probability"):
    return [period["columns"][column]["verdict"] for period in metrics["periods"]]


def assert_periods_equal(metrics, rows, names):
    groups = rows.groupby(names)
    assert rows_by_period(metrics) == list(groups.size().items())
    for period, (_, group) in zip(metrics["periods"], groups, strict=True):
        found, pair = period["columns"]["probability"], (group["y"], group["probability"])
        assert found["auc"] == pytest.approx(roc_auc_score(*pair), abs=1e-4)
        assert found["log_loss"] == pytest.approx(log_loss(*pair), abs=1e-6)


def with_timeline(model, until, refreshed=None):
    def day(text):
        return (pd.Timestamp(text) - pd.Timestamp(0)).days * 1.0

    refresh = Refreshed(30.0, 0.5, 0.5) if refreshed else None
    timeline = Timeline(
        "month", None, day(until), day(refreshed or until), Later(0.5, 0.75, 1.0, 900), refresh
    )
    record = replace(model._parts.record, timeline=timeline)
    return calibration.Model(artifact.to_bytes(model._parts.scorer, record))


@pytest.fixture(scope="module")
def drifting():
    """Six months of which the last two have more positives, and a model of the first three."""
    rows = snapshots(months(6), shifts=[0, 0, 0, 0, 1, 1]).drop(columns="probability")
    early = rows[rows["month"] <= "2021-03"].drop(columns="month")
    options = {"forest_params": {"n_estimators": 40, "num_leaves": 4}, "calibrator": "platt"}
    return rows, with_timeline(calibration.train(early, "y", id="id", **options), "2021-03")


@pytest.mark.parametrize(
    ("times", "name"),
    [
        (months(3), str),
        (pd.period_range("2021-01", periods=3, freq="M"), str),
        (pd.date_range("2021-01-01", periods=3, freq="MS"), lambda time: str(time.date())),
        (pd.date_range("2021-01-01", periods=60, freq="h"), lambda time: str(time.date())),
        (pd.date_range("2021-01-01", periods=40, freq="8D").astype(str), lambda time: time[:7]),
    ],
)
def test_each_period_equals_its_own_rows(times, name):
    rows = snapshots(times, size=60)
    metrics = calibration.evaluate(rows, "y", time="Month", id="id").metrics
    assert_periods_equal(metrics, rows, rows["month"].map(name))
    assert (metrics["time"], metrics["horizon"], metrics["segments"]) == ("month", None, [])


def test_over_overrides_the_periods_and_by_stands_beside_them():
    rows = snapshots(months(3), size=200).assign(half=lambda frame: (frame["id"] % 2).astype(str))
    assert_periods_equal(
        calibration.evaluate(rows, "y", time="month", over="half").metrics, rows, "half"
    )
    for options in ({"over": "month"}, {}):
        metrics = calibration.evaluate(rows, "y", time="month", by="month", **options).metrics
        assert_periods_equal(metrics, rows, "month")
        assert [segment["value"] for segment in metrics["segments"]] == months(3)


def test_immature_rows_are_counted_and_make_no_periods(tmp_path):
    rows = snapshots(months(39), size=30)
    rows.loc[rows["id"] == 0, "month"] = None
    report = calibration.evaluate(rows, "y", time="month", horizon="3m", as_of="2024-03-15")
    assert rows_by_period(report.metrics) == [(name, 29) for name in months(36)]
    assert report.metrics["excluded"] == {"immature": 87, "null_time": 39}
    report.save(tmp_path)
    saved = json.loads((tmp_path / "metrics.json").read_text())
    assert (saved["time"], saved["horizon"], saved["as_of"]) == ("month", "3m", "2024-03-15")
    page = (tmp_path / "report.html").read_text()
    for words in ("“month”", "takes 3 months", "as of 2024-03-15", "87 rows as not yet mature"):
        assert words in page


def test_published_scores_are_by_run_date_and_other_tables_are_not(tmp_path):
    rows = snapshots(["2021-01-31", "2021-02-28"], size=200).rename(columns={"month": "run_date"})
    published = rows.assign(model_id=MODEL_ID)
    assert_periods_equal(calibration.evaluate(published, "y").metrics, rows, "run_date")
    for other in (
        rows,
        published.assign(run_date="last night"),
        published.assign(run_date=0.5),
        published.assign(run_date=None),
    ):
        metrics = calibration.evaluate(other, "y").metrics
        assert (metrics["rows"], metrics["periods"], metrics["time"]) == (400, [], None)

    published.loc[:9, "run_date"] = None
    assert rows_by_period(calibration.evaluate(published, "y").metrics)[-1] == (None, 10)
    calibration.evaluate(published.assign(run_date="2021-01-31"), "y").save(tmp_path)
    assert "Over time" not in (tmp_path / "report.html").read_text()


def test_the_headline_and_a_gate_name_the_periods_that_fail():
    rows = snapshots(months(4), shifts=[0, 0.8, 0, -0.8])
    report = calibration.evaluate(rows, "y", time="month", gate="periods.abs_z<4")
    assert "fails in periods 2021-02, 2021-04." in said(report)
    for name, way in (("2021-02", "low"), ("2021-04", "high")):
        predicted, observed = rows.loc[rows["month"] == name, ["probability", "y"]].mean()
        figures = f"it predicts {predicted:.1%} on 1,000 rows, and {observed:.1%} were positive"
        assert f"too {way} in period {name}: {figures}" in said(report)
    assert sorted(report.metrics["gates"][0]["periods"]) == ["month = 2021-02", "month = 2021-04"]


def test_thirty_periods_that_fail_are_named_as_one_stretch():
    rows = snapshots(months(36), size=300, shifts=[0] * 6 + [2] * 30)
    text = said(calibration.evaluate(rows, "y", time="month"))
    assert "fails in 30 periods: 2021-07 to 2023-12." in text
    assert "too low in 30 periods" in text


def test_a_period_of_several_classes_names_the_class_that_is_off(tmp_path):
    rows = of_three_classes(months(3), ["2021-03"])
    report = calibration.evaluate(rows, "y", classes=list("abc"), time="month")
    last = rows[rows["month"] == "2021-03"]
    predicted, observed = last["probability_c"].mean(), (last["y"] == "c").mean()
    assert (
        f"too low for the class “c” in period 2021-03: it predicts {predicted:.1%} on 1,500 rows, "
        f"and {observed:.1%} came true" in said(report)
    )
    found = report.metrics["periods"][2]["columns"]["probability"]
    assert found["log_loss"] == pytest.approx(log_loss(last["y"], last.iloc[:, :3]), abs=1e-6)
    report.save(tmp_path)
    assert "Over time" in (tmp_path / "report.html").read_text()


def test_a_gate_skips_a_tiny_period_with_no_auc_but_not_a_large_one():
    rows = snapshots(months(3))
    is_last = rows["month"] == "2021-03"
    rows.loc[is_last, "y"] = 0
    options = {"time": "month", "gate": "periods.auc>0.6"}
    report = calibration.evaluate(rows[~is_last | (rows["id"] < 3)], "y", **options)
    assert report.passed
    assert report.metrics["gates"][0]["skipped"] == ["month = 2021-03"]
    assert "skipped 'month = 2021-03'" in said(report)
    (gate,) = calibration.evaluate(rows, "y", **options).metrics["gates"]
    assert (gate["passed"], gate["periods"]) == (False, ["month = 2021-03"])


def test_a_gate_on_periods_with_no_time_is_refused_before_any_scan(monkeypatch):
    for verb in ("fold", "count", "count_matches"):
        monkeypatch.setattr(PandasFrame, verb, None)
    rows = snapshots(months(1), size=10)
    with pytest.raises(InputError, match=r"there are none.\nAdd `over=`.* or `time=`"):
        calibration.evaluate(rows, "y", id="id", label_input=rows, gate="periods.auc>0.6")


def test_the_whole_table_is_judged_on_the_rows_after_the_last_fit(drifting, tmp_path):
    rows, model = drifting
    report = calibration.evaluate(rows, model=model, gate="periods.abs_z<4")
    metrics = report.metrics
    assert metrics["rows"] == 6000
    assert metrics["columns"]["probability"]["verdict"] == "training rows"
    assert verdicts(metrics)[:3] == ["training rows"] * 3
    assert verdicts(metrics)[4:] == ["not calibrated"] * 2
    fitted = [period["fitted_rows"]["probability"] for period in metrics["periods"]]
    assert fitted == [1000] * 3 + [0] * 3
    assert "No: “probability” cannot be taken as a probability. It fails in periods" in said(report)
    (on_periods,) = metrics["gates"]
    assert sorted(on_periods["periods"]) == ["month = 2021-05", "month = 2021-06"]

    later, entry = rows[rows["month"] > "2021-03"], metrics["later"]["probability"]
    came = log_loss(later["y"], model.predict(later)["probability"])
    assert entry["came"]["log_loss"] == pytest.approx(came, abs=1e-6)
    assert (entry["fitted_until"], entry["stated"]["log_loss"]) == ("2021-03-01", 0.5)
    report.save(tmp_path)
    page = re.sub("<[^>]*>", " ", (tmp_path / "report.html").read_text())
    assert f"stated a log loss of 0.5000, and {came:.4f} came" in page
    assert len(re.findall(r"2021-0.\s+fitted on", page)) == 3

    healthy = calibration.evaluate(
        rows[rows["month"] < "2021-05"], model=model, gate="periods.abs_z<4"
    )
    assert healthy.passed


def test_training_rows_get_no_verdict_even_under_later_dates(drifting):
    rows, model = drifting
    early = rows[rows["month"] <= "2021-03"]
    for table in (early, early.assign(month=early["month"].str.replace("2021", "2022"))):
        report = calibration.evaluate(table, model=model, gate="periods.auc>0.5")
        assert verdicts(report.metrics) == ["training rows"] * 3
        assert "No verdict: these are training rows" in said(report)
        assert not report.passed


@pytest.mark.parametrize(
    "asked", [{"by": "half"}, {"grades": "A=0.3,B=1"}, {"search": True}, {"gate": "auc>0.5"}]
)
def test_whatever_goes_beyond_periods_is_about_the_later_rows_alone(drifting, asked):
    rows, model = drifting
    metrics = calibration.evaluate(rows.assign(half=rows["id"] % 2), model=model, **asked).metrics
    later = rows[rows["month"] > "2021-03"]
    assert (metrics["rows"], metrics["excluded"]) == (3000, {"training_period": 3000})
    found = metrics["columns"]["probability"]
    assert (found["base_rate"], found["verdict"]) == (later["y"].mean(), "not calibrated")
    for segment in metrics["segments"]:
        own = later["y"][later["id"] % 2 == int(segment["value"])]
        assert segment["columns"]["probability"]["base_rate"] == pytest.approx(own.mean())
    assert all(gate["passed"] for gate in metrics["gates"])


def test_published_nights_are_parted_at_the_fit_too(drifting):
    rows, model = drifting
    published = rows.rename(columns={"month": "run_date"}).assign(model_id=MODEL_ID)
    metrics = calibration.evaluate(published, model=model, gate="auc>0.5").metrics
    assert (metrics["rows"], metrics["excluded"]) == (3000, {"training_period": 3000})


def test_later_rows_in_a_fitted_period_meet_the_gate_too(drifting):
    rows, model = drifting
    term = rows["month"].map({"2021-04": "2"}).fillna("1")  # the drift lies in the first
    report = calibration.evaluate(
        rows.assign(term=term), model=model, over="term", gate="periods.abs_z<4"
    )
    assert report.metrics["gates"][0]["periods"] == ["month after 2021-03-01"]


def test_models_are_compared_on_the_rows_after_the_last_fit_of_all(drifting):
    rows, model = drifting
    models = {"old": model, "new": with_timeline(model, "2021-03", refreshed="2021-05")}
    metrics = calibration.evaluate(rows, model=models).metrics
    assert rows_by_period(metrics) == [("2021-06", 1000)]
    assert metrics["excluded"] == {"training_period": 5000}

    report = calibration.evaluate(rows[rows["month"] == "2021-04"], model=models["new"])
    assert "No later rows:" in said(report)


def test_what_was_stated_of_several_classes_is_not_set_beside_one_class():
    rows = of_three_classes(months(2), [], size=300)
    early = rows[rows["month"] == "2021-01"].drop(columns="month")
    options = {"forest_params": {"n_estimators": 5, "num_leaves": 4}, "classes": "all"}
    model = with_timeline(calibration.train(early, "y", **options), "2021-01")
    for positive, is_stated in ((None, True), ("c", False)):
        later = calibration.evaluate(rows, model=model, positive=positive).metrics["later"]
        assert bool(later["probability"]["stated"]) == is_stated
        assert later["probability"]["came"]["rows"] == 300


def test_a_period_that_straddles_the_last_fit_is_judged_on_its_later_rows(drifting):
    rows, model = drifting
    gate = "periods.abs_z<4"
    metrics = calibration.evaluate(
        rows.assign(year=2021), model=model, over="year", gate=gate
    ).metrics
    assert metrics["periods"][0]["fitted_rows"]["probability"] == 3000
    assert metrics["gates"][0]["periods"] == ["month after 2021-03-01"]


@pytest.mark.slow
def test_the_command_reports_by_period_on_the_quickest_route(drifting, leafcal, routes, tmp_path):
    rows, model = drifting
    rows.to_parquet(tmp_path / "rows.parquet")
    model.save(tmp_path / "model")
    scored = rows.assign(probability=model.predict(rows)["probability"])
    flags = {"input": tmp_path / "rows.parquet", "model": tmp_path / "model"}
    flags |= {"horizon": "1m", "as_of": "2021-06-30"}
    metrics = leafcal("evaluate", report=tmp_path / "report", route=routes[-1], **flags).json
    assert_periods_equal(metrics, scored[scored["month"] < "2021-06"], "month")
    assert metrics["excluded"] == {"immature": 1000}
    assert metrics["later"]["probability"]["came"]["rows"] == 2000


@pytest.mark.trial
def test_published_scores_on_spark_are_by_run_date(spark):
    rows = snapshots(["2021-01-31", "2021-02-28"], size=100).rename(columns={"month": "run_date"})
    table = spark.createDataFrame(rows.assign(model_id=MODEL_ID))
    dated = table.withColumn("run_date", table["run_date"].cast("date"))
    assert_periods_equal(calibration.evaluate(dated, "y").metrics, rows, "run_date")
    unrelated = table.withColumn("run_date", table["model_id"])
    assert calibration.evaluate(unrelated, "y").metrics["periods"] == []


@pytest.mark.trial
def test_a_holdout_and_published_nights_are_reported_by_period(leafcal, tmp_path):
    rows = snapshots(months(10), size=400).drop(columns="probability")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    flags = {"input": tmp_path / "rows.csv", "label": "y", "id": "id"}
    trained = leafcal("train", model="m", time="month", holdout=0.3, report="held", **flags).json
    assert rows_by_period(trained["report"]) == [(name, 400) for name in months(10)[7:]]
    assert "training rows" not in verdicts(trained["report"])
    assert "the latest, from 2021-08-01 on" in (tmp_path / "held/report.html").read_text()
    later = trained["report"]["later"]["probability"]
    assert (later["stated"], later["came"]["rows"]) == (trained["later"], 1200)

    given = {"input": tmp_path / "rows.csv", "model": "m", "report": "whole"}
    whole = leafcal("evaluate", **given).json
    assert [verdict == "training rows" for verdict in verdicts(whole)] == [True] * 7 + [False] * 3
    searched = leafcal("evaluate", "--search", **given).json
    assert (searched["rows"], searched["excluded"]) == (1200, {"training_period": 2800})

    for month in months(10)[8:]:
        night = {"where": f"month = '{month}'", "run_date": f"{month}-01", "keep": "y"}
        leafcal(
            "score", input=tmp_path / "rows.csv", model="m", output=tmp_path / "scores", **night
        )
    published = {"input": tmp_path / "scores", "probability": "probability", "label": "y"}
    nights = leafcal("evaluate", report="nights", gate="periods.auc>0.6", **published).json
    assert rows_by_period(nights) == [("2021-09-01", 400), ("2021-10-01", 400)]


@pytest.mark.trial
@pytest.mark.parametrize("copies", [1, 4])
def test_a_true_model_seldom_fails_in_36_periods(copies):
    """Each customer has one outcome in all periods, and so many rows in each."""
    n_failed = 0
    for seed in range(100):
        customers = snapshots(months(1), size=6000, seed=seed)
        first = np.random.default_rng(seed).integers(0, 31, len(customers))
        stays = [customers.assign(month=np.array(months(36))[first + step]) for step in range(6)]
        report = calibration.evaluate(pd.concat(stays * copies), "y", time="month", id="id")
        n_failed += "not calibrated" in verdicts(report.metrics)
    assert n_failed <= 3
