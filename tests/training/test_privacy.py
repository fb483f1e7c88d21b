"""What a model keeps of its customers' own values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit

import calibration

QUICK = {"forest_params": {"n_estimators": 20, "num_leaves": 6}, "calibrator": "platt"}


def orders(size=3000, households=1200):
    random = np.random.default_rng(0)
    household, x = random.integers(households, size=size), random.normal(size=size)
    label = random.random(size) < expit(x + 2 * (household % 2) - 1)
    emails = [f"house{number}@example.org" for number in household]
    return pd.DataFrame({"id": range(size), "email": emails, "x": x, "y": label})


def saved(model, folder):
    model.save(folder / "model", overwrite=True)
    return (folder / "model").read_bytes()


@pytest.mark.parametrize("months", [1, 3])
@pytest.mark.parametrize("category_rates", [True, False])
def test_a_value_that_one_customer_has_is_not_kept(months, category_rates, tmp_path):
    rows = orders(households=1200 if category_rates else 60)
    rows.loc[:9, "email"] = [f"alone{number}@example.org" for number in range(10)]
    lone = rows.drop_duplicates("email", keep=False)
    table = pd.concat([rows.assign(x=rows["x"] + month / 10) for month in range(months)])
    model = calibration.train(table, "y", id="id", category_rates=category_rates, **QUICK)
    data = saved(model, tmp_path)
    assert b"@example.org" in data
    assert not [email for email in lone["email"] if f'"{email}"'.encode() in data]
    assert_array_equal(model.predict(lone), model.predict(lone.assign(email="new@example.org")))
    night = calibration.drift(rows, model)
    assert (night["max_unseen_share"], night["drifted"]) == (0, [])


def test_an_unused_feature_leaves_no_value(tmp_path):
    rows = orders().assign(owner="someone@example.com", phone=447700900123.0)
    model = calibration.train(rows.drop(columns="email"), "y", id="id", **QUICK)
    data = saved(model, tmp_path)
    assert b"someone@" not in data
    assert b"447700900123" not in data


def test_a_correction_keeps_no_segment_of_one_customer(tmp_path):
    rows = orders(households=4)
    rows.loc[0, "email"] = "alone@example.org"
    model = calibration.calibrate(rows, "y", score_column="x", correct_by="email")
    assert len(model.describe()["corrections"][0]["shifts"]) == 4
    assert b"alone@" not in saved(model, tmp_path)


def test_train_prints_a_count_in_place_of_many_values(leafcal, tmp_path):
    rows = orders()
    rows.to_parquet("orders")
    flags = {"label": "y", "id": "id", "set": "forest.params.n_estimators=20", "calibrator": "none"}
    outcome = leafcal("train", input=tmp_path / "orders", model="m", **flags)
    assert "@" not in outcome.out + outcome.err
    assert outcome.json["features"][0]["n_categories"] == (rows["email"].value_counts() > 1).sum()
