"""`calibrate`, on forests that were trained elsewhere."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from xgboost import XGBClassifier, XGBRegressor

import calibration
from calibration import InputError
from calibration.cli.demo_table import customers
from calibration.importers import lightgbm as lightgbm_library

NUMBERS = ["age", "tenure_months", "support_calls", "monthly_fee"]


def with_categories(rows):
    features = rows[["plan", *NUMBERS, "satisfaction"]].astype({"plan": "category"})
    return features.rename(columns={"monthly_fee": "monthly fee"})


def test_a_leafcal_model_keeps_its_forest_and_becomes_the_parent(model, this_year):
    drifted = this_year[(this_year["churned"] == 1) | (this_year["customer_id"] % 3 == 0)]
    child = calibration.calibrate(drifted, forest=model)
    assert_array_equal(child.predict(drifted)["score"], model.predict(drifted)["score"])
    assert child.predict(drifted)["probability"].mean() == pytest.approx(
        drifted["churned"].mean(), abs=0.02
    )
    assert (child.describe()["parent"], child.describe()["id"]) == (model.model_id, ["customer_id"])


@pytest.mark.parametrize("form", ["estimator", "booster", "file"])
def test_lightgbm_with_pandas_categories(form, last_year, this_year, tmp_path):
    fitted = LGBMClassifier(n_estimators=20, verbose=-1).fit(
        with_categories(last_year), last_year["churned"]
    )
    fitted.booster_.save_model(tmp_path / "forest.txt")
    given = {
        "estimator": {"forest": fitted},
        "booster": {"forest": fitted.booster_},
        "file": {"forest_file": tmp_path / "forest.txt"},
    }[form]
    rows = this_year.rename(columns={"monthly_fee": "monthly fee"})
    rows.loc[:99, "plan"] = ["weekly", None] * 50
    # So few rows leave some leaves unreached; they must score all the same.
    model = calibration.calibrate(rows[:300], "churned", calibrator="leaf_lr", **given)
    expected = fitted.predict_proba(with_categories(this_year.assign(plan=rows["plan"])))[:, 1]
    assert_allclose(model.predict(rows)["score"], expected, 0, 1e-9)
    assert model.predict(rows)["probability"].between(0, 1, "neither").all()


@pytest.mark.parametrize("file", [None, "forest.json", "forest.ubj"])
def test_xgboost(file, last_year, this_year, tmp_path):
    fitted = XGBClassifier(n_estimators=20).fit(last_year[NUMBERS], last_year["churned"])
    if file:
        fitted.save_model(tmp_path / file)
    given = {"forest_file": tmp_path / file} if file else {"forest": fitted}
    model = calibration.calibrate(this_year, "churned", calibrator="blend", **given)
    assert_allclose(
        model.predict(this_year)["score"], fitted.predict_proba(this_year[NUMBERS])[:, 1], 0, 1e-6
    )
    assert_array_equal(model.leaves(this_year), fitted.apply(this_year[NUMBERS]))


def test_xgboost_with_pandas_categories(last_year, this_year):
    fitted = XGBClassifier(n_estimators=9, enable_categorical=True).fit(
        with_categories(last_year), last_year["churned"]
    )
    if not hasattr(fitted.get_booster(), "get_categories"):
        pytest.skip("XGBoost keeps its categories from version 3.1")
    rows = with_categories(this_year)
    model = calibration.calibrate(rows.assign(y=this_year["churned"]), "y", forest=fitted)
    assert_allclose(
        model.predict(rows.astype({"plan": str}))["score"],
        fitted.predict_proba(rows)[:, 1],
        0,
        1e-6,
    )


@pytest.mark.parametrize("forest", [RandomForestClassifier(9), AdaBoostClassifier(n_estimators=9)])
def test_features_by_position_and_a_positive_class_that_sorts_first(forest, last_year, this_year):
    words = np.array(["stay", "churn"])
    forest.fit(last_year[NUMBERS].to_numpy(), words[last_year["churned"]])
    rows = this_year[NUMBERS].assign(y=words[this_year["churned"]])
    model = calibration.calibrate(rows, "y", positive="churn", forest=forest)
    assert_allclose(
        model.predict(rows)["score"], forest.predict_proba(rows[NUMBERS].to_numpy())[:, 0], 0, 1e-9
    )
    with pytest.raises(InputError, match="by position only"):
        calibration.calibrate(rows.assign(extra=1), "y", positive="churn", forest=forest)


@pytest.mark.parametrize(
    ("forest", "label", "message"),
    [
        (LGBMRegressor(n_estimators=2, verbose=-1), "churned", "objective 'regression'"),
        (XGBRegressor(n_estimators=2), "churned", "reg:squarederror"),
        (LGBMClassifier(n_estimators=2, verbose=-1), "lines", "but the classes are"),
        (LGBMClassifier(n_estimators=2, linear_tree=True, verbose=-1), "churned", "linear_tree"),
        (XGBClassifier(n_estimators=2, booster="gblinear"), "churned", "gblinear"),
        (RandomForestClassifier(), None, "not fitted"),
    ],
)
def test_models_that_cannot_be_converted_are_refused_by_name(forest, label, message, last_year):
    if label:
        forest.fit(last_year[NUMBERS], last_year[label])
    with pytest.raises(InputError, match=message):
        calibration.calibrate(last_year, "churned", forest=forest)


def test_a_conversion_that_is_not_exact_is_refused(last_year, monkeypatch):
    fitted = LGBMClassifier(n_estimators=2, verbose=-1).fit(
        last_year[NUMBERS], last_year["churned"]
    )
    true = lightgbm_library.convert(fitted)
    wrong = replace(true, forest=replace(true.forest, offset=1e-7))
    monkeypatch.setattr(lightgbm_library, "convert", lambda model: wrong)
    with pytest.raises(InputError, match="cannot convert this lightgbm model exactly"):
        calibration.calibrate(last_year, "churned", forest=fitted)


@pytest.mark.parametrize("damage", [lambda text: text[:3000], lambda text: "{}", lambda text: "x"])
def test_a_damaged_forest_file_is_refused(damage, last_year, tmp_path):
    fitted = LGBMClassifier(n_estimators=5, verbose=-1).fit(
        last_year[NUMBERS], last_year["churned"]
    )
    (tmp_path / "forest").write_text(damage(fitted.booster_.model_to_string()))
    with pytest.raises(InputError, match=r"Cannot read|is no model file"):
        calibration.calibrate(last_year, "churned", forest_file=tmp_path / "forest")


def test_only_a_forest_that_saw_a_thinned_sample_is_corrected_for_it(last_year):
    rare = last_year[(last_year["churned"] == 0) | (last_year["customer_id"] % 3 == 0)]
    fitted = LGBMClassifier(n_estimators=9, verbose=-1).fit(rare[NUMBERS], rare["churned"])
    adopted = calibration.calibrate(
        rare, "churned", forest=fitted, calibrator="none", max_rows=500, accept="seen"
    )
    assert_array_equal(*adopted.predict(rare).to_numpy().T)

    options = {"forest_params": {"n_estimators": 9}, "calibrator": "none", "max_rows": 500}
    parent = calibration.train(rare, "churned", **options)
    child = calibration.calibrate(rare, forest=parent, calibrator="none", accept="seen")
    assert_array_equal(child.predict(rare), parent.predict(rare))


def test_a_parent_serves_the_other_class_too(model, this_year):
    child = calibration.calibrate(this_year, forest=model, positive=0, calibrator="platt")
    assert_allclose(child.predict(this_year)["score"], 1 - model.predict(this_year)["score"])


@pytest.mark.parametrize("split_as_categories", ["auto", ["lines"], ["lines", "plan"]])
def test_lightgbm_category_lists_find_their_columns(split_as_categories, last_year):
    rows = last_year[["lines", "plan", "support_calls"]].astype({"plan": "category"})
    rows["band"] = pd.cut(last_year["tenure_months"], [0, 5, 20, 999], labels=[30, 20, 10])
    fitted = LGBMClassifier(n_estimators=9, verbose=-1)
    fitted.fit(rows, last_year["churned"], categorical_feature=split_as_categories)
    model = calibration.calibrate(
        rows.assign(y=last_year["churned"]), "y", forest=fitted, accept="seen"
    )
    assert_allclose(model.predict(rows)["score"], fitted.predict_proba(rows)[:, 1], 0, 1e-9)


def test_the_baseline_of_a_thinned_sample_is_the_whole_tables(model):
    rows = customers(30_000, seed=5, first_id=10**6)
    rows = rows[(rows["churned"] == 0) | (rows["customer_id"] % 8 == 0)].copy()
    rows.loc[(rows["churned"] == 0) & (rows["age"] > 40), "plan"] = "weekly"
    child = calibration.calibrate(rows, forest=model, calibrator="shift", max_rows=2000)
    baseline = child._parts.record.baseline
    assert baseline.null_share["plan"] == 0
    assert baseline.unseen_share["plan"] == pytest.approx(
        (rows["plan"] == "weekly").mean(), abs=0.03
    )
    deciles = child.predict(rows)["probability"].quantile(np.arange(1, 10) / 10)
    assert_allclose(baseline.probability_edges, deciles, rtol=0.1)
