"""Labels that arrive later: whose they are, and when they are plainly incomplete."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calibration
from calibration import InputError

N_ROWS = 1200
NUMBERS = pd.Series(range(N_ROWS))
HOURS = pd.Timestamp("2025-05-05") + pd.to_timedelta(NUMBERS, "h")
QUICK = {"forest_params": {"n_estimators": 3}, "calibrator": "platt"}


@pytest.fixture(params=["pandas", pytest.param("spark", marks=pytest.mark.slow)])
def table(request):
    if request.param == "pandas":
        return pd.DataFrame
    spark = request.getfixturevalue("spark")
    # pyspark 4.2's client cannot take the chunks that `pd.concat` leaves in a column of text.
    return lambda rows: spark.createDataFrame(
        rows.astype(dict.fromkeys(rows.select_dtypes("string"), object))
    )


def book(level=-1.0):
    """Accounts over six months, with their true probabilities and their labels."""
    random = np.random.default_rng(0)
    x = random.normal(size=N_ROWS)
    rows = pd.DataFrame({"key": NUMBERS, "month": NUMBERS // 200 + 1, "x": x})
    rows["probability"] = expit(level + x)
    return rows.assign(y=(random.random(N_ROWS) < rows["probability"]).astype(int))


def events(rows):
    return rows.loc[rows["y"] == 1, ["key", "y"]]


def evaluated(rows, labels, table=pd.DataFrame, **options):
    options = {"on": "key", "unlabelled": "negative"} | options
    unlabelled = table(rows.drop(columns="y"))
    return calibration.evaluate(unlabelled, "y", label_input=table(labels), **options).metrics


def assert_labels_are(rows, metrics, unmatched=0):
    brier = ((rows["y"] - rows["probability"]) ** 2).mean()
    assert metrics["columns"]["probability"]["brier"] == pytest.approx(brier)
    assert (metrics["rows"], metrics["unmatched_labels"]) == (len(rows), unmatched)


RESPELT = {
    "zeros": (NUMBERS.map("{:05d}".format), NUMBERS),
    "zeros of the rows": (NUMBERS, NUMBERS.map("{:05d}".format)),
    "case": (NUMBERS.map("ab-{:x}".format), NUMBERS.map("AB-{:X}".format)),
    "spaces": (NUMBERS.map("NL 01 {}".format), NUMBERS.map("NL01{}".format)),
    "fraction": (NUMBERS / 2, (NUMBERS / 2).map("{:.2f}".format)),
    "midnight": (HOURS, HOURS.dt.strftime("%Y-%m-%d %H:%M:%S")),
    "milliseconds": (HOURS.astype(str), HOURS.dt.strftime("%Y-%m-%dT%H:%M:%S.000Z")),
    "offset": (HOURS.dt.tz_localize("UTC"), (HOURS + pd.Timedelta("2h")).astype(str) + "+02:00"),
}


@pytest.mark.parametrize("fault", RESPELT)
def test_keys_that_were_respelt_are_matched(fault):
    of_rows, of_labels = RESPELT[fault]
    metrics = evaluated(book().assign(key=of_rows), events(book().assign(key=of_labels)))
    assert_labels_are(book(), metrics)


@pytest.mark.slow
def test_spark_matches_respelt_keys_on_the_sessions_clock(spark, configured):
    faults = ["zeros", "case", "spaces", "fraction", "milliseconds", "offset"]
    rows = book().assign(**{name: RESPELT[name][0] for name in faults}).drop(columns="month")
    labels = book().assign(**{name: RESPELT[name][1] for name in faults})
    rows["local"] = rows["offset"]
    labels["local"] = (HOURS + pd.Timedelta("9h")).astype(str)
    with configured("spark.sql.session.timeZone", "Asia/Tokyo"):
        listed = labels[labels["y"] == 1]
        metrics = evaluated(rows, listed, spark.createDataFrame, on=[*faults, "local"])
    assert_labels_are(rows, metrics)


@pytest.mark.parametrize("twin", ["{:06d}", "{}"])
def test_keys_that_could_be_two_rows_stop_the_run(twin):
    rows = book().assign(key=NUMBERS.map("{:05d}".format))
    twins = book().assign(key=NUMBERS.map(twin.format), y=0)
    with pytest.raises(InputError, match=r"(?s)check labels failed on 'key'.*accept='labels:key'"):
        evaluated(pd.concat([rows, twins]), events(book()))


def test_an_accepted_check_is_in_the_report(tmp_path):
    rows, options = book(), {"on": "key", "accept": "labels"}
    report = calibration.evaluate(rows, "y", label_input=events(rows), **options)
    (check,) = report.metrics["checks"]
    assert (check["check"], check["column"], check["accepted"]) == ("labels", "y", True)
    assert "The check labels failed on 'y', and was accepted" in repr(report)


def test_a_models_accepted_check_is_in_its_reports():
    rows = book().drop(columns="probability")
    joined = {"id": "key", "label_input": events(rows[:800]), "unlabelled": "negative"}
    model = calibration.train(rows, "y", accept="labels:month", **joined, **QUICK)
    report = calibration.evaluate(rows.assign(x=-rows["x"]), model=model)
    assert "From the making of the model: The check labels failed" in repr(report)
    assert report.metrics["checks"] == []


def test_keys_whose_letter_case_tells_customers_apart_are_left_as_they_are():
    keys = (
        (NUMBERS // 2).map("a{}".format).where(NUMBERS % 2 == 0, (NUMBERS // 2).map("A{}".format))
    )
    everyone = book().assign(key=keys)
    rows = everyone[NUMBERS % 3 > 0]
    elsewhere = int(everyone["y"].sum() - rows["y"].sum())
    assert_labels_are(rows, evaluated(rows, events(everyone)), unmatched=elsewhere)


def test_labels_that_stand_twice_or_find_no_row_are_counted_once(table):
    rows = book().astype({"key": str})
    strangers = pd.DataFrame({"key": ["x", "x", "y", None, None], "y": 1})
    labels = pd.concat([events(rows), events(rows)[:9], strangers])
    assert_labels_are(rows, evaluated(rows, labels, table), unmatched=4)
    with pytest.raises(InputError, match="they disagree: 2 keys"):
        evaluated(rows, pd.concat([labels, labels[:2].assign(y=0)]), table)


def test_a_model_counts_the_labels_that_found_no_row():
    rows = book().drop(columns=["probability", "month"])
    model = calibration.train(rows[:900], "y", id="key", label_input=rows[["key", "y"]], **QUICK)
    assert model.describe()["unmatched_labels"] == 300


def test_a_list_of_events_needs_its_other_rows_named():
    with pytest.raises(InputError, match=r"(?s)lists only events.*unlabelled='negative'"):
        evaluated(book(), events(book()), unlabelled="exclude")
    rows = book()
    stray = rows.loc[rows["y"] == 0, ["key", "y"]][:1]
    with pytest.raises(InputError, match="lists only events, or nearly"):
        evaluated(rows, pd.concat([events(rows), stray]), unlabelled="exclude")
    rare_zeros = evaluated(rows, pd.concat([events(rows), stray]), unlabelled="exclude", positive=0)
    assert rare_zeros["rows"] == len(events(rows)) + 1
    none_yet = book().loc[lambda rows: rows["y"] == 0, ["key", "y"]]
    assert evaluated(book(), none_yet, unlabelled="exclude")["rows"] == len(none_yet)


def test_late_periods_whose_labels_have_not_arrived_stop_the_run(table):
    rows = book()
    with pytest.raises(InputError, match=r"labels failed on 'month': The last periods, '5', '6'"):
        evaluated(rows, events(rows[:800]), table)


@pytest.mark.parametrize(
    ("column", "options"), [("wave", {"over": "wave"}), ("cut_month", {"on": ["key", "cut_month"]})]
)
@pytest.mark.parametrize("listed", ["events", "zeros too"])
def test_periods_are_known_from_over_or_from_the_keys(column, options, listed):
    rows = book().rename(columns={"month": column})
    labels = rows.assign(y=rows["y"] * (rows[column] < 5))
    if listed == "events":
        labels = labels[labels["y"] == 1]
    with pytest.raises(InputError, match=f"labels failed on '{column}'"):
        evaluated(rows, labels, **options)


@pytest.mark.parametrize("job", ["train", "calibrate"])
def test_fitting_stops_for_late_periods_too(job):
    rows = book()
    source = {"score_column": "probability"} if job == "calibrate" else {}
    joined = {"id": "key", "label_input": events(rows[:800]), "unlabelled": "negative"}
    with pytest.raises(InputError, match="labels failed on 'month'"):
        getattr(calibration, job)(rows, "y", **joined, **source)


@pytest.mark.parametrize("shape", ["rare", "weekends", "left out"])
def test_periods_that_may_well_have_no_event_stop_nothing(shape):
    rows, options = book(), {}
    if shape == "rare":
        rows["y"] = rows["key"].isin([3, 40, 250, 333, 610]).astype(int)
    if shape == "weekends":
        rows["y"] *= rows["month"] % 3 > 0
    labels = events(rows)
    if shape == "left out":
        labels, options = rows[:800][["key", "y"]], {"unlabelled": "exclude"}
    assert evaluated(rows, labels, **options)["checks"] == []


def test_a_weight_that_only_the_events_have_is_refused():
    rows = book()
    with pytest.raises(InputError, match="Only the label table has the weight 'loss'"):
        evaluated(rows, events(rows).assign(loss=500.0), weight="loss")
    with pytest.raises(InputError, match="'loss' is null or 0 in all"):
        calibration.evaluate(rows.assign(loss=rows["y"] * 500.0), "y", weight="loss")
    everyone = rows[["key", "y"]].assign(loss=500.0)
    assert_labels_are(rows, evaluated(rows, everyone, weight="loss"))


def test_a_mistyped_word_is_not_taken_for_a_class():
    with pytest.raises(InputError, match="unlabelled='exlude'` names no class"):
        evaluated(book(), events(book()), unlabelled="exlude")
    assert_labels_are(book(), evaluated(book(), events(book()), unlabelled="no"))


@pytest.mark.parametrize(
    "table", ["pandas", pytest.param("spark", marks=pytest.mark.trial)], indirect=True
)
def test_a_list_of_takers_labels_several_classes(table):
    rows = book().drop(columns=["probability", "month"])
    rows["y"] = np.select([rows["y"] == 0, rows["key"] % 2 == 0], ["none", "card"], "loan")
    takers = rows.loc[rows["y"] != "none", ["key", "y"]]
    joined = {"label_input": table(takers), "unlabelled": "none"}
    unlabelled, options = table(rows.drop(columns="y")), {"id": "key", "classes": "all", **QUICK}
    model = calibration.train(unlabelled, "y", **joined, **options)
    assert model.model_id == calibration.train(table(rows), "y", **options).model_id

    later = rows.assign(x=rows["x"] + 0.01)
    unlabelled = table(later.drop(columns="y"))
    found = calibration.evaluate(unlabelled, model=model, **joined)
    assert found.confusion.equals(calibration.evaluate(later, model=model).confusion)
    assert found.metrics["assumed_negative"] == len(rows) - len(takers)
    mended = calibration.calibrate(unlabelled, forest=model, calibrator="shift", **joined)
    assert mended.predict(later)["probability_none"].mean() == pytest.approx(
        (rows["y"] == "none").mean(), abs=0.005
    )
    with pytest.raises(InputError, match=r"(?s)lacks the class 'none'.*unlabelled='none'"):
        calibration.evaluate(unlabelled, model=model, label_input=table(takers))
    with pytest.raises(InputError, match="no class 'nnoe'"):
        calibration.evaluate(unlabelled, model=model, **joined | {"unlabelled": "nnoe"})
