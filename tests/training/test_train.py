"""`train`, on pandas."""

import sys

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import ExtraTreesClassifier, GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

import calibration
from calibration import InputError
from calibration.cli.demo_table import customers

QUICK = {"forest_params": {"n_estimators": 20}, "calibrator": "platt"}


def train(rows, **options):
    return calibration.train(rows, "churned", **{"id": "customer_id"} | QUICK | options)


@pytest.mark.parametrize(
    "forest", ["lightgbm", "extra_trees", "random_forest", "adaboost", "xgboost"]
)
@pytest.mark.slow
def test_every_forest_gives_good_probabilities(forest, last_year, this_year):
    params = {} if forest in ("lightgbm", "xgboost") else {"n_estimators": 30}
    model = train(last_year, forest=forest, forest_params=params, calibrator="auto")
    probability, label = model.predict(this_year)["probability"], this_year["churned"]
    assert roc_auc_score(label, probability) > 0.69
    assert abs(probability.mean() - label.mean()) < 0.025
    described = model.describe()
    losses = described["calibrator"]["candidates"]
    assert {"none", "platt", "leaf_lr", "blend"} <= losses.keys()
    assert losses[described["calibrator"]["kind"]] < 1.01 * min(losses.values())
    assert described["forest"]["trees"] < 1000


@pytest.mark.parametrize(
    "forest",
    [
        LGBMClassifier(n_estimators=30, colsample_bytree=0.7, verbose=-1),
        ExtraTreesClassifier(
            30,
            min_samples_leaf=20,
            bootstrap=True,
            class_weight="balanced_subsample",
            random_state=1,
        ),
    ],
)
def test_the_published_recipe_equals_a_scikit_learn_pipeline(forest, last_year, this_year):
    seen, new = (
        year.select_dtypes("number").drop(columns="customer_id") for year in (last_year, this_year)
    )
    recipe = {"C": 0.01, "fit_intercept": False, "rescale": False}
    model = calibration.train(
        seen, "churned", forest=forest, calibrator="leaf_lr", calibrator_params=recipe
    )
    X, y, X_new = seen.drop(columns="churned"), seen["churned"], new.drop(columns="churned")
    leaves = getattr(forest.fit(X, y), "apply", lambda rows: forest.predict(rows, pred_leaf=True))
    regression = LogisticRegression(C=0.01, fit_intercept=False, tol=1e-10, max_iter=5000)
    pipeline = make_pipeline(OneHotEncoder(), regression).fit(leaves(X), y)
    assert_array_equal(model.leaves(new), leaves(X_new))
    assert_allclose(model.predict(new)["score"], forest.predict_proba(X_new)[:, 1], 0, 1e-9)
    assert_allclose(
        model.predict(new)["probability"], pipeline.predict_proba(leaves(X_new))[:, 1], 0, 1e-4
    )


@pytest.mark.parametrize("calibrator", ["leaf_lr", "platt"])
@pytest.mark.trial
def test_the_credit_table_is_calibrated(calibrator, data):
    rows = pd.read_csv(data / "credit.csv.gz").sample(frac=1, random_state=0)
    params = {
        "n_estimators": 100,
        "learning_rate": 0.012506,
        "num_leaves": 76,
        "min_child_samples": 51,
    }
    params |= {"subsample": 0.509384, "colsample_bytree": 0.711932}
    model = calibration.train(
        rows[:20_000], rows.columns[-1], id="ID", forest_params=params, calibrator=calibrator
    )
    figures = calibration.evaluate(rows[20_000:], model=model).metrics["columns"]
    assert figures["probability"]["ece"] < min(0.025, figures["score"]["ece"])


