"""`train`, and `calibrate` of what was brought in, where the outcome has a time."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax
from sklearn.metrics import log_loss, roc_auc_score

import calibration
from calibration import InputError
from calibration.training.growers import lightgbm

MONTHS = pd.date_range("2020-01-01", periods=40, freq="MS")
SMALL = {"n_estimators": 20, "learning_rate": 0.3, "num_leaves": 4}
GREEDY = {"n_estimators": 15, "learning_rate": 0.5, "num_leaves": 100, "min_child_samples": 2}
GREEDY |= {"colsample_bytree": 1.0, "reg_lambda": 0.1}
STEP = [-2] * 8 + [-0.5] * 2


def monthly(levels, rows=400, seed=0):
    """Rows whose true log odds are x, plus their month's level."""
    random = np.random.default_rng(seed)
    month = np.repeat(np.arange(len(levels)), rows)
    x = random.normal(size=len(month))
    truth = expit(x + np.take(levels, month))
    label = (random.random(len(month)) < truth).astype(int)
    noise = random.normal(size=len(month))
    return pd.DataFrame({"month": MONTHS[month], "x": x, "noise": noise, "y": label})


def overlapping(months=12, customers=200, window=4):
    """Snapshots of customers whose events are pure chance. `income` tells who is who."""
    random = np.random.default_rng(0)
    events = random.random((customers, months + window)) < 0.08
    who, month = np.divmod(np.arange(customers * months), months)
    label = np.any([events[who, month + ahead] for ahead in range(window)], axis=0)
    income = random.normal(size=customers)[who]
    columns = {"customer": who, "month": MONTHS[month], "income": income, "clock": month}
    return pd.DataFrame(columns | {"y": label.astype(int)})


def train(rows, **options):
    return calibration.train(
        rows, **{"label": "y", "time": "month", "forest_params": SMALL} | options
    )


def calibrate_scores(rows, **options):
    scored = rows.assign(score=expit(rows["x"] - 2))
    options = {"label": "y", "time": "month", "score_column": "score"} | options
    return calibration.calibrate(scored, **options)


def miss(model, level):
    """Give the log odds by which a model's mean lies above the truth, at a month's level."""
    x = np.random.default_rng(1).normal(size=3000)
    rows = pd.DataFrame({"x": x, "noise": x[::-1], "score": expit(x - 2), "clock": 9, "shop": "a"})
    return logit(model.predict(rows)["probability"].mean()) - logit(expit(x + level).mean())


def notes(model):
    return " ".join(model.describe()["notes"])


# What was not known reaches no model.


def test_each_forest_is_grown_a_horizon_away_from_its_test(monkeypatch):
    grown, fit = [], lightgbm.fit

    def spy(estimator, rows, features, stop):
        held = stop and sorted(set(stop.held.matrix[:, 1]))
        grown.append((held, sorted(set(rows.matrix[:, 1]))))
        return fit(estimator, rows, features, stop)

    monkeypatch.setattr(lightgbm, "fit", spy)
    settings = SMALL | {"early_stopping_round": 5}
    model = train(overlapping(), id="customer", horizon="3m", forest_params=settings)
    folds = sorted(pair for pair in grown if pair[0])
    assert [month for held, _ in folds for month in held] == list(range(12))
    for held, trained in folds:
        assert trained == [n for n in range(12) if n <= held[0] - 3 or n >= held[-1] + 3]
    # The last is the test on later periods, of months 9 to 11.
    assert (grown[-1][1], model.describe()["later"]["rows"]) == (list(range(7)), 600)


@pytest.mark.parametrize("calibrator", ["none", "leaf_lr"])
def test_overlapping_windows_flatter_no_figure(calibrator):
    rows = overlapping(months=16, customers=400).drop(columns=["customer", "clock"])
    options = {"forest_params": GREEDY, "calibrator": calibrator}
    if calibrator == "leaf_lr":
        options["calibrator_params"] = {"C": 1.0, "rescale": False, "tol": 1e-3}
    honest = train(rows, horizon="4m", **options).describe()
    assert honest["out_of_fold"]["probability"]["auc"] < 0.555
    assert honest["later"]["auc"] < 0.555


