"""`calibrate --from` with a time. The tables are simulated, so the truth is known."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression

import calibration
from calibration import InputError
from calibration.training.refresh.regression import Recipe, Rows

SMALL = {"n_estimators": 25, "num_leaves": 8, "learning_rate": 0.2}


def month(number, rows=1200, level=0.0, of_b=0.5):
    """A month's rows, and their true probabilities."""
    random = np.random.default_rng(number)
    a, b = random.normal(size=(2, rows))
    truth = expit(-1 + level + a + of_b * b)
    time = pd.Timestamp("2020-01-01") + pd.DateOffset(months=number)
    table = pd.DataFrame({"month": time, "a": a, "b": b, "y": (random.random(rows) < truth) * 1})
    return table, truth


def months(numbers, **changes):
    return pd.concat([month(number, **changes)[0] for number in numbers], ignore_index=True)


def true_loss(model, **changes):
    table, truth = month(99, 10_000, **changes)
    p = model.predict(table)["probability"]
    return -np.mean(truth * np.log(p) + (1 - truth) * np.log(1 - p))


def probabilities(model):
    return model.predict(month(99)[0])["probability"].to_numpy()


EARLY = months(range(4))
CHANGED = {"level": 1.0, "of_b": -1.0}
WHOLE = pd.concat([EARLY, months([4, 5], **CHANGED)], ignore_index=True)


@pytest.fixture(scope="module")
def parent():
    return calibration.train(EARLY, "y", time="month", forest_params=SMALL)


@pytest.fixture(scope="module")
def refreshed(parent):
    return calibration.calibrate(WHOLE, forest=parent)


def test_the_whole_table_gives_a_model_of_the_later_rows(parent, refreshed):
    described = refreshed.describe()
    assert described["sample"]["excluded"] == {"training_period": len(EARLY)}
    assert (described["parent"], described["trained_until"]) == (parent.model_id, "2020-04-01")
    assert described["fitted_until"] == "2020-06-01"
    assert described["refresh"]["log_loss"] < described["refresh"]["parent_log_loss"]
    _, truth = month(99, 10_000, **CHANGED)
    least = -np.mean(truth * np.log(truth) + (1 - truth) * np.log(1 - truth))
    assert true_loss(refreshed, **CHANGED) < 1.05 * least < true_loss(parent, **CHANGED) / 1.3
    assert_array_equal(refreshed.predict(EARLY)["score"], parent.predict(EARLY)["score"])


def test_a_refresh_is_made_again_once_its_labels_have_been_mended(parent):
    mended = months(range(6))
    is_late = (mended["month"] == "2020-06-01") & (mended.index % 4 > 0)
    misled = calibration.calibrate(mended.assign(y=mended["y"].mask(is_late, 0)), forest=parent)
    assert true_loss(misled) > 1.1 * true_loss(parent)
    assert true_loss(calibration.calibrate(mended, forest=misled)) < 1.01 * true_loss(parent)


def test_the_regression_is_scikit_learns_with_rows_weighed_by_age():
    table = months(range(3), rows=20_000, level=0.7)
    before = expit(0.5 * table["a"].to_numpy())[None]
    time = 30.0 * table["month"].dt.month.to_numpy()
    rows = Rows.of(before, table["y"].to_numpy()[None] == 1, np.ones(len(table)), time, None)
    stage = rows.fit(Recipe(30.0, with_leaves=False)).stage
    weight = 0.5 ** ((90 - time) / 30)
    plain = LogisticRegression(C=1e9).fit(logit(before).T, table["y"], weight)
    # The penalties are small beside so many rows.
    assert_allclose(
        [stage.slope, *stage.intercepts], [*plain.coef_[0], *plain.intercept_], atol=0.02
    )


def test_one_period_is_enough_and_the_newest_counts_most(parent):
    alone = calibration.calibrate(months([4], level=1.0), forest=parent)
    assert probabilities(alone).mean() == pytest.approx(month(99, level=1.0)[1].mean(), abs=0.03)
    table = pd.concat([months(range(4, 10)), months([10], level=2.0)])
    jumped = calibration.calibrate(table, forest=parent)
    assert probabilities(jumped).mean() > month(99, level=1.3)[1].mean()


