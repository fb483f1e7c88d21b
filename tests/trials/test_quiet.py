"""The checks on real tables: healthy runs pass, and planted slips are stopped.

With `-s` it prints the counts that docs/figures.md gives.
"""

from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import calibration

pytestmark = pytest.mark.trial

AFTER_GRADING = ["sub_grade", "interest_rate", "installment", "loan_status", "balance"]
AFTER_GRADING += ["paid_total", "paid_principal", "paid_interest", "paid_late_fees"]
ACCESS = ["RESOURCE", "MGR_ID", "ROLE_ROLLUP_1", "ROLE_ROLLUP_2", "ROLE_DEPTNAME", "ROLE_TITLE"]
ACCESS += ["ROLE_FAMILY_DESC", "ROLE_FAMILY", "ROLE_CODE"]
SEVERAL = {"classes": "all"}
# How pandas reads each file, and the roles that its publishers give the columns.
TABLES = {
    "credit.csv.gz": ({}, {"label": "default.payment.next.month", "id": "ID"}),
    "bank.csv.gz": ({"sep": ";"}, {"label": "y", "drop": "duration"}),
    "adult.data.gz": ({"header": None}, {"label": "14", "positive": ">50K"}),
    "adult.test.gz": ({"header": None, "skiprows": 1}, {"label": "14", "positive": ">50K."}),
    "shoppers.csv.gz": ({}, {"label": "Revenue"}),
    "telco.csv.gz": ({}, {"label": "Churn", "id": "customerID"}),
    "hmeq.csv.gz": ({}, {"label": "BAD"}),
    "access.csv.gz": ({}, {"label": "ACTION", "positive": 0, "category": ACCESS}),
    "niamey.csv": ({}, {"label": "obs"}),
    "segments.csv.gz": ({}, {"label": "Segmentation", "id": "ID", **SEVERAL}),
    "grades.csv.gz": ({}, {"label": "grade", "drop": AFTER_GRADING, **SEVERAL}),
    "dropout.csv.gz": ({"sep": ";"}, {"label": "Target", **SEVERAL}),
    "beans.csv.gz": ({}, {"label": "Class", "id": "Bean ID", **SEVERAL}),
    "letters.csv.gz": ({}, {"label": "Letter", **SEVERAL}),
    "electricity.csv.gz": ({}, {"label": "class"}),
    "weather.csv.gz": ({}, {"label": "target"}),
}
# The checks of `train` come before the forest, so a small one tries them as well as any.
SMALL = {"forest_params": {"n_estimators": 30, "num_leaves": 12}, "calibrator": "shift"}


def read(data, file):
    return pd.read_csv(data / file, **TABLES[file][0]).rename(columns=str)


@pytest.mark.parametrize("file", TABLES)
def test_a_public_table_is_trained_on_calibrated_on_and_scored(data, file):
    rows, roles = read(data, file), TABLES[file][1]
    whole = calibration.train(rows, **roles, **SMALL | {"forest_params": {"n_estimators": 3}})
    assert calibration.drift(rows, whole)["checks"] == []
    training, later = calibration.split(rows, 0.4, id=roles.get("id"), label=roles["label"])
    parent = calibration.train(training, **roles, **SMALL)
    child = calibration.calibrate(later, forest=parent, calibrator="shift")
    for size in (30, 100, 1000, len(later)):
        night = later.sample(min(size, len(later)), random_state=0)
        assert calibration.drift(night, child)["checks"] == []
    with pytest.raises(calibration.InputError, match="check seen"):
        calibration.calibrate(training, forest=parent, calibrator="shift")


@pytest.mark.parametrize(
    ("file", "roles", "column"),
    [
        ("grades.csv.gz", {"drop": AFTER_GRADING[1:]}, "sub_grade"),
        ("grades.csv.gz", {"drop": [AFTER_GRADING[0], *AFTER_GRADING[2:]]}, "interest_rate"),
        ("beans.csv.gz", {"id": None}, "Bean ID"),
    ],
)
def test_the_known_leaks_are_stopped(data, file, roles, column):
    with pytest.raises(calibration.InputError, match=f"check leak failed on '{column}'"):
        calibration.train(read(data, file), **TABLES[file][1] | roles, **SMALL)


def in_time_order(data, name, days=None):
    """A table, its label, and each row's period: a month of the bank's, or so many days."""
    if name == "bank":
        rows = pd.read_csv(data / "bank.csv.gz", sep=";").drop(columns="duration")
        # The rows are in date order but have no year. It advances where the month wraps.
        number = pd.to_datetime(rows["month"], format="%b").dt.month
        month = (2008 + (number.diff() < 0).cumsum()).astype(str) + number.map("-{:02}".format)
        period = month if days is None else month + rows["day"].map("-{:02}".format)
        return rows, "y", period
    rows = read(data, f"{name}.csv.gz")
    day = pd.to_datetime(rows["day"])
    period = (day - day.min()).dt.days // (days or {"electricity": 28, "weather": 730}[name])
    return rows, TABLES[f"{name}.csv.gz"][1]["label"], period