def test_a_rate_sees_no_label_of_its_stretch_its_gap_or_the_later_test(monkeypatch):
    rows = overlapping(months=10, customers=300)
    shop = rows["customer"] % 60
    rows = rows.assign(shop="s" + shop.astype(str), y=rows["y"] | (shop < 20)).drop(
        columns="income"
    )
    matrices, fit = [], lightgbm.fit

    def spy(estimator, rows, features, stop):
        matrices.append(rows.matrix)
        return fit(estimator, rows, features, stop)

    def rates_of_first_month(changed_months):
        """Give those that the final forest is grown on, and those of the test on later periods."""
        is_changed = rows["clock"].isin(changed_months) & (rows["customer"] % 14 == 0)
        matrices.clear()
        train(rows.assign(y=rows["y"].mask(is_changed, 1 - rows["y"])), id="customer", horizon="3m")
        return [np.sort(x[x[:, 0] == 0, 2]) for x in (max(matrices, key=len), matrices[-1])]

    monkeypatch.setattr(lightgbm, "fit", spy)
    final, earlier = rates_of_first_month([])
    # The first stretch has the months 0 and 1, whose windows overlap those of 2 and 3.
    assert_array_equal(rates_of_first_month([0, 1, 2, 3])[0], final)
    # The test begins with month 7 or 8, when the outcomes of month 6 are not known.
    moved, unmoved = rates_of_first_month([6, 7, 8, 9])
    assert_array_equal(unmoved, earlier)
    assert (moved != final).any()


# The test on later periods.


def test_later_is_what_a_model_of_the_earlier_months_scores_on_the_rest():
    rows = monthly([-2] * 10 + [-1] * 2)
    model = train(rows)
    earlier, rest = rows[rows["month"] < MONTHS[10]], rows[rows["month"] >= MONTHS[10]]
    probability = train(earlier).predict(rest)["probability"]
    expected = {
        "log_loss": pytest.approx(log_loss(rest["y"], probability), rel=0.04),
        "auc": pytest.approx(roc_auc_score(rest["y"], probability), abs=0.03),
        "observed_over_expected": pytest.approx(rest["y"].sum() / probability.sum(), rel=0.1),
        "rows": 800,
    }
    assert model.describe()["later"] == expected
    assert "Time: month, trained until 2020-12-01. Horizon: none." in repr(model)
    assert "on the 800 rows that followed" in repr(model)


def test_of_two_months_the_second_does_not_tell_its_own_level():
    later = train(monthly([-2, 0], rows=1500)).describe()["later"]
    # The true rates are 0.156 and 0.5.
    assert later["observed_over_expected"] == pytest.approx(0.5 / 0.156, rel=0.15)


# The level and the slope.


@pytest.mark.parametrize("calibrator", ["auto", "shift", "beta", "isotonic", "blend"])
def test_the_level_is_that_of_the_latest_months(calibrator):
    assert abs(miss(train(monthly(STEP), calibrator=calibrator), STEP[-1])) < 0.2


@pytest.mark.parametrize(
    "forest",
    [
        "xgboost",
        "random_forest",
        pytest.param("adaboost", marks=pytest.mark.trial),
        pytest.param("catboost", marks=pytest.mark.trial),
    ],
)
def test_a_level_that_the_forest_has_learnt_is_not_added_again(forest):
    if forest in ("xgboost", "catboost"):
        pytest.importorskip(forest)
    rows = monthly(STEP, rows=300)
    rows["clock"] = rows["month"].dt.month - 1
    settings = {"n_estimators": 10}
    if forest in ("xgboost", "catboost"):
        settings |= {"learning_rate": 0.5, "max_depth": 3}
    model = train(rows, forest=forest, forest_params=settings, calibrator="platt")
    assert abs(miss(model, STEP[-1])) < 0.35


def test_a_few_odd_rows_at_the_end_move_the_level_little():
    rows = monthly([-2] * 9 + [0], rows=[500] * 9 + [8])
    assert abs(miss(calibrate_scores(rows), -2)) < 0.15


def test_the_slope_comes_from_within_the_stretches():
    rows = monthly([-2] * 10)
    # Scores fall from month to month, and the rates do not.
    rows["x"] -= rows["month"].dt.month - 10
    model = calibrate_scores(rows, calibrator="platt")
    low, high = model.predict(pd.DataFrame({"score": expit([-2.0, -1.0])}))["probability"]
    assert logit(high) - logit(low) == pytest.approx(1, abs=0.12)
    assert abs(miss(model, -2)) < 0.25