def test_with_no_later_row_or_no_gain_it_gives_the_parents_probabilities(parent, refreshed):
    for given, table, cause in (
        (parent, EARLY, "later than the forest's last, of 2020-04-01"),
        (parent, months([4], rows=150), "did no better"),
        (refreshed, WHOLE, "later than its last, of 2020-06-01"),
    ):
        model = calibration.calibrate(table, forest=given)
        assert_array_equal(probabilities(model), probabilities(given))
        assert cause in model.describe()["notes"][0]
        assert model.describe()["refresh"]["half_life_days"] is None
    with pytest.raises(InputError, match="cannot take another label, horizon, base rate"):
        calibration.calibrate(EARLY, forest=parent, base_rate=0.1)


def test_immature_rows_teach_nothing(parent, refreshed):
    table = pd.concat([WHOLE, months([6]).assign(y=0)])
    model = calibration.calibrate(table, forest=parent, horizon="1m", as_of="2020-07-15")
    assert model.describe()["sample"]["excluded"]["immature"] == 1200
    assert true_loss(model, **CHANGED) == pytest.approx(true_loss(refreshed, **CHANGED), rel=0.02)
    with pytest.raises(InputError, match=r"(?s)labels failed.*From 2020-07.* on, all of the 1,200"):
        calibration.calibrate(table, forest=parent)
    early = pd.concat([EARLY, months([4])])
    waiting = calibration.calibrate(early, forest=model, as_of="2020-05-15")
    assert_array_equal(probabilities(waiting), probabilities(model))


def test_an_end_of_time_does_not_pass_for_the_latest_period(parent):
    table = WHOLE.assign(month=WHOLE["month"].astype(str))
    table.loc[len(table) - 1, "month"] = "9999-12-31"
    with pytest.raises(InputError, match=r"far in the future.*9999-12-31"):
        calibration.calibrate(table, forest=parent)
    model = calibration.calibrate(table, forest=parent, as_of="2020-12-31")
    assert model.describe()["fitted_until"] == "2020-06-01"


def test_refreshes_do_not_pile_up(refreshed, tmp_path):
    model, table = refreshed, WHOLE
    for number in range(6, 10):
        table = pd.concat([table, months([number], rows=400, level=number % 2 * 2, of_b=-1.0)])
        model = calibration.calibrate(table, forest=model)
    assert (
        model.describe()["calibrator"]["starts_from"]
        == (refreshed.describe()["calibrator"]["starts_from"])
    )
    model.save(tmp_path / "last")
    refreshed.save(tmp_path / "first")
    assert (tmp_path / "last").stat().st_size < 1.05 * (tmp_path / "first").stat().st_size


def test_a_ranking_that_must_be_kept_is_that_of_the_last_refresh(parent, refreshed):
    table = pd.concat([WHOLE, months([6], level=2.0, of_b=-1.0)])
    for given in (parent, refreshed):
        kept = calibration.calibrate(table, forest=given, keep_ranking=True)
        before, after = probabilities(given), probabilities(kept)
        assert (np.diff(after[np.argsort(before)]) >= 0).all()
        assert abs(after.mean() - before.mean()) > 0.02


def test_monotone_constraints_hold():
    parent = calibration.train(EARLY, "y", time="month", monotone={"b": 1}, forest_params=SMALL)
    model = calibration.calibrate(WHOLE, forest=parent)
    line = pd.DataFrame({"a": 0.0, "b": np.linspace(-3, 3, 200)})
    assert (np.diff(model.predict(line)["probability"]) >= 0).all()
    assert model.describe()["refresh"]["half_life_days"]


def test_a_parent_with_no_time_finds_its_own_periods():
    parent = calibration.train(EARLY.drop(columns="month"), "y", forest_params=SMALL)
    described = calibration.calibrate(WHOLE, forest=parent, time="month").describe()
    assert described["trained_until"] == "2020-04-01"
    assert described["sample"]["excluded"] == {"training_period": len(EARLY)}


