import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import calibration
from calibration import InputError
from calibration.calibrators.base import HeldOutRows
from calibration.calibrators.classes import METHODS
from tests.classes.products import CLASSES, COLUMNS, SMALL, drawn, products

NUMBERS = ["a", "b", "noise"]
QUICK = {"classes": "all", "id": "id", "forest_params": SMALL, "calibrator": "platt"}


def distance(model, seed=9):
    """The mean log loss that a model gives away to the truth."""
    rows, truth = products(4000, seed)
    return (truth * np.log(truth / model.predict(rows)[COLUMNS].to_numpy())).sum(axis=1).mean()


def own_scores(model, rows):
    classes = [one["value"] for one in model.describe()["classes"]]
    return np.column_stack([model.predict(rows, positive=one)["score"] for one in classes])


def test_columns(chooser, new):
    found = chooser.predict(new)
    assert list(found) == ["prediction", "score", "probability", *COLUMNS]
    assert_allclose(found[COLUMNS].sum(axis=1), 1, rtol=0, atol=1e-12)
    assert_array_equal(found["prediction"], np.take(CLASSES, found[COLUMNS].to_numpy().argmax(1)))
    assert_array_equal(found["probability"], found[COLUMNS].max(axis=1))
    assert_array_equal(chooser.predict(new, positive="LOAN")["probability"], found[COLUMNS[1]])
    pd.testing.assert_frame_equal(chooser.predict(new[7:8]), found[7:8], check_exact=True)
    assert list(chooser.predict(new[:0])) == list(found)


def test_description(chooser, seen, model):
    shares = seen["bought"].value_counts(normalize=True)
    assert chooser.describe()["classes"] == [
        {"value": value, "column": column, "share": pytest.approx(shares[value])}
        for value, column in zip(CLASSES, COLUMNS, strict=True)
    ]
    assert "new car" in repr(chooser)
    assert model.describe()["classes"] is None


@pytest.mark.parametrize(
    ("forest", "params", "calibrator"),
    [
        ("lightgbm", SMALL, "auto"),
        ("lightgbm", SMALL | {"class_weight": {"loan": 9}}, "dirichlet"),
        ("xgboost", {"n_estimators": 15, "max_depth": 2, "eta": 0.3}, "leaf_lr"),
        ("random_forest", {"n_estimators": 9, "max_depth": 4, "class_weight": "balanced"}, "blend"),
        ("extra_trees", {"n_estimators": 15, "max_depth": 6}, "temperature"),
        ("adaboost", {"n_estimators": 15}, "leaf_lr"),
    ],
)
def test_every_forest_comes_near_the_truth(forest, params, calibrator, seen):
    options = {"forest": forest, "forest_params": params, "calibrator": calibrator}
    assert distance(calibration.train(seen, "bought", **QUICK | options)) < 0.06


@pytest.mark.parametrize(
    "forest",
    [
        LGBMClassifier(n_estimators=5, verbose=-1),
        LGBMClassifier(n_estimators=5, objective="multiclassova", sigmoid=2, verbose=-1),
        LGBMClassifier(
            boosting_type="rf", n_estimators=4, subsample=0.5, subsample_freq=1, verbose=-1
        ),
        LGBMClassifier(n_estimators=2, num_leaves=400, min_child_samples=1, verbose=-1),
        XGBClassifier(n_estimators=5),
        XGBClassifier(n_estimators=3, objective="multi:softmax", num_parallel_tree=2),
        ensemble.RandomForestClassifier(5),
        ensemble.AdaBoostClassifier(n_estimators=7),
        ensemble.GradientBoostingClassifier(n_estimators=4),
        ensemble.HistGradientBoostingClassifier(max_iter=4),
    ],
    ids=lambda forest: type(forest).__name__,
)
def test_a_librarys_own_scores_and_leaves(forest, seen, new):
    forest.fit(seen[NUMBERS], seen["bought"].map(CLASSES.index))
    model = calibration.calibrate(new, "bought", forest=forest, classes=CLASSES, calibrator="shift")
    rows = products(1200, 3)[0][NUMBERS]
    tolerance = 1e-6 if isinstance(forest, XGBClassifier) else 1e-12
    assert_allclose(own_scores(model, rows), forest.predict_proba(rows), 0, tolerance)
    if isinstance(forest, LGBMClassifier):
        assert_array_equal(model.leaves(rows), forest.predict(rows, pred_leaf=True))
    elif isinstance(forest, XGBClassifier | ensemble.RandomForestClassifier):
        assert_array_equal(model.leaves(rows), forest.apply(rows))


