"""Which class a score is about, and values of a score column that are no scores."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

import calibration
from calibration import InputError


def applicants(size=6000, seed=0):
    random = np.random.default_rng(seed)
    z = random.normal(size=size)
    truth = expit(1.3 * z - 1.5)
    return pd.DataFrame({"z": z, "truth": truth, "bad": (random.random(size) < truth).astype(int)})


def error(model, rows):
    return (model.predict(rows)["probability"] - rows["truth"]).abs().mean()


def forest_on(rows, label):
    return LGBMClassifier(n_estimators=25, num_leaves=6, verbose=-1).fit(rows[["z"]], label)


ROWS, LATER = applicants(), applicants(seed=1)


@pytest.mark.parametrize(
    "scale", [lambda z: 700 - 50 * z, lambda z: expit(-z), lambda z: np.exp(-z)]
)
def test_a_score_where_higher_is_safer_is_turned_round(scale):
    rows = ROWS.assign(theirs=scale(ROWS["z"]))
    model = calibration.calibrate(rows, "bad", score_column="theirs")
    assert error(model, rows) < 0.012
    assert "turned round" in model.describe()["notes"][0]
    other = calibration.calibrate(rows, forest=model, positive=0)
    assert error(other, rows.assign(truth=1 - rows["truth"])) < 0.012


def test_a_forests_feature_that_is_missing_in_every_row_stops_its_adoption():
    with pytest.raises(InputError, match="inputs failed on 'z'"):
        calibration.calibrate(LATER.assign(z=np.nan), "bad", forest=forest_on(ROWS, ROWS["bad"]))


def test_a_few_labels_do_not_turn_probabilities_round():
    rows = pd.DataFrame({"theirs": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6], "bad": [0, 1, 0, 1, 0, 0]})
    model = calibration.calibrate(rows, "bad", score_column="theirs")
    assert model.predict(rows)["probability"].is_monotonic_increasing


def test_a_forest_that_predicts_the_other_class_is_turned_round():
    forest = forest_on(ROWS, 1 - ROWS["bad"])
    model = calibration.calibrate(LATER, "bad", forest=forest, calibrator="platt")
    assert_allclose(model.predict(LATER)["score"], forest.predict_proba(LATER[["z"]])[:, 0])


@pytest.mark.parametrize("event", ["fraud", "honest"])
def test_two_listed_classes_name_the_outputs_even_with_few_labels(event):
    forest = forest_on(ROWS, ROWS["bad"])
    few = LATER[:8].assign(bad=["fraud", "honest"] * 4, z=[0.0] * 8)
    options = {"classes": ["fraud", "honest"], "positive": event, "calibrator": "none"}
    model = calibration.calibrate(few, "bad", forest=forest, **options)
    expected = forest.predict_proba(LATER[["z"]])[:, int(event == "honest")]
    assert_allclose(model.predict(LATER)["score"], expected)


def test_a_parent_whose_label_is_now_coded_backwards_is_refused():
    parent = calibration.train(ROWS[["z", "bad"]], "bad", forest_params={"n_estimators": 20})
    with pytest.raises(InputError, match="coded the other way round"):
        calibration.calibrate(LATER.assign(bad=1 - LATER["bad"]), forest=parent)


def graded(rows):
    noise = np.random.default_rng(len(rows)).normal(0, 0.4, len(rows))
    return np.digitize(rows["z"] + noise, [-1, 0, 1])


def test_listed_numbers_name_a_forests_outputs_in_turn():
    order = [0, 2, 1, 3]
    forest = forest_on(ROWS, np.argsort(order)[graded(ROWS)])
    rows = LATER.assign(bad=graded(LATER))
    model = calibration.calibrate(rows, "bad", forest=forest, classes=order, calibrator="shift")
    found = calibration.score(rows, model, positive=2)["score"]
    assert_allclose(found, forest.predict_proba(rows[["z"]])[:, 1])
    with pytest.raises(InputError, match=r"check inputs .* in the order '0', '2', '1', '3'"):
        calibration.calibrate(rows, "bad", forest=forest, calibrator="shift")


def test_score_columns_of_the_wrong_classes_are_refused():
    random = np.random.default_rng(0)
    truth = softmax(random.normal(0, 1.5, (3, 2000)), axis=0)
    label = np.array(list("abc"))[(random.random(2000) > truth.cumsum(axis=0)).sum(axis=0)]
    rows = pd.DataFrame(dict(zip("abc", truth, strict=True))).assign(y=label)
    with pytest.raises(InputError, match="classes 'a', 'c' fit each other's rows"):
        calibration.calibrate(
            rows, "y", classes="all", score_columns={"a": "c", "b": "b", "c": "a"}
        )


@pytest.mark.parametrize(
    ("scale", "codes"),
    [
        (lambda z: (600 + 50 * z).round(), [999_999]),
        (lambda z: (600 - 50 * z).round(), [0, 9001, 9002]),
        (expit, [-1]),
    ],
)
def test_a_code_for_no_score_has_a_rate_of_its_own(scale, codes, tmp_path):
    rows = applicants(20_000).assign(theirs=lambda rows: scale(rows["z"]))
    for number, (code, rate) in enumerate(zip(codes, [0.3, 0.05, 0.6], strict=False)):
        coded = rows.index[number::20]
        rows.loc[coded, ["theirs", "truth"]] = code, rate
        rows.loc[coded, "bad"] = (np.arange(len(coded)) < rate * len(coded)).astype(int)
    model = calibration.calibrate(rows, "bad", score_column="theirs")
    assert error(model, rows[rows["theirs"].isin(codes)]) < 0.01
    assert error(model, rows[rows["z"].abs() > 2]) < 0.02

    onnxruntime = pytest.importorskip("onnxruntime")
    model.export(tmp_path / "m.onnx", format="onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (served,) = session.run(["probability"], {"theirs": rows["theirs"][:100].to_numpy()})
    assert_allclose(served.ravel(), model.predict(rows[:100])["probability"], atol=1e-9)


def test_the_logged_auc_uses_the_weights(caplog):
    rows = ROWS.assign(w=np.where((ROWS["z"] > 0) == (ROWS["bad"] == 1), 1.0, 4.0))
    expected = roc_auc_score(rows["bad"], rows["truth"], sample_weight=rows["w"])
    assert abs(expected - roc_auc_score(rows["bad"], rows["truth"])) > 0.05
    with caplog.at_level("INFO", "leafcal"):
        calibration.calibrate(rows, score_column="truth", label="bad", weight="w")
    assert f"AUC on these rows is {expected:.4f}" in caplog.text
