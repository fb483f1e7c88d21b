"""What a run predicts, from its options and from what its models remember."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calibration
from calibration import InputError

QUICK = {"forest_params": {"n_estimators": 20, "num_leaves": 6}, "calibrator": "platt"}


def members(seed, words=(0, 1), size=4000):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, size))
    is_event = random.random(size) < expit(1.5 * x - 2.2)
    return pd.DataFrame({"x": x, "z": z, "y": np.take(words, is_event.astype(int))})


def mean_probability(model):
    return model.predict(members(9))["probability"].mean()


RATE = members(9)["y"].mean()


def test_a_child_remembers_the_weight_where_the_table_has_it():
    def thinned(rows):
        return rows[(rows["y"] == 1) | (rows.index % 5 == 0)].assign(
            w=lambda kept: 5 - 4 * kept["y"]
        )

    parent = calibration.train(thinned(members(0)), "y", weight="w", **QUICK)
    for rows in (thinned(members(1)), members(1)):
        child = calibration.calibrate(rows, forest=parent, calibrator="platt")
        assert mean_probability(child) == pytest.approx(RATE, abs=0.02)
    grandchild = calibration.calibrate(thinned(members(2)), forest=child, calibrator="platt")
    assert mean_probability(grandchild) == pytest.approx(RATE, abs=0.02)
    unweighted = calibration.calibrate(thinned(members(1)), forest=parent, weight="none")
    assert mean_probability(unweighted) > 2 * RATE


@pytest.mark.parametrize("classes", ["all", "yes,no", "no,yes"])
def test_the_order_of_two_classes_never_says_which_is_the_event(classes):
    model = calibration.train(members(0, ("no", "yes")), "y", classes=classes, **QUICK)
    assert mean_probability(model) == pytest.approx(RATE, abs=0.02)


@pytest.mark.parametrize("classes", ["all", "left,stayed", "stayed,left"])
def test_a_child_keeps_its_parents_event(classes):
    words = ("stayed", "left")
    parent = calibration.train(members(0, words), "y", positive="left", **QUICK)
    child = calibration.calibrate(members(1, words), forest=parent, classes=classes)
    assert mean_probability(child) == pytest.approx(RATE, abs=0.02)


def test_models_that_spell_the_event_in_two_ways_are_compared():
    words = {"flags": (False, True), "digits": (0, 1)}
    models = {name: calibration.train(members(0, words[name]), "y", **QUICK) for name in words}
    (comparison,) = calibration.evaluate(members(1), model=models).metrics["comparisons"]
    assert comparison["log_loss_difference"] == 0


def test_a_column_that_only_unlabelled_rows_fill_takes_its_kind_from_them():
    rows = members(0).assign(y=lambda rows: rows["y"].where(rows.index % 3 > 0))
    model = calibration.train(
        rows.assign(why=np.where(rows["y"].isna(), "new", None)), "y", **QUICK
    )
    assert model.describe()["features"][-1]["kind"] == "category"


def test_labels_that_are_all_still_null_are_refused():
    rows = members(0).reset_index().assign(month=lambda rows: rows.index % 6, probability=0.2)
    labels = rows[["index"]].assign(y=None)
    with pytest.raises(InputError):
        calibration.evaluate(rows.drop(columns="y"), "y", id="index", label_input=labels)


@pytest.fixture(scope="module")
def of_three():
    rows = members(0, ("stayed", "left"))
    rows["y"] = rows["y"].mask(rows["z"] + rows.index % 3 > 2.5, "paused")
    return calibration.train(rows, "y", classes="all", positive="left", grades="deciles", **QUICK)


def test_saved_grades_serve_only_their_own_class(of_three):
    graded = calibration.score(members(1), of_three, positive="left", grades="model")
    assert graded["grade"].value_counts(normalize=True).max() < 0.2
    with pytest.raises(InputError, match="grades are for the class 'left'"):
        calibration.score(members(1), of_three, positive="stayed", grades="model")


@pytest.mark.parametrize(("calibrator", "is_rare"), [("shift", True), ("temperature", False)])
def test_the_note_on_a_class_with_no_rows_is_true(of_three, calibrator, is_rare):
    rows = members(1, ("stayed", "left"))
    child = calibration.calibrate(rows, forest=of_three, calibrator=calibrator)
    assert (child.predict(rows)["probability_paused"].mean() < 0.01) == is_rare
    assert ("very rare" in child.describe()["notes"][0]) == is_rare


@pytest.mark.parametrize(
    ("accept", "message"), [("leek", "Did you mean 'leak'"), ("leak:", "names no column")]
)
def test_a_check_that_is_not_known_is_refused(accept, message):
    with pytest.raises(InputError, match=message):
        calibration.train(members(0), "y", accept=["partial", accept])
