"""Forests in the less usual forms that users bring. The library's own prediction is right."""

import re

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from xgboost import XGBClassifier

import calibration
from calibration import InputError

random = np.random.default_rng(0)
X = pd.DataFrame(random.normal(size=(1500, 2)), columns=["x", "z"])
CODE, OTHER_CODE = random.integers(0, 4, (2, len(X)))
Y = random.random(len(X)) < expit(X["x"] + np.array([-1, 1, -0.5, 0.5])[CODE] + OTHER_CODE - 1.5)
SMALL = {"n_estimators": 9, "verbose": -1}


def adopted(features, expected, label=Y, **source):
    """Check the scores, and give the model's notes."""
    options = {"calibrator": "shift", "accept": "seen"}
    model = calibration.calibrate(features.assign(y=label), "y", **options, **source)
    assert_allclose(model.predict(features)["score"], expected, rtol=0, atol=1e-6)
    return "\n".join(model.describe()["notes"])


@pytest.mark.parametrize("stored_as", ["category", int, str])
def test_an_ordered_category_beside_an_integer_one(stored_as):
    rows = X.assign(region=CODE, tier=pd.Categorical(OTHER_CODE + 1, ordered=True))
    forest = LGBMClassifier(**SMALL).fit(rows, Y, categorical_feature=["region"])
    adopted(rows.astype({"tier": stored_as}), forest.predict_proba(rows)[:, 1], forest=forest)


def test_a_list_of_categories_that_fits_two_columns_is_refused():
    rows = X.assign(region=CODE, tier=pd.Categorical(OTHER_CODE, [3, 2, 1, 0], ordered=True))
    forest = LGBMClassifier(**SMALL).fit(rows, Y, categorical_feature=["region"])
    with pytest.raises(InputError, match="fits both of 'region', 'tier'"):
        adopted(rows.astype({"tier": int}), None, forest=forest)


def test_an_xgboost_model_that_does_not_store_its_categories():
    kinds = {"feature_names": ["x", "g"], "feature_types": ["q", "c"], "enable_categorical": True}
    matrix = xgboost.DMatrix(np.c_[X["x"], CODE], Y, **kinds)
    booster = xgboost.train({"objective": "binary:logistic"}, matrix, 9)
    words = pd.Categorical.from_codes(CODE, ["west", "east", "south", "north"])

    def notes(column):
        return adopted(X.assign(g=column), booster.predict(matrix), forest=booster)

    assert notes(words) == notes(CODE) == ""
    with pytest.raises(InputError, match="on 'g': The forest stores no categories"):
        notes(words.set_categories(["abroad", *words.categories]))
    with pytest.raises(InputError, match="does not store the categories of 'g', only their codes"):
        notes(np.array(words))
    with pytest.raises(InputError, match="knows more than these"):
        notes(words.set_categories(["west", "east"]))


def test_trees_after_an_early_stop_are_counted():
    params, matrix = {"objective": "binary:logistic"}, xgboost.DMatrix(X, Y)
    first = xgboost.train(params, matrix, 5)
    first.best_iteration = 2
    more = xgboost.train(params, matrix, 20, xgb_model=first)
    notes = adopted(X, more.predict(matrix, iteration_range=(0, 3)), forest=more)
    assert "first 3 trees are used and the 22 after them are left out" in notes


@pytest.mark.parametrize(
    "wrap",
    [
        lambda forest: GridSearchCV(forest, {"n_estimators": [9]}, cv=2),
        FrozenEstimator,
        lambda forest: CalibratedClassifierCV(FrozenEstimator(forest)),
    ],
)
def test_one_forest_is_unwrapped(wrap):
    forest = LGBMClassifier(**SMALL).fit(X, Y)
    adopted(X, forest.predict_proba(X)[:, 1], forest=wrap(forest).fit(X, Y))


def test_a_wrapper_of_several_forests_is_named():
    params = {"objective": "binary", "verbose": -1}
    wrappers = {
        "CalibratedClassifierCV": CalibratedClassifierCV(LGBMClassifier(**SMALL)).fit(X, Y),
        "CVBooster": lightgbm.cv(params, lightgbm.Dataset(X, Y), 2, return_cvbooster=True)[
            "cvbooster"
        ],
    }
    for name, wrapper in wrappers.items():
        with pytest.raises(InputError, match=f"This {name} holds 5 forests"):
            adopted(X, None, forest=wrapper)


@pytest.mark.parametrize(
    "lacking", ["tree_sizes=.*\n", "end of trees\n", "tree_sizes=.*\n|end of trees\n"]
)
def test_older_lightgbm_files(lacking, tmp_path):
    booster = LGBMClassifier(**SMALL).fit(X, Y).booster_
    text = re.sub(lacking, "", booster.model_to_string().partition("\nparameters:")[0])
    if "end of trees" in lacking:
        text = text.replace("feature_importances:", "feature importances:")
    (tmp_path / "forest").write_text(text)
    adopted(X, booster.predict(X), forest_file=tmp_path / "forest")
    (tmp_path / "forest").write_text(text.partition("Tree=5")[0])
    with pytest.raises(InputError, match="cut short"):
        adopted(X, None, forest_file=tmp_path / "forest")


def test_lightgbms_text_in_a_folder_that_spark_wrote(tmp_path):
    booster = LGBMClassifier(**SMALL).fit(X, Y).booster_
    for name in ("_SUCCESS", ".part-00000-c000.txt.crc"):
        (tmp_path / name).touch()
    (tmp_path / "part-00000-c000.txt").write_text(booster.model_to_string() + "\n")
    adopted(X, booster.predict(X), forest_file=tmp_path)


def test_a_margin_becomes_a_score_with_a_note():
    def loss(label, margin):
        return expit(margin) - label, expit(margin) * expit(-margin)

    forest = LGBMClassifier(objective=loss, **SMALL).fit(X, Y)
    assert "sigmoid of the margin" in adopted(X, expit(forest.booster_.predict(X)), forest=forest)
    forest = XGBClassifier(objective="binary:logitraw", n_estimators=9).fit(X, Y)
    margin = forest.predict(X, output_margin=True)
    assert "sigmoid of the margin" in adopted(X, expit(margin), forest=forest)


def test_xgboost_constraints_by_name():
    constraints = {"monotone_constraints": {"z": -1}, "interaction_constraints": [["x"], ["z"]]}
    forest = XGBClassifier(n_estimators=9, **constraints)
    model = calibration.train(X.assign(y=Y), "y", forest=forest, calibrator="none")
    assert_allclose(model.predict(X)["score"], forest.fit(X, Y).predict_proba(X)[:, 1], 0, 1e-6)


@pytest.mark.parametrize("base_score", [0.99, 0.9973, 0.9999])
def test_xgboost_where_nearly_every_label_is_positive(base_score):
    forest = XGBClassifier(
        n_estimators=30, base_score=base_score, max_delta_step=2, min_child_weight=0
    ).fit(X, Y)
    adopted(X, forest.predict_proba(X)[:, 1], forest=forest)


@pytest.mark.parametrize("order", [1, -1])
def test_the_exact_name_wins_over_one_with_a_space(order):
    rows = X.rename(columns={"x": "a_b"})
    forest = LGBMClassifier(**SMALL).fit(rows, Y)
    both = rows.assign(**{"a b": 0.0}).iloc[:, ::order]
    assert "exactly that name" in adopted(both, forest.predict_proba(rows)[:, 1], forest=forest)
