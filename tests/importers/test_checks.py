"""The checks `seen` and `inputs` on forests that are brought in.

tests/trials/test_quiet_forests.py counts how often they are right on real tables.
"""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import calibration
from calibration import InputError

NUMBERS = ["fee", "age", "calls", "trend"]
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
FORESTS = {
    "lightgbm": lambda: LGBMClassifier(n_estimators=20, num_leaves=12, verbose=-1),
    "weighted": lambda: LGBMClassifier(n_estimators=20, scale_pos_weight=4, verbose=-1),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=15, max_depth=4),
    "catboost": lambda: CatBoostClassifier(20, depth=4, learning_rate=0.2, **QUIET),
    "random forest": lambda: RandomForestClassifier(10, random_state=0),
    "histograms": lambda: HistGradientBoostingClassifier(max_iter=15),
}


def customers(seed, month=0, n_rows=2000):
    """The same `seed` gives the same customers, whose labels are drawn anew each `month`."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "fee": random.lognormal(3.5, 0.4, n_rows).round(2),
            "age": random.integers(18, 90, n_rows),
            "calls": random.poisson(1.5, n_rows),
            "trend": random.normal(size=n_rows),
            "plan": random.choice(["monthly", "annual", "two years"], n_rows),
        }
    )
    risk = 0.05 * (rows["fee"] - 35) - 0.04 * (rows["age"] - 50) + 0.5 * rows["calls"] - 2.5
    risk += 1.5 * (rows["plan"] == "monthly")
    return rows.assign(y=1 * (np.random.default_rng([seed, month]).random(n_rows) < expit(risk)))


OLD, NEW = customers(0), customers(1)


def calibrated(rows, forest, **options):
    return calibration.calibrate(rows, "y", forest=forest, calibrator="shift", **options)


def fitted(kind, features):
    return FORESTS[kind]().fit(features, OLD["y"])


def with_plans(kind, rows=OLD):
    features = rows.drop(columns="y")
    if kind == "catboost":
        return FORESTS[kind]().fit(features, rows["y"], ["plan"])
    if kind == "lightgbm":
        return FORESTS[kind]().fit(features.astype({"plan": "category"}), rows["y"])
    steps = make_column_transformer((OneHotEncoder(), ["plan"]), remainder="passthrough")
    return make_pipeline(steps, FORESTS[kind]()).fit(features, rows["y"])


@pytest.mark.parametrize("kind", FORESTS)
def test_its_own_rows_stop_a_forest_and_the_same_customers_later_do_not(kind):
    forest = fitted(kind, OLD[NUMBERS])
    with pytest.raises(InputError, match=r"(?s)The check seen failed.*accept='seen'"):
        calibrated(OLD.sample(frac=1, random_state=0), forest)
    for rows in (NEW, customers(0, month=1)):
        assert not calibrated(rows, forest).describe()["checks"]


@pytest.mark.parametrize(
    ("kind", "n_others"), [("lightgbm", 300), ("catboost", 0), ("random forest", 300)]
)
def test_own_rows_are_known_among_others_and_for_the_other_class(kind, n_others):
    forest, rows = with_plans(kind), pd.concat([OLD, NEW[:n_others]])
    (failure,) = calibrated(rows, forest, positive=0, accept="seen").describe()["checks"]
    assert (failure["check"], failure["accepted"]) == ("seen", True)
    assert not calibrated(customers(0, month=1), forest).describe()["checks"]


@pytest.mark.parametrize("kind", ["lightgbm", "xgboost", "random forest"])
def test_own_rows_of_several_classes(kind):
    def graded(rows):
        return rows.assign(y=rows["y"] + (rows["y"] & (rows["plan"] == "monthly")))

    forest = FORESTS[kind]().fit(OLD[NUMBERS], graded(OLD)["y"])
    options = {"forest": forest, "classes": "all", "calibrator": "none"}
    with pytest.raises(InputError, match="The check seen failed"):
        calibration.calibrate(graded(OLD), "y", **options)
    assert not calibration.calibrate(graded(customers(0, 1)), "y", **options).describe()["checks"]


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")  # the oldest LightGBM
@pytest.mark.parametrize("kind", ["lightgbm", "xgboost", "catboost", "random forest"])
def test_unnamed_features_in_another_order(kind):
    forest = fitted(kind, OLD[NUMBERS].to_numpy())
    rows = NEW[[*sorted(NUMBERS), "y"]]
    with pytest.raises(InputError, match=r"(?s)inputs failed: .*by position.*features="):
        calibrated(rows, forest)
    found = calibrated(rows, forest, features=NUMBERS).predict(NEW)["score"]
    assert_allclose(found, forest.predict_proba(NEW[NUMBERS].to_numpy())[:, 1], 0, 1e-6)
    assert not calibrated(NEW[[*NUMBERS, "y"]], forest).describe()["checks"]


def test_only_the_labels_tell_the_order_of_columns_of_one_scale():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(4000, 3)), columns=["a", "b", "c"])
    rows["y"] = random.logistic(size=4000) < 2 * rows["a"] + 0.5 * rows["b"]
    forest = FORESTS["lightgbm"]().fit(rows[:2000][["a", "b", "c"]].to_numpy(), rows["y"][:2000])
    with pytest.raises(InputError, match="'c', 'a' in other places"):
        calibrated(rows[2000:][["c", "b", "a", "y"]], forest)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda rows: rows.assign(fee=100 * rows["fee"]), "on 'fee': .*divided by about 100"),
        (lambda rows: rows.assign(age=12 * rows["age"]), "on 'age': .*divided by about 1[02]"),
        (lambda rows: rows.rename(columns={"age": "calls", "calls": "age"}), "changes places"),
    ],
)
def test_a_slip_in_a_named_number(slip, message):
    with pytest.raises(InputError, match=message):
        calibrated(slip(NEW), fitted("lightgbm", OLD[NUMBERS]))


def test_real_drift_is_no_slip():
    older = NEW[(NEW["age"] > 55) & (NEW["fee"] > 30)]
    assert not calibrated(older, fitted("lightgbm", OLD[NUMBERS])).describe()["checks"]


def test_a_scaler_that_was_left_out():
    scaler = StandardScaler().set_output(transform="pandas")
    with pytest.raises(InputError, match="where its numbers are standardised"):
        calibrated(NEW, fitted("lightgbm", scaler.fit_transform(OLD[NUMBERS])))


def with_gaps(rows):
    return rows.assign(age=rows["age"].mask(rows["trend"] > 0.5))


def test_xgboosts_code_for_missing_is_in_no_file(tmp_path):
    old, new = (with_gaps(rows).fillna(-999) for rows in (OLD, NEW))
    forest = FORESTS["xgboost"]().set_params(missing=-999).fit(old[NUMBERS], old["y"])
    forest.save_model(tmp_path / "forest.json")
    with pytest.raises(InputError, match=r"on 'age': .*-999 is read as missing"):
        calibration.calibrate(new, "y", forest_file=tmp_path / "forest.json")
    assert not calibrated(new, forest).describe()["checks"]
    assert not calibrated(with_gaps(NEW), forest.get_booster()).describe()["checks"]


def test_the_zeros_of_a_sparse_matrix_were_missing():
    old, new = (rows.assign(age=rows["age"].mask(rows["trend"] > 0.5, 0)) for rows in (OLD, NEW))
    forest = fitted("xgboost", sparse.csr_matrix(old[NUMBERS].to_numpy()))
    with pytest.raises(InputError, match=r"where 0 is read as missing"):
        calibrated(new, forest, features=NUMBERS)


def test_missing_values_that_training_had_filled():
    forest = fitted("xgboost", with_gaps(OLD)[NUMBERS].fillna(-1))
    with pytest.raises(InputError, match=r"on 'age': .*missing value is read as a low number"):
        calibrated(with_gaps(NEW), forest)


def test_values_in_place_of_their_codes():
    numbers = {"annual": 120, "monthly": 110, "two years": 130}
    codes = OLD.assign(plan=OLD["plan"].map({"annual": 0, "monthly": 1, "two years": 2}))
    rows = lightgbm.Dataset(codes.drop(columns="y"), OLD["y"], categorical_feature=["plan"])
    forest = lightgbm.train({"objective": "binary", "verbose": -1}, rows, 10)
    with pytest.raises(InputError, match="on 'plan': No row holds a code that the forest knows"):
        calibrated(NEW.assign(plan=NEW["plan"].map(numbers)), forest)


@pytest.mark.parametrize("kind", ["lightgbm", "catboost", "random forest"])
def test_a_category_in_another_spelling(kind):
    forest = with_plans(kind)
    for plans, message in (
        (NEW["plan"].str.title(), "another letter case"),
        (NEW["plan"].str[:3], "knows none of its 3 values"),
        (NEW["plan"].replace("monthly", "by the month"), "a category of training that no row"),
    ):
        with pytest.raises(InputError, match=f"on 'plan': .*{message}"):
            calibrated(NEW.assign(plan=plans), forest)
    one_more = NEW.assign(plan=NEW["plan"].mask(NEW.index % 5 == 0, "weekly"))
    assert not calibrated(one_more, forest).describe()["checks"]


def test_new_months_are_no_spelling():
    old = OLD.replace({"plan": {"monthly": "May", "annual": "June", "two years": "July"}})
    new = NEW.replace({"plan": {"monthly": "August", "annual": "October", "two years": "March"}})
    assert not calibrated(new, with_plans("lightgbm", old)).describe()["checks"]


@pytest.mark.parametrize("kind", ["lightgbm", "catboost"])
def test_a_word_for_missing_that_the_table_lacks(kind):
    forest = with_plans(kind, OLD.replace({"plan": {"monthly": "unknown"}}))
    with pytest.raises(InputError, match=r"on 'plan': It is missing in 3.% of the rows"):
        calibrated(NEW.assign(plan=NEW["plan"].mask(NEW["plan"] == "monthly")), forest)


def test_a_pipeline_that_fills_in_its_own_word_passes():
    old, new = (
        rows.assign(plan=rows["plan"].mask(rows["plan"] == "monthly")) for rows in (OLD, NEW)
    )
    filling = make_pipeline(
        SimpleImputer(strategy="constant", fill_value="missing"), OneHotEncoder()
    )
    steps = make_column_transformer((filling, ["plan"]), remainder="passthrough")
    forest = make_pipeline(steps, FORESTS["histograms"]()).fit(old.drop(columns="y"), old["y"])
    assert not calibrated(new, forest).describe()["checks"]


def test_the_text_of_a_customers_own_value_is_kept_only_where_a_split_needs_it(tmp_path):
    def with_addresses(rows, domain):
        own = [f"customer{number}@{domain}" for number in range(len(rows))]
        return rows.assign(plan=rows["plan"].mask(rows.index % 4 == 0, pd.Series(own)))

    old, new = with_addresses(OLD, "old.example"), with_addresses(NEW, "new.example")
    forest = with_plans("lightgbm", old)
    model = calibrated(new, forest)
    model.save(tmp_path / "m")
    assert b".example" not in (tmp_path / "m").read_bytes()
    expected = forest.predict_proba(old.drop(columns="y").astype({"plan": "category"}))[:, 1]
    assert_allclose(model.predict(old)["score"], expected, rtol=0, atol=1e-9)
    assert calibration.drift(old, model)["features"]["plan"]["unseen_share"] == 0