def test_a_pipeline_brings_its_classes(seen, new):
    steps = make_column_transformer((OneHotEncoder(), ["region"]), (StandardScaler(), NUMBERS))
    pipeline = make_pipeline(steps, ensemble.ExtraTreesClassifier(6)).fit(seen, seen["bought"])
    model = calibration.calibrate(new, "bought", forest=pipeline, calibrator="none")
    assert_allclose(own_scores(model, new), pipeline.predict_proba(new), 0, 1e-12)


def test_a_booster_needs_names_in_its_order(seen, new):
    booster = LGBMClassifier(n_estimators=5, verbose=-1).fit(seen[NUMBERS], seen["bought"]).booster_
    with pytest.raises(InputError, match="4 classes, and no names"):
        calibration.calibrate(new, "bought", forest=booster)
    with pytest.raises(InputError, match="in the order 'card', 'loan', 'new car', 'none'"):
        calibration.calibrate(new, "bought", forest=booster, classes=CLASSES[::-1])


def test_a_softmax_of_two_classes_is_a_model_of_two(seen, new):
    forest = LGBMClassifier(n_estimators=4, objective="multiclass", num_class=2, verbose=-1)
    forest.fit(seen[NUMBERS], seen["bought"] == "loan")
    model = calibration.calibrate(new.assign(y=new["bought"] == "loan"), "y", forest=forest)
    assert_allclose(model.predict(new)["score"], forest.booster_.predict(new[NUMBERS])[:, 1])


def test_dirichlet_minimises_its_penalised_loss():
    random, (_, truth) = np.random.default_rng(0), products(900)
    label = np.arange(4) == drawn(truth, random)[:, None]
    score = softmax(np.log(truth) @ (np.eye(4) * 2 + random.normal(0, 0.4, (4, 4))), axis=1)
    rows = HeldOutRows(score.T, 0 * score.T, label.T, np.ones(900))
    found = METHODS["dirichlet"].fit(rows)
    first = softmax(found.score_slope * np.log(score) + found.offsets, axis=1)
    z = np.log(first * 900 / 901 + 1 / 901 / 4)

    def loss(flat):
        matrix, constant = flat[:16].reshape(4, 4), flat[16:]
        penalty = (np.where(np.eye(4), 4, 12) * matrix**2).sum() + 4 * constant @ constant
        return (penalty - log_softmax(z + z @ matrix.T + constant, axis=1)[label].sum()) / 900

    best = minimize(loss, np.zeros(20)).x
    expected = softmax(z + z @ best[:16].reshape(4, 4).T + best[16:], axis=1)
    assert_allclose(found.apply(rows).T, expected, atol=1e-3)


def test_the_leaf_regression_is_scikit_learns(seen, new):
    forest = ensemble.RandomForestClassifier(5, max_depth=3).fit(seen[NUMBERS], seen["bought"])
    params = {"C": 0.1, "rescale": False, "fit_intercept": False}
    options = {"calibrator": "leaf_lr", "calibrator_params": params}
    model = calibration.calibrate(new, "bought", forest=forest, **options)
    regression = LogisticRegression(C=0.1, fit_intercept=False, tol=1e-9, max_iter=999)
    leaves = forest.apply(new[NUMBERS])
    expected = make_pipeline(OneHotEncoder(), regression).fit(leaves, new["bought"])
    assert_allclose(model.predict(new)[COLUMNS], expected.predict_proba(leaves), atol=1e-4)


