"""`monotone`: the probability never moves the other way."""

import numpy as np
import pytest

import calibration
from calibration import InputError
from calibration.cli.gathering import Settings
from calibration.jobs.train import TrainOptions


@pytest.mark.parametrize("forest", ["lightgbm", "xgboost", "random_forest", "extra_trees"])
def test_the_probability_obeys(forest, last_year, this_year):
    # Against the table's own trend, and on a feature with missing values.
    wanted = {"Support_Calls": -1, "satisfaction": -1, "age": 1}
    model = calibration.train(
        last_year,
        "churned",
        id="customer_id",
        forest=forest,
        forest_params={"n_estimators": 15},
        monotone=wanted,
    )
    for name, way in wanted.items():
        steps = [
            model.predict(this_year[:300].assign(**{name.lower(): value}))["probability"]
            for value in (-5, 0, 1, 2, 4, 7, 9, 30, 50, 90)
        ]
        assert (way * np.diff(steps, axis=0) >= 0).all()
    stated = {
        one["name"]: one["monotone"] for one in model.describe()["features"] if one["monotone"]
    }
    assert stated == {name.lower(): way for name, way in wanted.items()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotone": {"agee": 1}}, "'agee'.*\nDid you mean 'age'"),
        ({"monotone": {"plan": 1}}, "'plan' is a category"),
        ({"monotone": {"age": 2}}, "Give 1 if"),
        ({"forest": "adaboost"}, "adaboost has no monotone"),
        ({"calibrator": "blend"}, "would not obey"),
        ({"forest_params": {"mc": [1]}}, "in one place"),
    ],
)
def test_what_cannot_hold_is_refused(last_year, options, message):
    with pytest.raises(InputError, match=message):
        calibration.train(last_year, "churned", **{"monotone": {"age": 1}} | options)


def test_the_flag_and_the_key_agree():
    expected = {"debt/income": 1, "a=b": -1}
    by_flag = Settings({"monotone": {"age": "1"}}, [], {"monotone": ["debt/income=+1", "a=b = -1"]})
    assert by_flag.options(TrainOptions).monotone == expected
    assert (
        Settings({"monotone": {"debt/income": "1", "a=b": "-1"}}, [], {})
        .options(TrainOptions)
        .monotone
        == expected
    )