def test_none_stays_none_and_a_base_rate_sets_the_level():
    rows = monthly(STEP)
    scored = rows.assign(score=expit(rows["x"] - 2))
    unchanged = calibrate_scores(rows, calibrator="none").predict(scored)
    assert_array_equal(unchanged["probability"], scored["score"])
    probability = calibrate_scores(rows, base_rate=0.03).predict(scored)["probability"]
    of_class = np.where(rows["y"], 0.03 / rows["y"].mean(), 0.97 / (1 - rows["y"].mean()))
    assert np.average(probability, weights=of_class) == pytest.approx(0.03, rel=0.01)


def test_weights_and_a_thinned_sample_keep_the_level():
    rows = monthly(np.subtract(STEP, 1.5), rows=2000)
    assert abs(miss(train(rows, max_rows=3000), -2)) < 0.2
    kept = rows[(rows["y"] == 1) | (rows.index % 8 == 0)]
    assert abs(miss(train(kept.assign(w=8 - 7 * kept["y"]), weight="w"), -2)) < 0.2


def test_a_forest_that_was_brought_in_and_its_correction_get_the_latest_level():
    own = monthly([-2] * 5, seed=2)
    forest = LGBMClassifier(**SMALL, verbosity=-1).fit(own[["x"]], own["y"])
    in_b = monthly(np.add(STEP, 1), seed=3).assign(shop="b")
    rows = pd.concat([monthly(STEP).assign(shop="a"), in_b])
    model = calibration.calibrate(rows, forest=forest, label="y", time="month", correct_by="shop")
    assert model.describe()["corrections"]
    assert abs(miss(model, STEP[-1])) < 0.2
    assert model.describe()["later"]["observed_over_expected"] > 1.5


@pytest.mark.parametrize("source", ["grown", "columns"])
def test_each_of_several_classes_gets_its_latest_level(source):
    random = np.random.default_rng(0)
    month = np.repeat(np.arange(10), 500)
    x = random.normal(size=(len(month), 3))
    truth = softmax(x + np.outer(month >= 8, [0, 1.5, 0]) + [1, -1, 0], axis=1)
    label = (random.random((len(month), 1)) > truth.cumsum(axis=1)).sum(axis=1)
    rows = pd.DataFrame(x, columns=[*"abc"]).assign(month=MONTHS[month], y=np.take([*"ABC"], label))
    if source == "grown":
        model = train(rows, classes=[*"ABC"])
    else:
        columns = {"A": "a", "B": "b", "C": "c"}
        options = {"label": "y", "time": "month", "classes": [*"ABC"]}
        model = calibration.calibrate(rows, score_columns=columns, **options)
    predicted = model.predict(rows[month >= 8]).filter(like="probability_").mean()
    assert_allclose(predicted, truth[month >= 8].mean(axis=0), atol=0.035)
    assert model.describe()["later"]["observed_over_expected"] > 1.1


# Awkward tables.


def test_a_single_period_can_be_calibrated_on_but_not_trained_on():
    rows = monthly([-1])
    with pytest.raises(InputError, match="single period, 2020-01-01 in 'month'"):
        train(rows)
    model = calibrate_scores(rows)
    described = model.describe()
    assert (described["later"], described["trained_until"]) == (None, "2020-01-01")
    assert "no test on later periods" in notes(model)
    scored = rows.assign(score=expit(rows["x"] - 2))
    untimed = calibrate_scores(rows, time=None).predict(scored)
    assert_allclose(model.predict(scored)["probability"], untimed["probability"], atol=1e-9)


def test_very_uneven_periods_have_folds_at_random_and_the_latest_level():
    model = train(monthly([-2, 0], rows=[4000, 250]))
    assert "lie in one period" in notes(model)
    assert abs(miss(model, 0)) < 0.35
    assert model.describe()["later"]["rows"] == 250


def test_two_periods_still_learn_from_rates():
    random = np.random.default_rng(0)
    rows = monthly([0, 0], rows=1500)
    shop = random.integers(80, size=len(rows))
    truth = expit(2 * random.normal(size=80)[shop])
    rows = rows.assign(shop=[f"s{n}" for n in shop], y=random.random(len(rows)) < truth)
    probability = train(rows).predict(rows)["probability"]
    assert np.abs(probability - truth).mean() < 0.08