@pytest.mark.parametrize(
    "options",
    [
        {"forest_params": {"is_unbalance": True}},
        {
            "forest": "random_forest",
            "forest_params": {"class_weight": "balanced", "n_estimators": 20},
        },
        {"max_rows": 3000},
        {"max_rows": 3000, "calibrator": "none"},
        {
            "max_rows": 3000,
            "calibrator": "leaf_lr",
            "calibrator_params": {"C": 0.02, "rescale": False},
        },
    ],
)
@pytest.mark.slow
def test_thinning_and_class_weights_leave_the_population_rate(options):
    rows = customers(60_000, seed=3)
    rows = rows[(rows["churned"] == 0) | (rows["customer_id"] % 6 == 0)]
    seen, new = rows[:30_000], rows[30_000:]
    model = train(seen, **options)
    assert model.predict(new)["probability"].mean() == pytest.approx(
        seen["churned"].mean(), rel=0.1
    )
    assert model.describe()["sample"]["positives"] == seen["churned"].sum()


def test_weights_stand_for_the_rows_that_were_left_out(last_year):
    thinned = last_year[(last_year["churned"] == 1) | (last_year["customer_id"] % 4 == 0)]
    model = train(thinned.assign(w=4 - 3 * thinned["churned"]), weight="w")
    mean = model.predict(customers(10_000, seed=9))["probability"].mean()
    assert mean == pytest.approx(last_year["churned"].mean(), abs=0.02)


def test_rows_of_one_id_stay_in_one_fold(last_year):
    noise = last_year[:500].assign(churned=np.random.default_rng(0).integers(2, size=500))
    model = train(pd.concat([noise] * 5), forest="extra_trees")
    assert model.describe()["out_of_fold"]["score"]["auc"] < 0.6


@pytest.mark.parametrize(
    "copying", ["twice", "thirty times", "positives", "then numbered", "with no id"]
)
def test_copies_of_a_row_stay_in_one_fold(copying, last_year):
    label = np.random.default_rng(0).random(400) < 0.3
    noise = last_year[:400].drop(columns="customer_id").assign(churned=label)
    counts = {"thirty times": 30, "positives": np.where(label, 15, 1)}.get(copying, 2)
    rows = noise.loc[noise.index.repeat(counts)]
    if copying == "then numbered":
        rows = rows.assign(customer_id=np.arange(len(rows)))
    if copying == "with no id":
        rows = rows.assign(customer_id=rows.index.where(~rows.index.duplicated()))
    model = train(rows, id=list(rows.filter(["customer_id"])), accept="copies")
    assert model.describe()["out_of_fold"]["score"]["auc"] < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("n_shops", [4, 200])
def test_rows_that_are_equal_by_chance_still_teach(n_shops):
    random = np.random.default_rng(0)
    shop = random.integers(n_shops, size=20_000)
    truth = np.where(shop % 2, 0.8, 0.2)
    rows = pd.DataFrame({"shop": shop, "y": random.random(len(shop)) < truth})
    model = calibration.train(rows, "y", category="shop", forest_params={"num_leaves": 4})
    assert np.abs(model.predict(rows)["probability"] - truth).mean() < 0.04


@pytest.mark.parametrize("ids", [{}, {"id": None, "drop": "customer_id"}])
def test_the_model_id_follows_data_and_seed_but_not_row_order(ids, last_year):
    first = train(last_year, max_rows=1000, **ids)
    assert train(last_year.sample(frac=1), max_rows=1000, **ids).model_id == first.model_id
    assert train(last_year, max_rows=1000, seed=1, **ids).model_id != first.model_id
    assert first.describe()["sample"]["rows"] == 1000


def test_the_model_id_does_not_follow_the_number_of_cores():
    rows, found = customers(20_000), set()  # BLAS keeps a short sum on one thread
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            found.add(train(rows, forest_params={"n_estimators": 3}).model_id)
    assert len(found) == 1


@pytest.mark.parametrize(("positives", "kind"), [(1, "none"), (4, "shift"), (15, "platt")])
def test_few_positives_give_a_simpler_method_and_a_note(positives, kind, last_year):
    by_risk = last_year[:400].sort_values("support_calls", ascending=False)
    rows = by_risk.assign(churned=np.arange(400) < positives)
    described = train(rows, calibrator="blend", forest_params={}).describe()
    assert described["calibrator"]["kind"] == kind
    assert f"fell back to {kind}" in described["notes"][0]


