"""Snapshots and logs that are out of step, where many events would fall in no window."""

import numpy as np
import pandas as pd
import pytest

import calibration
from calibration import InputError

MONTH_ENDS = pd.date_range("2024-01-31", "2024-12-31", freq="ME")
AS_OF, DAY = "2025-03-31", pd.Timedelta(days=1)


def firm(size=3000):
    """Customers who leave at 4% a month, on any day, and each month-end's that are left."""
    days = np.random.default_rng(0).geometric(0.04 / 30, size)
    log = pd.DataFrame({"id": range(size), "at": MONTH_ENDS[0] + pd.to_timedelta(days, "D")})
    rows = pd.concat(log[log["at"] > end].assign(month=end) for end in MONTH_ENDS)
    rows = rows.drop(columns="at").reset_index(drop=True)
    rows["x"] = np.random.default_rng(1).normal(size=len(rows))
    return rows.assign(probability=0.04), log[log["at"] <= AS_OF]


ROWS, LOG = firm()
AT_MONTH_END = LOG.assign(at=LOG["at"] + pd.offsets.MonthEnd(0))
AT_CLOSE = AT_MONTH_END.assign(at=AT_MONTH_END["at"] + pd.Timedelta(hours=17))
BY_MONTH = ROWS.assign(month=ROWS["month"].dt.strftime("%Y-%m"))
NEXT_DAY = ROWS.assign(month=ROWS["month"] + DAY)
HALF_AT_CLOSE = pd.concat([LOG[::2], AT_CLOSE[1::2]])
LAST_WORKDAY = pd.offsets.BMonthEnd()
ON_WORKDAYS = ROWS.assign(month=ROWS["month"] - pd.offsets.MonthBegin() + LAST_WORKDAY)
IN_BATCHES = AT_MONTH_END.assign(at=AT_MONTH_END["at"] - pd.offsets.MonthBegin() + LAST_WORKDAY)
NO_MARCH = LOG[~LOG["at"].between("2024-03-01", "2024-03-31")]
NO_JULY = LOG[LOG["at"].dt.month != 7]


def rate(rows, log, horizon="1m", **options):
    options |= {"id": "id", "time": "month", "label_time": "at", "as_of": AS_OF}
    report = calibration.evaluate(rows, "left", label_input=log, horizon=horizon, **options)
    return report.metrics["columns"]["probability"]["base_rate"]


@pytest.mark.parametrize(
    ("rows", "log", "horizon", "words"),
    [
        (ROWS, AT_MONTH_END, "1m", "ends on 2024-03-29, and not on 2024-03-31.\n.*'31d'"),
        (ROWS, AT_MONTH_END, "30d", "come just too late"),
        (ROWS, HALF_AT_CLOSE, "31d", "end of the day.*\n.*2024-12-31 becomes 2025-01-01"),
        (BY_MONTH, LOG, "2m", "end of the period.*\n.*2024-12-01 becomes 2025-01-01"),
        (ON_WORKDAYS, IN_BATCHES, "31d", "come just too late.*\n.*'35d'"),
        (ROWS, LOG[~LOG["at"].between("2025-01-05", "2025-02-10")], "1m", "between 2025-01-0"),
        (ROWS, NO_JULY, "1m", "no event between 2024-06-.. and 2024-08-01"),
        (ROWS, NO_JULY.merge(NO_MARCH), "1m", "no event between 2024-02-.. and 2024-04-0"),
    ],
)
def test_events_that_would_be_lost_stop_the_run(rows, log, horizon, words):
    with pytest.raises(InputError, match=words):
        rate(rows, log, horizon)
    assert rate(rows, log, horizon, accept="labels") < 0.95 * 0.04 * (2 if horizon == "2m" else 1)


@pytest.mark.parametrize(
    ("rows", "log", "horizon"),
    [
        (ROWS, LOG, "1m"),
        (ROWS, LOG.assign(at=LOG["at"] + pd.Timedelta(hours=9)), "31d"),
        (ROWS, AT_MONTH_END, "31d"),
        (ON_WORKDAYS, IN_BATCHES, "35d"),
        (NEXT_DAY.assign(month=NEXT_DAY["month"] - pd.offsets.MonthBegin()), LOG, "2m"),  # notice
        (NEXT_DAY, HALF_AT_CLOSE, "1m"),
        (ROWS.assign(month=ROWS["month"] + pd.Timedelta("23:59:59")), HALF_AT_CLOSE, "31d"),
        (ROWS[ROWS["month"] != "2024-06-30"], NO_JULY, "1m"),
    ],
)
def test_healthy_tables_and_each_cure_give_the_true_rate(rows, log, horizon):
    assert rate(rows, log, horizon) == pytest.approx(0.04, rel=0.08)


def test_customers_who_have_just_joined_may_have_no_event_at_first():
    joined = BY_MONTH.assign(id=range(len(ROWS)))
    left = joined[::25].assign(at=pd.to_datetime(joined["month"]) + 45 * DAY)[["id", "at"]]
    assert rate(joined, left, "2m") == pytest.approx(0.04, rel=0.01)


@pytest.mark.needs_spark
def test_spark_finds_snapshots_that_were_taken_at_the_days_end(spark):
    with pytest.raises(InputError, match="end of the day"):
        rate(spark.createDataFrame(ROWS), spark.createDataFrame(HALF_AT_CLOSE), "31d")


def trained(rows, **options):
    options |= {"id": "id", "time": "month", "forest_params": {"n_estimators": 2}}
    model = calibration.train(rows.drop(columns="probability"), "left", **options)
    return model.predict(rows)["probability"].mean()


def test_an_old_extract_needs_its_as_of_day():
    known = ROWS.merge(LOG[LOG["at"] <= "2025-01-31"], how="left")
    rows = ROWS.assign(left=known["at"] <= known["month"] + 92 * DAY)
    with pytest.raises(InputError, match="tail off"):
        trained(rows, horizon="92d")
    with pytest.raises(InputError, match="tail off"):
        trained(rows)
    assert trained(rows, horizon="92d", as_of="2025-01-31") == pytest.approx(0.115, rel=0.15)


def test_a_log_that_is_filled_in_late_needs_its_as_of_day():
    rows, log = firm(8000)
    delay = pd.to_timedelta(np.random.default_rng(2).exponential(60, len(log)), "D")
    options = {"label_time": "at", "horizon": "1m"}
    with pytest.raises(InputError, match="tail off"):
        trained(rows, label_input=log[log["at"] + delay <= "2025-02-05"], **options)


def test_events_that_were_booked_ahead_do_not_make_the_last_rows_mature():
    rows, log = firm(6000)
    log = log[(log["at"] <= "2024-12-31") | (log["id"] % 4 == 0)]
    options = {"label_input": log, "label_time": "at", "horizon": "1m"}
    with pytest.raises(InputError, match="tail off"):
        trained(rows, **options)
    assert trained(rows, **options, as_of="2024-12-31") == pytest.approx(0.04, rel=0.15)