@pytest.mark.parametrize("source", ["forest", "column"])
def test_what_was_brought_in_is_refreshed(source):
    booster = LGBMClassifier(verbosity=-1, **SMALL).fit(EARLY[["a", "b"]], EARLY["y"])
    given = {"forest": booster} if source == "forest" else {"score_column": "a"}
    parent = calibration.calibrate(months([4]), "y", time="month", **given)
    model = calibration.calibrate(months(range(5, 7), level=1.0), forest=parent)
    assert probabilities(model).mean() == pytest.approx(month(99, level=1.0)[1].mean(), abs=0.03)


def test_several_classes_follow_their_new_shares():
    def with_classes(table, levels):
        truth = softmax(np.column_stack([table["a"], table["b"], 0 * table["a"]]) + levels, axis=1)
        drawn = np.random.default_rng(0).random((len(table), 1))
        return table.assign(y=np.array([*"pqr"])[(truth.cumsum(axis=1) < drawn).sum(axis=1)])

    first, later = with_classes(EARLY, 0), with_classes(months([4, 5]), [1.0, 0.0, -1.0])
    parent = calibration.train(first, "y", classes="all", time="month", forest_params=SMALL)
    model = calibration.calibrate(pd.concat([first, later]), forest=parent)
    shares = model.predict(later)[[f"probability_{name}" for name in "pqr"]].mean()
    assert_allclose(shares, later["y"].value_counts(normalize=True).sort_index(), atol=0.02)


def test_weights_that_undo_thinning_and_a_base_rate_set_the_level(parent):
    table = months([4, 5], rows=4000, level=-1.5)
    thinned = table[(table["y"] == 1) | (table.index % 5 == 0)]
    weighed = thinned.assign(w=np.where(thinned["y"], 1, 5))
    rate = table["y"].mean()
    for model in (
        calibration.calibrate(weighed, forest=parent, weight="w"),
        calibration.calibrate(thinned, forest=parent, base_rate=rate),
    ):
        assert model.predict(table)["probability"].mean() == pytest.approx(rate, abs=0.015)


def test_the_latest_period_is_the_feed_and_the_baseline(parent):
    def with_b(change):
        latest = months([8])
        return pd.concat([months(range(8)), latest.assign(b=change(latest["b"]))])

    with pytest.raises(InputError, match="feed failed on 'b'"):
        calibration.calibrate(with_b(lambda b: 1000 * b + 5000), forest=parent)
    # Its labels have not arrived, but it is what tonight's rows are like.
    moved = with_b(lambda b: b + 0.8)
    model = calibration.calibrate(moved, forest=parent, horizon="1m", as_of="2020-09-15")
    tonight = months([9]).assign(b=lambda rows: rows["b"] + 0.8)
    assert calibration.drift(tonight, parent)["drifted"] == ["b"]
    assert calibration.drift(tonight, model)["drifted"] == []


def test_it_recalibrates_where_that_is_asked_for_or_there_is_no_time(refreshed):
    later = months([6], **CHANGED)
    for model in (
        calibration.calibrate(later, forest=refreshed, calibrator="shift"),
        calibration.calibrate(later.drop(columns="month"), forest=refreshed, keep_ranking=True),
    ):
        described = model.describe()
        assert described["refresh"] is None
        assert (described["time"], described["trained_until"]) == ("month", "2020-04-01")
        before, after = probabilities(refreshed), probabilities(model)
        assert (np.diff(after[np.argsort(before)]) >= 0).all()
    other = calibration.calibrate(later, forest=refreshed, positive=0, calibrator="shift")
    assert_allclose(probabilities(other), 1 - probabilities(refreshed), atol=0.03)


def test_reasons_add_up_to_the_refreshed_probability(refreshed):
    rows = month(99, 200)[0]
    explained = refreshed.explain(rows)
    assert_allclose(explained.sum(axis=1), logit(refreshed.predict(rows)["probability"]), atol=1e-9)
    assert np.corrcoef(explained["b"], rows["b"])[0, 1] < -0.8


def test_spark_gives_the_same_refresh(spark, parent, refreshed):
    table = spark.createDataFrame(WHOLE.assign(month=WHOLE["month"].dt.date))
    assert calibration.calibrate(table, forest=parent).model_id == refreshed.model_id