def test_a_horizon_longer_than_the_table_keeps_each_customer_in_one_fold():
    rows = overlapping(months=5, customers=400, window=12).drop(columns="clock")
    model = train(rows, id="customer", horizon="12m", forest_params=GREEDY)
    assert model.describe()["out_of_fold"]["score"]["auc"] < 0.56
    assert model.describe()["later"] is None
    assert "too few rows to train on" in notes(model)
    assert "it is shorter" in notes(train(monthly([-1] * 5), horizon="12m"))


def test_a_label_that_never_changes_is_not_learnt_by_heart():
    rows = overlapping(months=5, customers=800).drop(columns="clock")
    rows["y"] = rows.groupby("customer")["y"].transform("first")
    model = train(rows, id="customer", forest_params=GREEDY)
    assert model.describe()["out_of_fold"]["score"]["auc"] < 0.6
    assert "hardly ever changes" in notes(model)
    with pytest.raises(InputError, match="learn the customers by heart"):
        train(rows.drop(columns="customer").assign(noise=np.arange(len(rows)) % 7))


@pytest.mark.parametrize("months", [[0], [5], [0, 5]])
def test_a_class_may_be_absent_from_most_stretches(months):
    rows = monthly([-1] * 6, rows=150)
    is_rare = rows["month"].isin(MONTHS[months]) & (rows["noise"] > 1.3)
    # Events that stop for good look like labels that are late.
    two = train(rows.assign(y=is_rare), accept="labels").predict(rows)["probability"]
    assert roc_auc_score(is_rare, two) > 0.9
    several = train(rows.assign(y=rows["y"].mask(is_rare, 2)), classes=["0", "1", "2"])
    assert roc_auc_score(is_rare, several.predict(rows)["probability_2"]) > 0.9


def test_the_order_of_the_rows_leaves_no_trace():
    rows = monthly(STEP, rows=100).round({"x": 0, "noise": 0})
    assert train(rows).model_id == train(rows.sample(frac=1, random_state=0)).model_id


def test_recalibrating_keeps_the_parents_timeline_and_takes_the_mean_level():
    parent = train(monthly([-2] * 4), horizon="1m")
    rows = monthly([-2] * 4 + STEP, seed=1)[1600:]
    kept = ["time", "horizon", "trained_until", "later"]
    for table in (rows, rows.drop(columns="month")):
        model = calibration.calibrate(table, forest=parent, calibrator="platt")
        assert [model.describe()[key] for key in kept] == [parent.describe()[key] for key in kept]
        assert model.predict(rows)["probability"].mean() == pytest.approx(rows["y"].mean(), 0.01)


# The checks.


def dormant():
    """Snapshots in which only the customers who buy have features that change."""
    rows = overlapping(months=8, customers=300, window=1)
    return rows.assign(clock=rows["clock"] * rows["y"] * (rows["customer"] % 2))


@pytest.mark.parametrize("ids", [None, "customer"])
def test_copies_are_told_from_snapshots(ids):
    rows = dormant()
    if ids is None:
        rows = rows.drop(columns="customer")
    assert train(rows, id=ids).describe()["checks"] == []
    with pytest.raises(InputError, match="copies"):
        train(pd.concat([rows, *[rows[rows["y"] == 1]] * 3]), id=ids)


def test_overlapping_windows_are_no_leak():
    # Each customer stays for three months, all within one long window.
    random = np.random.default_rng(0)
    who = np.repeat(np.arange(800), 3)
    month = random.integers(24, size=800)[who] + np.tile(np.arange(3), 800)
    columns = {"income": random.normal(size=800)[who], "noise": random.normal(size=len(who))}
    rows = pd.DataFrame(columns).assign(month=MONTHS[month], y=(random.random(800) < 0.3)[who])
    with pytest.raises(InputError, match="by heart"):
        train(rows, time=None, drop="month")
    assert train(rows, horizon="3m").describe()["checks"] == []


def test_a_leak_still_stops_training():
    rows = monthly([-1] * 6, rows=300)
    with pytest.raises(InputError, match="gives the label away"):
        train(rows.assign(refund=rows["y"] * 9.5))
    household = rows.groupby(["month", "y"]).ngroup() * 1000 + rows.groupby("y").cumcount() // 3
    mixed = pd.Series(np.random.default_rng(0).random(household.max() + 1)[household])
    with pytest.raises(InputError, match="by heart"):
        train(rows.assign(household=mixed))
