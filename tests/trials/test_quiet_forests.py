"""How often `seen` and `inputs` stop a healthy forest that is brought in, and how often a fault.

Run it with `-s` to see the counts.
"""

from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

import calibration

pytestmark = [pytest.mark.trial, pytest.mark.filterwarnings("ignore")]

LIGHTGBM = {"n_estimators": 60, "n_jobs": 1, "verbose": -1}
XGBOOST = {"n_estimators": 40, "max_depth": 4, "n_jobs": 1, "enable_categorical": True}
CATBOOST = {"iterations": 50, "depth": 4, "verbose": 0, "thread_count": 1}
FORESTS = {
    "lightgbm": lambda: LGBMClassifier(**LIGHTGBM),
    "lightgbm, bagged": lambda: LGBMClassifier(subsample=0.8, subsample_freq=1, **LIGHTGBM),
    "lightgbm, balanced": lambda: LGBMClassifier(class_weight="balanced", **LIGHTGBM),
    "xgboost": lambda: XGBClassifier(**XGBOOST),
    "catboost": lambda: CatBoostClassifier(allow_writing_files=False, **CATBOOST),
    "random forest": lambda: RandomForestClassifier(20, random_state=0),
    "random forest, shallow": lambda: RandomForestClassifier(20, max_depth=6, random_state=0),
    "extra trees": lambda: ExtraTreesClassifier(20, min_samples_leaf=5, random_state=0),
    "histograms": lambda: HistGradientBoostingClassifier(max_iter=40, random_state=0),
    "gradient boosting": lambda: GradientBoostingClassifier(n_estimators=20, random_state=0),
    "adaboost": lambda: AdaBoostClassifier(n_estimators=20, random_state=0),
}
MAIN = ["lightgbm", "xgboost", "catboost", "random forest"]
# The file, its label, and the columns that are no features.
TABLES = {
    "bank": ("bank.csv.gz", "y", ["duration"]),
    "electricity": ("electricity.csv.gz", "class", []),
    "weather": ("weather.csv.gz", "target", []),
    "telco": ("telco.csv.gz", "Churn", ["customerID", "TotalCharges"]),
    "hmeq": ("hmeq.csv.gz", "BAD", []),
    "credit": ("credit.csv.gz", "default.payment.next.month", ["ID"]),
    "dropout": ("dropout.csv.gz", "Target", []),
}
IN_TIME = ["bank", "electricity", "weather"]


@cache
def public(data, name):
    file, label, dropped = TABLES[name]
    rows = pd.read_csv(data / file, sep=";" if name in ("bank", "dropout") else ",")
    rows = rows.drop(columns=dropped).rename(columns={label: "label"})
    if name in ("electricity", "weather"):
        rows = rows.drop(columns="day")
    rows["label"] = pd.factorize(rows["label"], sort=True)[0]
    return rows.rename(columns=lambda name: "".join(filter(str.isalnum, name)))


def shuffled(data, name, n_rows=5000):
    return public(data, name).sample(frac=1, random_state=0)[:n_rows]


def fitted(kind, rows):
    """Each library takes text in its own usual way."""
    features, forest = rows.drop(columns="label"), FORESTS[kind]()
    texts = list(features.select_dtypes(exclude="number"))
    if kind == "catboost":
        return forest.fit(features.fillna(dict.fromkeys(texts, "")), rows["label"], texts)
    if kind.startswith(("lightgbm", "xgboost")):
        return forest.fit(features.astype(dict.fromkeys(texts, "category")), rows["label"])
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), texts),
        (SimpleImputer(), make_column_selector(dtype_include="number")),
    )
    return make_pipeline(steps, forest).fit(features, rows["label"])


def as_codes(rows):
    texts = rows.select_dtypes(exclude="number")
    return rows.assign(**{name: pd.factorize(texts[name], sort=True)[0] for name in texts})


def unnamed(kind, rows):
    return FORESTS[kind]().fit(rows.drop(columns="label").to_numpy(float), rows["label"])


