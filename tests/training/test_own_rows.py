"""The check `seen` on a leafcal parent: its own rows stop a run, and its customers later do not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import calibration
from scripts.save_models import table

SAVED = Path(__file__).parents[1] / "saved"
SMALL = {"forest_params": {"n_estimators": 10, "num_leaves": 8}, "calibrator": "platt"}


def accounts(size, seed, level=-2.0):
    x, z = np.random.default_rng(seed).normal(size=(2, size))
    risk = expit(level + 1.5 * x + np.sin(3 * z))
    return pd.DataFrame({"id": np.arange(size) + seed * 10**6, "x": x, "z": z, "risk": risk})


def labelled(rows, seed):
    """The same accounts, with one more month's outcomes."""
    label = np.random.default_rng(1000 + seed).random(len(rows)) < rows["risk"]
    return rows.drop(columns="risk").assign(y=label)


def months(rows, seeds):
    return pd.concat([labelled(rows, seed) for seed in seeds])


def stops(rows, parent, **options):
    child = calibration.calibrate(rows, forest=parent, accept="seen", **options)
    return [failure["check"] for failure in child.describe()["checks"]] == ["seen"]


BOOK = accounts(3000, 0)
OWN, NEW = labelled(BOOK, 0), labelled(accounts(3000, 1), 1)


@pytest.fixture(scope="module")
def parent():
    return calibration.train(OWN, "y", id="id", **SMALL)


def test_the_message_gives_the_share_and_the_way_on(parent):
    with pytest.raises(calibration.InputError, match=r"(?s)About 100% of .*accept='seen'"):
        calibration.calibrate(OWN, forest=parent)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (OWN[:300].drop(columns="id"), True),
        (OWN.astype({"x": "float32"}), True),
        (pd.concat([OWN, NEW]), True),
        (pd.concat([OWN[OWN["y"]], NEW[~NEW["y"]]]), True),
        (months(BOOK, [0, 1]), True),
        (pd.concat([OWN[:200], NEW]), False),
        (NEW, False),
        (months(BOOK, [1]), False),
        (months(BOOK, range(1, 13)), False),
    ],
    ids=["some", "narrower", "half", "events", "and-later", "few", "new", "later", "a-year-later"],
)
def test_only_rows_with_the_labels_that_were_learnt_count(rows, expected, parent):
    assert stops(rows, parent, calibrator="shift") == expected


def test_the_other_class_of_the_same_rows_counts(parent):
    assert stops(OWN, parent, positive=False, calibrator="shift")


@pytest.mark.parametrize("level", [-6.0, 0.0])
def test_snapshots_that_never_change_are_told_apart_by_their_labels(level):
    book = accounts(1000, 0, level)
    model = calibration.train(months(book, range(6)), "y", id="id", **SMALL)
    assert stops(months(book, range(6)), model, calibrator="shift")
    assert not stops(months(book, range(6, 18)), model, calibrator="shift")
    assert not stops(months(book, [6]), model, calibrator="shift")


def test_rows_that_are_equal_by_chance_pass():
    model = calibration.train(OWN.round(), "y", id="id", **SMALL)
    assert not stops(pd.concat([NEW, labelled(accounts(900, 2), 2)]).round(), model)


def test_several_classes():
    def graded(rows, seed):
        noise = np.random.default_rng(seed).normal(size=len(rows))
        return rows.drop(columns="risk").assign(y=np.digitize(rows["x"] + noise, [-1, 0, 1]))

    model = calibration.train(graded(BOOK, 1), "y", id="id", classes="all", **SMALL)
    assert stops(graded(BOOK, 1), model, calibrator="shift")
    assert not stops(graded(BOOK, 2), model, calibrator="shift")


def test_a_child_with_more_columns_still_knows_the_forests_rows(parent):
    child = calibration.calibrate(NEW.assign(shop="a"), forest=parent, correct_by="shop")
    assert stops(OWN.assign(shop="a"), child, calibrator="shift")


def test_a_moving_window_starts_again_from_the_forest(parent):
    """The regression on the leaves would look better on its own rows than it is."""
    options = {"calibrator": "leaf_lr", "calibrator_params": {"C": 100, "rescale": False}}
    first = calibration.calibrate(NEW[:600], forest=parent, **options)
    second = calibration.calibrate(NEW[100:700], forest=first)
    assert second.describe()["calibrator"]["starts_from"] == "score"
    later = labelled(accounts(5000, 2), 2)
    losses = [log_loss(later["y"], one.predict(later)["probability"]) for one in (second, first)]
    assert losses[0] < losses[1]
    for rows, kind in ((NEW[100:700], "shift"), (NEW[600:], "platt")):
        child = calibration.calibrate(rows, forest=first, calibrator="platt")
        assert child.describe()["calibrator"]["kind"] == kind


@pytest.mark.parametrize("version", [2, 3])
def test_an_older_format_knows_its_rows_by_their_features_and_its_fit(version):
    parent = calibration.load(SAVED / f"format-{version}/random_forest-isotonic.model")
    own = table(5000, seed=0)
    assert stops(own, parent, calibrator="shift")
    redrawn = np.random.default_rng(0).permutation(own["churned"])
    assert not stops(own.assign(churned=redrawn), parent, calibrator="shift")