@pytest.mark.parametrize("calibrator", ["none", "platt"])
def test_thinning_keeps_a_rare_class_and_is_corrected_for(calibrator):
    rows, _ = products(30_000)
    rows = rows[(rows["bought"] != "loan") | (rows.index % 30 == 0)]
    options = {"calibrator": calibrator, "forest_params": SMALL | {"num_leaves": 3}}
    model = calibration.train(rows, "bought", **QUICK | options, max_rows=3000)
    shares = rows["bought"].value_counts(normalize=True)[CLASSES]
    assert model.describe()["sample"]["rows"] == 3000
    assert_allclose(model.predict(rows)[COLUMNS].mean(), shares, rtol=0.12)


def test_weights_count_as_rows(seen):
    rows = seen.assign(w=np.where(seen["bought"] == "loan", 4.0, 1.0))
    model = calibration.train(rows, "bought", weight="w", **QUICK)
    shares = rows.groupby("bought")["w"].sum() / rows["w"].sum()
    assert_allclose(np.average(model.predict(rows)[COLUMNS], 0, rows["w"]), shares, atol=0.025)


def test_category_rates():
    random = np.random.default_rng(0)
    shop, tastes = random.integers(120, size=6000), random.normal(0, 1.5, (120, 4))
    truth = softmax(tastes[shop], axis=1)
    rows = pd.DataFrame({"shop": shop, "bought": np.take(CLASSES, drawn(truth, random))})
    options = QUICK | {"id": None, "category": "shop"}
    model = calibration.train(rows[:4000], "bought", **options)
    assert model.describe()["category_rates"] == [["shop"]]
    found, label = model.predict(rows[4000:])[COLUMNS], rows["bought"][4000:]
    assert log_loss(label, found) < 1.1 * log_loss(label, truth[4000:])


@pytest.mark.parametrize("forest", ["lightgbm", "xgboost", "random_forest"])
@pytest.mark.parametrize("count", [1, 2])
def test_a_class_of_very_few_rows(forest, count, seen):
    rows = seen[:600].assign(bought=["yacht"] * count + [*seen["bought"][count:600]])
    options = {"forest": forest, "forest_params": {"n_estimators": 4}, "calibrator": "auto"}
    model = calibration.train(rows, "bought", **QUICK | options)
    assert model.predict(seen[600:])["probability_yacht"].mean() < 0.01
    assert "'yacht' is rough" in model.describe()["notes"][-1]


def test_labels_as_people_type_them(seen, chooser):
    typed = seen["bought"].mask(seen.index % 5 == 0, " " + seen["bought"].str.upper())
    options = QUICK | {"calibrator": "blend"}
    assert (
        calibration.train(seen.assign(bought=typed), "bought", **options).model_id
        == chooser.model_id
    )
    names = dict(zip(CLASSES, ["T", "t", "NA", "Y"], strict=True))
    rows = seen.assign(bought=seen["bought"].map(names))
    model = calibration.train(rows, "bought", **QUICK | {"classes": "T,t,NA,Y"})
    ends = [name.removeprefix("probability_") for name in model.predict(seen[:1])][3:]
    assert (ends, model.describe()["sample"]["excluded"]) == (["T_1", "t_2", "NA", "Y"], {})


