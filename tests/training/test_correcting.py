"""`calibrate --correct-by`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax
from sklearn.metrics import log_loss

import calibration
from calibration import InputError
from calibration.cli.demo_table import customers

PLANTED = {"shop 3": 1.0, "shop 7": -1.0, None: 0.8}


@pytest.fixture(scope="module")
def drawn(model):
    def draw(seed, shifts=PLANTED, column="shop"):
        rows, random = customers(20_000, seed, first_id=seed * 10**6), np.random.default_rng(seed)
        rows["shop"] = random.choice([*(f"shop {n}" for n in range(20)), None], len(rows))
        truth = expit(
            logit(model.predict(rows)["probability"])
            + [shifts.get(None if pd.isna(value) else value, 0) for value in rows[column]]
        )
        return rows.assign(truth=truth, churned=random.random(len(rows)) < truth)

    return draw


@pytest.fixture(scope="module")
def corrected(model, drawn):
    return calibration.calibrate(drawn(11), forest=model, correct_by="Shop", calibrator="platt")


def gaps_by(column, model, rows):
    means = (
        rows.assign(ours=model.predict(rows)["probability"])
        .groupby(column, dropna=False)[["ours", "truth"]]
        .mean()
    )
    return (means["ours"] - means["truth"]).abs()


def test_planted_segments_are_mended_and_the_others_left_alone(model, corrected, drawn):
    assert gaps_by("shop", model, drawn(12)).max() > 0.1
    assert gaps_by("shop", corrected, drawn(12)).max() < 0.05
    (correction,) = corrected.describe()["corrections"]
    shifts = correction["shifts"] | {None: correction["missing_shift"]}
    assert shifts == pytest.approx({name: PLANTED.get(name, 0) for name in shifts}, abs=0.25)
    assert "shift by shop" in repr(corrected)


def test_an_unseen_value_gets_no_correction(model, corrected, drawn, this_year):
    plain = calibration.calibrate(drawn(11), forest=model, calibrator="platt")
    assert_array_equal(corrected.predict(this_year.assign(shop="new")), plain.predict(this_year))


def test_with_no_fault_the_column_is_a_feature_and_costs_nothing(model, drawn):
    rows, new = drawn(13, {}), drawn(14, {})
    plain, tried = (
        calibration.calibrate(rows, forest=model, calibrator="platt", correct_by=column)
        for column in (None, "shop")
    )
    assert tried.features == [*model.features, "shop"]
    losses = [log_loss(new["churned"], one.predict(new)["probability"]) for one in (plain, tried)]
    assert losses[1] <= 1.001 * losses[0]


def test_a_child_keeps_the_correction_or_replaces_it(corrected, drawn):
    rows = drawn(15)
    child = calibration.calibrate(rows, forest=corrected)
    assert child.describe()["corrections"] == corrected.describe()["corrections"]
    assert gaps_by("shop", child, rows).max() < 0.05
    again = calibration.calibrate(
        drawn(16, {"shop 1": 1}), forest=child, correct_by="shop", calibrator="shift"
    )
    assert len(again.describe()["corrections"]) == 1
    assert gaps_by("shop", again, drawn(17, {"shop 1": 1})).max() < 0.05
    other = calibration.calibrate(rows, forest=corrected, positive=False, calibrator="platt")
    assert gaps_by("shop", other, rows.assign(truth=1 - rows["truth"])).max() < 0.05
    assert (
        "is gone"
        in calibration.calibrate(rows[:2000], forest=corrected, calibrator="none").describe()[
            "notes"
        ][0]
    )
    rows.loc[:20, "shop"] = "new"
    for model in (corrected, child, again, other):
        assert_allclose(
            model.explain(rows[:500]).sum(axis=1),
            logit(model.predict(rows[:500])["probability"]),
            atol=1e-6,
        )


def far_apart(size, seed, gap=3.0):
    random = np.random.default_rng(seed)
    z, north = random.normal(-1, 1.3, size), random.random(size) < 0.5
    truth = expit(z + gap * (north - 0.5))
    columns = {"theirs": expit(z), "north": north, "truth": truth}
    return pd.DataFrame(columns).assign(y=random.random(size) < truth)


def test_far_segments_do_not_flatten_the_slope():
    rows = far_apart(20_000, 0)
    mended = calibration.calibrate(rows, "y", score_column="theirs", correct_by="north")
    assert (mended.predict(rows)["probability"] - rows["truth"]).abs().mean() < 0.006


def test_far_segments_do_not_flatten_several_classes():
    random = np.random.default_rng(0)
    x, north = random.normal(size=(2, 12_000)), random.random(12_000) < 0.5
    truth = softmax([*(1.5 * x + np.outer([4, -4], north - 0.5)), 0 * x[0]], axis=0)
    label = (random.random(12_000) > truth.cumsum(axis=0)).sum(axis=0)
    rows = pd.DataFrame({"a": x[0], "b": x[1], "north": north, "y": label})
    options = {"forest_params": {"n_estimators": 40, "num_leaves": 4}, "calibrator": "platt"}
    parent = calibration.train(rows[:4000], "y", classes="all", drop="north", **options)
    later = rows[4000:]
    mended = calibration.calibrate(later, forest=parent, correct_by="north", calibrator="platt")
    assert mended.describe()["corrections"][0]["slope"] > 1.2
    some = later[:50].assign(north=[True, False, "new", None, True] * 10)
    assert_allclose(
        mended.explain(some).sum(axis=1), logit(mended.predict(some)["probability"]), atol=1e-6
    )


@pytest.mark.parametrize(("gap", "size"), [(0.0, 10_000), (-2.0, 10_000), (3.0, 150)])
def test_a_child_tests_the_correction_again(gap, size):
    parent = calibration.calibrate(
        far_apart(10_000, 0), "y", score_column="theirs", correct_by="north"
    )
    child = calibration.calibrate(far_apart(size, 1, gap), forest=parent)
    later = far_apart(5000, 2, gap)
    assert gaps_by("north", child, later).max() < 3 / size**0.5 / 2
    is_kept = child.describe()["corrections"] == parent.describe()["corrections"]
    assert is_kept == (gap == 3)


def test_a_calibrator_on_the_leaves_fits_the_correction_anew(corrected, drawn):
    child = calibration.calibrate(drawn(15), forest=corrected, calibrator="blend")
    assert gaps_by("shop", child, drawn(12)).max() < 0.06


@pytest.mark.slow
def test_a_number_that_the_forest_reads_can_be_a_segment_on_spark(
    leafcal, model, files, drawn, tmp_path
):
    rows = drawn(18, {2: 1.0}, "lines")[:6000]
    rows.to_csv("rows.csv", index=False)
    flags = {"input": tmp_path / "rows.csv", "model": "new"}
    leafcal("calibrate", "--from", files["model"], correct_by="lines", calibrator="shift", **flags)
    mended = calibration.load("new")
    assert mended.features == model.features
    assert gaps_by("lines", mended, rows)[[1, 2]].max() < 0.02
    leafcal("score", output=tmp_path / "out", **flags)
    scores = pd.read_parquet("out").sort_values("customer_id")
    assert_allclose(scores["probability"], mended.predict(rows)["probability"], rtol=0, atol=1e-12)


def test_a_column_of_scores_can_be_corrected(model, drawn):
    rows = drawn(19).assign(theirs=lambda rows: model.predict(rows)["probability"])
    mended = calibration.calibrate(rows, "churned", score_column="theirs", correct_by="shop")
    assert gaps_by("shop", mended, rows).max() < 0.05


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("total_paid", "Too many values"),
        ("churned", "the label"),
        ("shoe", "no segment column"),
        (["plan", "region"], "Name one column"),
    ],
)
def test_a_bad_column_is_refused(model, this_year, column, message):
    with pytest.raises(InputError, match=message):
        calibration.calibrate(this_year, forest=model, correct_by=column)


def test_missing_scores_do_not_count_as_missing_segments(this_year):
    rows = this_year.assign(old=this_year["support_calls"].where(this_year.index % 10 > 2))
    model = calibration.calibrate(rows, "churned", score_column="old", correct_by="plan")
    missing = {one["name"]: one["null_share"] for one in model.describe()["features"]}
    assert missing == pytest.approx(rows[["old", "plan"]].isna().mean().to_dict())
