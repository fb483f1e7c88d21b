"""`calibrate` on a leafcal model: the parent's ranking and its constraints."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from xgboost import XGBClassifier

import calibration
from calibration.cli.demo_table import customers

FORMAT_1 = Path(__file__).parents[1] / "saved/format-1"
SLOW = {"n_estimators": 40, "learning_rate": 0.01}  # so that the leaves have much to add


def curved(size, seed):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, size))
    label = random.random(size) < expit(x + 2 * np.sin(3 * z) + x * z)
    return pd.DataFrame({"x": x, "z": z, "y": label})


def largest_fall_along_x(model):
    rows = curved(200, 9)
    by_x = [model.predict(rows.assign(x=x))["probability"] for x in np.linspace(-2, 2, 21)]
    return -np.diff(by_x, axis=0).min()


@pytest.fixture(scope="module", params=["leaf_lr", "blend"])
def parent(request):
    return calibration.train(curved(4000, 0), "y", forest_params=SLOW, calibrator=request.param)


@pytest.mark.parametrize("kind", ["shift", "platt", "beta", "isotonic"])
def test_a_method_that_keeps_a_ranking_keeps_the_parents(kind, parent):
    new = curved(2000, 1)
    child = calibration.calibrate(new, forest=parent, calibrator=kind)
    grandchild = calibration.calibrate(curved(2000, 2), forest=child, calibrator=kind)
    before = parent.predict(new).sort_values("probability")
    for model in (child, grandchild):
        after = model.predict(new).loc[before.index]
        assert np.diff(after["probability"]).min() >= -1e-15
        assert_array_equal(after["score"], before["score"])
        assert "on top of the parent's" in repr(model)


@pytest.mark.parametrize("positive", [True, False])
def test_platt_is_a_regression_on_the_parents_logit(positive, parent):
    new = curved(2000, 1)
    child = calibration.calibrate(new, forest=parent, calibrator="platt", positive=positive)
    logits = logit(parent.predict(new)[["probability"]])
    reference = LogisticRegression(C=1e12, tol=1e-12).fit(logits, new["y"] == positive)
    assert_allclose(
        child.predict(new)["probability"], reference.predict_proba(logits)[:, 1], atol=1e-6
    )


def test_auto_tries_the_parents_ranking_beside_the_score(parent):
    described = calibration.calibrate(curved(55, 1), forest=parent).describe()["calibrator"]
    assert {"platt", "platt on the parent"} <= described["candidates"].keys()
    assert described["starts_from"] == parent.describe()["calibrator"]["kind"]


def test_a_format_1_parent_keeps_its_ranking_too():
    parent = calibration.load(FORMAT_1 / "lightgbm-leaf_lr.model")
    new = customers(1000, seed=7, first_id=10**6).assign(joined="2024-01-01")
    child = calibration.calibrate(new, forest=parent, calibrator="shift")
    moved = logit(child.predict(new)["probability"]) - logit(parent.predict(new)["probability"])
    assert np.ptp(moved) < 1e-9
    assert (parent.describe()["format"], child.describe()["format"]) == (1, 4)


@pytest.mark.parametrize(
    ("forest", "params"),
    [
        ("lightgbm", SLOW | {"mc": "1,0"}),
        ("lightgbm", SLOW | {"monotone_constraint": [1, 0]}),
        ("xgboost", SLOW | {"monotone_constraints": {"X": 1}}),
        ("random_forest", {"n_estimators": 10, "max_depth": 4, "monotonic_cst": np.array([1, 0])}),
    ],
)
def test_auto_keeps_monotone_constraints(forest, params):
    model = calibration.train(curved(4000, 0), "y", forest=forest, forest_params=params)
    assert largest_fall_along_x(model) <= 0
    assert largest_fall_along_x(calibration.calibrate(curved(4000, 1), forest=model)) <= 0


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_auto_keeps_the_constraints_of_a_forest_file(library, tmp_path):
    rows, path = curved(4000, 0), tmp_path / "forest.json"
    if library == "lightgbm":
        forest = LGBMClassifier(**SLOW, monotone_constraints=[1, 0], verbose=-1)
        forest.fit(rows[["x", "z"]], rows["y"]).booster_.save_model(path)
    else:
        forest = XGBClassifier(**SLOW, monotone_constraints=(1, 0))
        forest.fit(rows[["x", "z"]], rows["y"]).save_model(path)
    assert largest_fall_along_x(calibration.calibrate(curved(4000, 1), "y", forest_file=path)) <= 0

    named = calibration.calibrate(curved(4000, 1), "y", forest_file=path, calibrator="leaf_lr")
    assert largest_fall_along_x(named) > 0
    assert "does not keep the forest's monotone constraints on 'x'" in named.describe()["notes"][0]


def test_the_held_out_auc_is_logged(model, this_year, caplog):
    caplog.set_level("INFO", "leafcal")
    calibration.calibrate(this_year, forest=model, calibrator="shift")
    auc = roc_auc_score(this_year["churned"], model.predict(this_year)["score"])
    assert f"AUC on these rows is {auc:.3f}"[:-1] in caplog.text


@pytest.mark.parametrize("filling", ["spring", pd.Timestamp("2024-05-01"), 3.5])
def test_a_column_that_was_empty_at_training_may_be_filled_later(filling, last_year, this_year):
    options = {"id": "customer_id", "forest_params": {"n_estimators": 5}}
    model = calibration.train(last_year.assign(coupon=None), "churned", **options)
    later = this_year.assign(coupon=filling)
    fresh = calibration.calibrate(later, forest=model, calibrator="shift")
    assert_array_equal(fresh.predict(later)["score"], model.predict(later)["score"])
    filled, empty = (
        calibration.evaluate(rows, model=model, search=True).metrics
        for rows in (later, later.assign(coupon=None))
    )
    del filled["provenance"], empty["provenance"]
    assert filled == empty
