"""The newest rows set a model's level, so a few strays or labels that are late must not."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calibration
from calibration import InputError

SMALL = {"n_estimators": 15, "num_leaves": 4, "learning_rate": 0.3}


def months(numbers, rows=1000, level=-1.5):
    random = np.random.default_rng(list(numbers))
    starts = [pd.Timestamp("2020-01-01") + pd.DateOffset(months=number) for number in numbers]
    table = pd.DataFrame({"month": np.repeat(starts, rows)})
    table["a"] = random.normal(size=len(table))
    return table.assign(y=1.0 * (random.random(len(table)) < expit(level + table["a"])))


def train(table, **options):
    return calibration.train(table, "y", time="month", forest_params=SMALL, **options)


def mean(model):
    return model.predict(months([50], 5000))["probability"].mean()


@pytest.fixture(scope="module")
def parent():
    return train(months(range(4)))


@pytest.mark.parametrize(
    "arrived",
    [lambda y: 0 * y, lambda y: y.where(y == 1), lambda y: y * (y.cumsum() < 3)],
    ids=["zeros", "only the positives", "two positives"],
)
def test_a_last_period_whose_labels_are_late_stops_any_fit(parent, arrived):
    last = months([4])
    table = pd.concat([months(range(4)), last.assign(y=arrived(last["y"]))])
    for fit in (train, lambda rows: calibration.calibrate(rows, forest=parent)):
        with pytest.raises(InputError, match="labels failed on 'month': From 2020-05"):
            fit(table)


def test_a_season_with_no_events_passes_if_there_was_one_before():
    table = months(range(6))
    table.loc[table["month"].dt.month % 3 == 0, "y"] = 0
    assert mean(train(table)) < table.groupby("month")["y"].mean().max()


@pytest.mark.parametrize("stray_month", [5, 70])
def test_a_few_later_rows_decide_nothing(parent, stray_month):
    new, strays = months([4], level=0.0), months([stray_month], 5).assign(y=0.0)
    refreshed = calibration.calibrate(pd.concat([new, strays]), forest=parent)
    assert mean(refreshed) == pytest.approx(new["y"].mean(), abs=0.03)
    assert refreshed.describe()["fitted_until"] == "2020-05-01"
    steady = months(range(5))
    trained = train(pd.concat([steady, strays.assign(y=1.0)]))
    assert mean(trained) == pytest.approx(steady["y"].mean(), abs=0.03)
    assert trained.describe()["trained_until"] == {5: "2020-06-01", 70: "2020-05-01"}[stray_month]


def test_a_refresh_needs_only_the_new_rows_events_and_remembers_their_key():
    table = months(range(7)).assign(id=np.arange(7000), account=np.arange(7000)[::-1])
    table.loc[4000:, "y"] = months(range(4, 7), level=0.0)["y"].to_numpy()
    events = table[table["y"] == 1].assign(at=table["month"] + pd.Timedelta(days=9), id=0)
    rows = table.drop(columns="y")
    log = {"label_time": "at", "as_of": "2020-08-01"}
    parent = train(rows[:4000], id="id", on="account", horizon="1m", label_input=events, **log)
    recent = events[events["at"] > "2020-05-01"]
    refreshed = calibration.calibrate(rows, forest=parent, label_input=recent, **log)
    assert mean(refreshed) == pytest.approx(table["y"][4000:].mean(), abs=0.03)


def test_a_table_that_lacks_the_time_is_said_to_be_no_refresh(parent):
    model = calibration.calibrate(months([4]).drop(columns="month"), forest=parent)
    assert "lacks the model's time, 'month'" in model.describe()["notes"][0]