def test_two_listed_classes_give_a_model_of_two(seen):
    rows = seen[seen["bought"].isin(["card", "loan"])]
    with pytest.raises(calibration.InputError, match="Say which value is the event"):
        calibration.train(rows, "bought", **QUICK | {"classes": ["loan", "card"]})
    listed = calibration.train(rows, "bought", **QUICK | {"classes": "card,loan"}, positive="card")
    named = calibration.train(rows, "bought", **QUICK | {"classes": None}, positive="card")
    assert listed.model_id == named.model_id


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": None}, "classes='all'"),
        ({"classes": CLASSES[:3]}, "holds 'none' in"),
        ({"classes": CLASSES[:2]}, "but the classes are 'card', 'loan'"),
        ({"classes": [*CLASSES, "boat"]}, "No training row has the class 'boat'"),
        ({"classes": "a,a,b"}, "Name each once"),
        ({"classes": range(101)}, "Too many classes"),
        ({"calibrator": "beta"}, "beta is not for several"),
        ({"calibrator": "dirichlet", "classes": None}, "dirichlet is not for two"),
        ({"monotone": {"a": 1}}, "monotone=` is for two"),
        ({"forest_params": {"is_unbalance": True}}, "is_unbalance is for two"),
        ({"positive": "boat"}, "no class 'boat'"),
    ],
)
def test_refusals(options, message, seen):
    with pytest.raises(InputError, match=message):
        calibration.train(seen, "bought", **QUICK | options)


def test_recalibrating_with_a_class_missing_or_new(chooser, new):
    model = calibration.calibrate(new[new["bought"] != "loan"], forest=chooser, calibrator="shift")
    assert model.predict(new)["probability_loan"].mean() < 0.005
    assert "No row has the class 'loan'" in model.describe()["notes"][-1]
    with pytest.raises(InputError, match="holds 'boat'"):
        calibration.calibrate(new.replace("loan", "boat"), forest=chooser)


def test_a_correction_finds_a_planted_segment(chooser):
    rows, truth = products(6000, 4)
    rows["shop"] = rows.index % 6
    truth[rows["shop"] == 2, 1] *= 5
    truth /= truth.sum(axis=1, keepdims=True)
    rows["bought"] = np.take(CLASSES, drawn(truth, np.random.default_rng(0)))
    model = calibration.calibrate(rows, forest=chooser, calibrator="platt", correct_by="shop")
    found = model.predict(rows)
    expected = pd.DataFrame(truth).groupby(rows["shop"]).mean()
    assert_allclose(found[COLUMNS].groupby(rows["shop"]).mean(), expected, atol=0.03)
    effects = model.explain(rows[:60], positive="loan")
    assert_allclose(effects.sum(axis=1), np.log(1 / (1 / found[COLUMNS[1]][:60] - 1)), atol=1e-8)
    assert effects["shop"][2::6].min() > 1


def test_separate_scores_become_probabilities_that_add_up():
    rows, truth = products(6000)
    odds = truth / (1 - truth)
    rows = rows.assign(x=odds[:, 0] / (odds[:, 0] + 0.2), y=600 + 40 * np.log(odds[:, 1]))
    rows = rows.assign(z=truth[:, 2], x=rows["x"].mask(rows.index % 4 == 0))
    columns = {"new car": "z", "card": "x", "loan": "y"}
    model = calibration.calibrate(rows, "bought", classes="all", score_columns=columns)
    found, is_scored = model.predict(rows), rows["x"].notna()
    assert np.abs(found[COLUMNS] - truth)[is_scored].to_numpy().mean() < 0.015
    assert found[~is_scored].isna().all(axis=None)
    assert calibration.drift(rows, model)["max_null_shift"] < 1e-9
    with pytest.raises(InputError, match="Each class but one needs a column"):
        calibration.calibrate(rows, "bought", classes="all", score_columns={"card": "x"})


def test_the_estimator_counts_the_classes(seen, new):
    params = SMALL | {"class_weight": {"loan": 3}}
    fitted = calibration.CalibratedForestClassifier(forest_params=params, calibrator="platt")
    fitted.fit(seen[[*NUMBERS, "region"]], seen["bought"])
    rows = new[[*NUMBERS, "region"]]
    assert_array_equal(fitted.predict_proba(rows), fitted.model_.predict(rows)[COLUMNS])
    assert_array_equal(fitted.predict(rows), fitted.model_.predict(rows)["prediction"])
    assert distance(fitted.model_) < 0.06