def frozen(rows, label, period):
    """A default model of the first 40% of the periods, and the later ones."""
    periods = np.sort(period.unique())
    is_early = period < periods[int(0.4 * len(periods))]
    return calibration.train(rows[is_early], label), ~is_early


def slips(night, model):
    """Each planted slip's kind and changed columns, in the features that the model uses."""
    used = [feature for feature in model.describe()["features"] if feature["used"]]
    numbers = [feature["name"] for feature in used if feature["kind"] == "number"]
    for feature in used:
        name = feature["name"]
        yield "missing", {name: None}
        if feature["kind"] == "category" and name != "month":
            yield "renamed", {name: "new " + night[name]}
    for name in numbers:
        yield "factor", {name: night[name] * 100}
        yield "factor", {name: night[name] / 100}
    for first, second in combinations(numbers, 2):
        yield "swapped", {first: night[second], second: night[first]}


def count_stops(data, name, model, later):
    """Count the nights of each kind, and those stopped. A slip counts if it moves the scores."""
    rows, _, period = in_time_order(data, name)
    nights, stopped = Counter(), Counter()
    for _, whole in rows[later].groupby(period):
        night = whole.sample(min(len(whole), 1000), random_state=0)
        right = model.predict(night)["probability"]
        for kind, change in slips(night, model) if len(night) >= 30 else ():
            broken = night.assign(**change)
            if (model.predict(broken)["probability"] - right).abs().mean() > 0.02:
                nights[kind] += 1
                stopped[kind] += bool(calibration.drift(broken, model)["checks"])
    return nights, stopped


@pytest.fixture(scope="module")
def models(data):
    return {name: frozen(*in_time_order(data, name)) for name in ("bank", "electricity", "weather")}


@pytest.mark.parametrize(
    ("name", "lengths"),
    [("bank", [None, 1]), ("electricity", [None, 7, 1]), ("weather", [None, 91, 31])],
)
def test_no_real_period_is_stopped(data, models, name, lengths):
    model, later = models[name]
    for days in lengths:
        rows, _, period = in_time_order(data, name, days)
        nights = [night for _, night in rows[later].groupby(period)]
        checks = [calibration.drift(night, model)["checks"] for night in nights]
        print(f"{name}, days={days}: {sum(map(bool, checks))} of {len(nights)} nights stopped")
        assert not any(checks)


@pytest.mark.parametrize("name", ["bank", "electricity", "weather"])
def test_no_recalibration_on_real_periods_is_stopped(data, models, name):
    rows, label, period = in_time_order(data, name)
    model, later = models[name]
    periods = [night for _, night in rows[later].groupby(period) if night[label].nunique() == 2]
    for last in range(len(periods)):
        window = pd.concat(periods[max(last - 2, 0) : last + 1])
        model = calibration.calibrate(window, forest=model, calibrator="platt")
        assert model.describe()["checks"] == []
    print(f"{name}: 0 of {len(periods)} recalibrations stopped")


def test_planted_slips_are_stopped(data, models):
    nights, stopped = Counter(), Counter()
    for name, (model, later) in models.items():
        of_table = count_stops(data, name, model, later)
        nights, stopped = nights + of_table[0], stopped + of_table[1]
    print({kind: f"{stopped[kind]} of {nights[kind]}" for kind in nights})
    for kind, share in {"missing": 1, "factor": 0.9, "renamed": 0.9, "swapped": 0.75}.items():
        assert stopped[kind] >= share * nights[kind] > 0


@pytest.mark.parametrize("changing", [0, 0.02, 0.2])
@pytest.mark.parametrize("file", ["telco.csv.gz", "credit.csv.gz", "hmeq.csv.gz"])
def test_snapshots_that_hardly_change_pass(data, file, changing):
    """Real customers, some of whose numbers move each month, with labels drawn anew."""
    roles = {"label": TABLES[file][1]["label"], "id": TABLES[file][1].get("id", "row")}
    rows = read(data, file)[:5000].rename_axis(roles["id"] if roles["id"] == "row" else None)
    rows = rows.reset_index() if roles["id"] == "row" else rows
    truth = calibration.train(rows, **roles, **SMALL).predict(rows)["probability"]
    moving = rows.drop(columns=list(roles.values())).select_dtypes("number").nunique().idxmax()
    random = np.random.default_rng(0)

    def month():
        moved = rows[moving] * np.where(random.random(len(rows)) < changing, 1.01, 1)
        return rows.assign(**{moving: moved, roles["label"]: random.random(len(rows)) < truth})

    for n_months in (1, 3):
        parent = calibration.train(pd.concat(month() for _ in range(n_months)), **roles, **SMALL)
        for later in (month(), pd.concat(month() for _ in range(3))):
            child = calibration.calibrate(later, forest=parent, calibrator="shift")
            assert child.describe()["checks"] == []