class Counts:
    def __init__(self):
        self.runs, self.stopped, self.odd = Counter(), Counter(), []

    def run(self, group, case, forest, rows, expected=None):
        """`expected` is the check that a planted fault should fail."""
        options = {"calibrator": "none", "classes": "all", "accept": ["seen", "inputs", "copies"]}
        model = calibration.calibrate(rows, "label", forest=forest, **options)
        failed = [one for one in model.describe()["checks"] if one["check"] != "copies"]
        is_stopped = expected in [one["check"] for one in failed] if expected else bool(failed)
        self.runs[group] += 1
        self.stopped[group] += is_stopped
        if is_stopped != bool(expected):
            self.odd.append(f"  {group}: {case} {[one['message'] for one in failed]}")

    def show(self):
        lines = [f"{group}: stopped {self.stopped[group]} of {n}" for group, n in self.runs.items()]
        print("", *lines, *self.odd, sep="\n")

    def share(self, group):
        return self.stopped[group] / self.runs[group]


@pytest.fixture
def counts():
    found = Counts()
    yield found
    found.show()


@pytest.mark.parametrize("name", IN_TIME)
def test_later_periods_pass(name, data, counts):
    rows = public(data, name)
    for share in (0.15, 0.4):
        end = int(share * len(rows))
        early = rows[:end].sample(min(end, 6000), random_state=0)
        forests = {kind: (fitted(kind, early), rows) for kind in MAIN}
        coded = as_codes(rows)
        forests["unnamed"] = (unnamed("lightgbm", coded.loc[early.index]), coded)
        for kind, (forest, table) in forests.items():
            for number, period in enumerate(np.array_split(np.arange(end, len(rows)), 8)):
                counts.run(
                    f"later periods of {name}", (share, kind, number), forest, table.iloc[period]
                )
    assert not counts.stopped.total()


def customers(n_rows, level, slope):
    random = np.random.default_rng(n_rows)
    rows = pd.DataFrame(
        {
            "age": random.integers(18, 80, n_rows),
            "income": random.lognormal(10, 0.5, n_rows).round(),
            "tenure": random.integers(0, 120, n_rows),
            "region": random.choice(list("NESW"), n_rows),
        }
    )
    risk = (45 - rows["age"]) / 25 - np.log(rows["income"] / 22_000) + 0.6 * (rows["region"] == "N")
    return rows, expit(level + slope * risk.to_numpy())


def labelled(rows, probability, seed):
    return rows.assign(label=(np.random.default_rng(seed).random(len(rows)) < probability) * 1)


def test_the_same_customers_in_a_later_month_pass(counts):
    for shape in [(3000, -3.5, 1), (3000, 0, 2), (500, -1, 1)]:
        rows, probability = customers(*shape)
        for kind in FORESTS:
            forest = fitted(kind, labelled(rows, probability, 0))
            for months in (0, 1):
                later = labelled(
                    rows.assign(tenure=rows["tenure"] + months), probability, 1 + months
                )
                counts.run("snapshots", (shape, kind, months), forest, later)
    assert not counts.stopped.total()


def test_tables_of_few_distinct_rows_pass(counts):
    for n_values, n_rows in [(2, 2000), (3, 300), (5, 5000)]:
        random = np.random.default_rng(n_values)
        codes = random.integers(n_values, size=(3 * n_rows, 3))
        rows = pd.DataFrame(np.array(list("abcde"))[codes], columns=["plan", "shop", "channel"])
        rows = labelled(rows, expit(codes @ [0.8, -0.5, 0.2] - 1), 0)
        for kind in FORESTS:
            forest = fitted(kind, rows[:n_rows])
            later = {"new": rows[n_rows:], "same": rows[:n_rows].drop(columns="label")}
            later["same"] = labelled(later["same"], expit(codes[:n_rows] @ [0.8, -0.5, 0.2] - 1), 1)
            for case, table in later.items():
                counts.run("few distinct rows", (n_values, kind, case), forest, table)
    assert not counts.stopped.total()