def test_labels_that_are_noise_give_the_base_rate(last_year, this_year):
    random = np.random.default_rng(0)
    model = calibration.train(last_year.assign(churned=random.random(3000) < 0.3), "churned")
    label = random.random(2000) < 0.3
    assert log_loss(label, model.predict(this_year)["probability"]) < 1.01 * log_loss(
        label, [0.3] * 2000
    )


def test_aliases_are_laid_over_the_defaults(last_year):
    model = train(last_year, forest_params={"num_round": 7, "max_leaf": 4, "verbose": -1})
    forest = model.describe()["forest"]
    assert (forest["trees"], forest["leaves"], forest["params"]["reg_lambda"]) == (7, 28, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forest": "lightgmb"}, "Did you mean 'lightgbm'"),
        (
            {"forest": GradientBoostingClassifier(), "forest_params": None},
            "cannot convert a GradientBoosting",
        ),
        ({"forest_params": {"num_leafs": 3}}, "Unknown setting 'num_leafs' in `forest_params="),
        ({"forest_params": {"num_leaves": 1}}, "lightgbm could not be fitted"),
        ({"forest_params": {"eta": 0.1, "learning_rate": 0.2}}, "given twice"),
        ({"forest_params": {"linear_tree": True}}, "linear_tree"),
        ({"forest_params": {"n_estimators": 10**6}}, "Too many trees"),
        ({"calibrator": "sigmoid"}, "Unknown calibrator"),
        ({"calibrator_params": {"c": 1}}, "Unknown setting 'c' in `calibrator_params="),
        ({"calibrator_params": {"C": -1}}, "greater than 0"),
        ({"max_rows": 10**9}, "limit of 20,000,000"),
        ({"weight": "usage_trend"}, "negative or infinite in 1,"),
        ({"drop": "planet"}, "no dropped column 'planet'"),
        ({"on": "customer_id"}, "give `label_input="),
    ],
)
def test_bad_settings_are_refused_by_name(options, message, last_year):
    with pytest.raises(InputError, match=message):
        train(last_year, **options)


def test_a_missing_xgboost_says_how_to_get_it(last_year, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    monkeypatch.delitem(sys.modules, "calibration.importers.xgboost", raising=False)
    with pytest.raises(InputError, match=r"pip install 'leafcal\[xgboost\]'"):
        train(last_year, forest="xgboost")


@pytest.mark.parametrize(("negative", "positive"), [(1, 2), ("no", "yes"), ("F", "N")])
def test_class_weights_name_the_labels_own_values(negative, positive, last_year):
    X, y = last_year[["age", "support_calls"]], last_year["churned"].map({0: negative, 1: positive})
    forest = ExtraTreesClassifier(
        5, max_depth=3, class_weight={negative: 5, positive: 1}, random_state=0
    )
    model = calibration.train(
        X.assign(y=y), "y", positive=positive, forest=forest, calibrator="none"
    )
    classifier = calibration.CalibratedForestClassifier(forest, "none").fit(X, y)
    expected = forest.fit(X, y).predict_proba(X)[:, 1]
    assert_allclose(model.predict(X)["score"], expected, 0, 1e-9)
    assert_allclose(classifier.predict_proba(X)[:, 1], expected, 0, 1e-9)


@pytest.mark.parametrize(("negative", "positive"), [(1, 2), ("kept", "left")])
def test_class_weights_among_forest_params(negative, positive, last_year):
    X, y = last_year[["age", "support_calls"]], last_year["churned"].map({0: negative, 1: positive})
    params = {"n_estimators": 5, "max_depth": 1, "class_weight": {negative: 9, positive: 1}}
    classifier = calibration.CalibratedForestClassifier("extra_trees", "none", forest_params=params)
    expected = ExtraTreesClassifier(**params, random_state=0).fit(X, y).predict_proba(X)[:, 1]
    assert classifier.fit(X, y).predict_proba(X)[:, 1].mean() == pytest.approx(
        expected.mean(), rel=0.1
    )
    with pytest.raises(InputError, match="class_weight names 'other'"):
        classifier.set_params(forest_params={"class_weight": {"other": 2}}).fit(X, y)