def thinned(rows):
    return rows[(rows["label"] == 1) | (np.arange(len(rows)) % 4 == 0)]


@pytest.mark.parametrize("name", ["telco", "hmeq", "credit", "dropout"])
def test_other_rows_pass_and_the_forests_own_are_stopped(name, data, counts):
    rows = shuffled(data, name, 4400)
    own, other = rows[:2400], rows[2400:]
    for kind in FORESTS:
        forest = fitted(kind, own)
        counts.run("a holdout", kind, forest, other)
        counts.run("small tables", kind, forest, other[:60])
        counts.run("thinned", kind, forest, thinned(other))
        counts.run("own rows", kind, forest, own, "seen")
        counts.run("own rows, and a fifth new", kind, forest, rows[:3000], "seen")
        counts.run("half of its own rows", kind, forest, own[:1200], "seen")
    for kind in MAIN:
        counts.run("thinned", kind, fitted(kind, thinned(own)), other)
        counts.run("small tables", kind, fitted(kind, own[:150]), other[:150])
    assert not any(counts.stopped[group] for group in ("a holdout", "small tables", "thinned"))
    assert counts.share("own rows") > 0.8


@pytest.mark.parametrize("name", ["telco", "hmeq", "credit", *IN_TIME])
def test_slips_are_stopped(name, data, counts):
    """Each is planted in the column that the forest leans on most, of those that can have it."""
    rows = shuffled(data, name, 6000)
    if name in IN_TIME:
        half = len(public(data, name)) // 2
        parts = public(data, name)[:half], public(data, name)[half : half + half // 2]
        rows = pd.concat([part.sample(3000, random_state=0) for part in parts])
    middle = len(rows) // 2
    own, other, coded = rows[:middle], rows[middle:], as_codes(rows)
    probe = LGBMClassifier(importance_type="gain", **LIGHTGBM)
    probe.fit(coded[:middle].drop(columns="label"), own["label"])
    by_use = list(np.array(probe.feature_name_)[np.argsort(-probe.feature_importances_)])
    texts = [column for column in by_use if column in rows.select_dtypes(exclude="number")]
    number = next(one for one in by_use if one not in texts and rows[one].nunique() > 31)
    random = np.random.default_rng(0)
    for kind in MAIN:
        forest = fitted(kind, own)
        counts.run("a unit", kind, forest, other.assign(**{number: 100 * other[number]}), "inputs")
        for text in texts[:1]:
            respelt = other.assign(**{text: other[text].str.swapcase()})
            counts.run("a spelling", kind, forest, respelt, "inputs")
            renamed = other.replace({text: {own[text].mode()[0]: "renamed"}})
            counts.run("a new name", kind, forest, renamed, "inputs")
        forest = unnamed(kind, coded[:middle])
        counts.run("the right order", kind, forest, coded[middle:])
        counts.run(
            "an order",
            (kind, "sorted"),
            forest,
            coded[middle:].sort_index(axis=1, ascending=False),
            "inputs",
        )
        swap = dict(zip(by_use[:2], by_use[1::-1], strict=True))
        swapped = coded[middle:][[swap.get(column, column) for column in coded]]
        counts.run("an order", (kind, "swapped"), forest, swapped, "inputs")
    gaps = coded.assign(**{number: coded[number].mask(random.random(len(rows)) < 0.25)})
    filled = gaps.fillna(-999)
    forest = XGBClassifier(missing=-999, **XGBOOST)
    forest.fit(filled[:middle].drop(columns="label"), own["label"])
    counts.run("a code for missing", "given", forest.get_booster(), filled[middle:], "inputs")
    forest = fitted("xgboost", filled[:middle])
    counts.run("a code for missing", "lacking", forest, gaps[middle:], "inputs")
    assert not counts.stopped["the right order"]
    # A forest of the bank's first half hardly ranks its later rows, so their labels show no slip.
    least = 0.25 if name == "bank" else 0.75
    assert min(counts.share("a unit"), counts.share("an order")) >= least
