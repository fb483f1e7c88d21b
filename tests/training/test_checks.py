"""The checks `leak` and `copies`, and `base_rate`, which undoes a false balance."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calibration
from calibration import InputError

TINY = {"forest_params": {"n_estimators": 2, "num_leaves": 4}, "calibrator": "shift"}
QUICK = {"forest_params": {"n_estimators": 25, "num_leaves": 6}, "calibrator": "platt"}


def loans(size=2000, seed=0, level=-2.2):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "bureau": random.normal(680, 60, size).round(),
            "used": random.random(size).round(3),
            "region": random.choice(list("NSEW"), size),
        }
    )
    risk = expit(level - (rows["bureau"] - 680) / 60 + rows["used"] - 0.5)
    return rows.assign(bad=(random.random(size) < risk).astype(int))


def failed(rows, **options):
    model = calibration.train(rows, "bad", accept=["leak", "copies"], **TINY | options)
    return [(failure["check"], failure["column"]) for failure in model.describe()["checks"]]


ROWS = loans()
NOISE = np.random.default_rng(1).random(len(ROWS))
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(300 * NOISE, "D")


@pytest.mark.parametrize(
    "column",
    [
        ROWS["bad"] * NOISE,
        -ROWS["bad"] + NOISE,
        pd.Series(DAYS).where(ROWS["bad"] == 1),
        np.where(ROWS["bad"] == 1, "written off", np.where(NOISE < 0.5, "open", "paid")),
        np.where(ROWS["bad"] == 1, NOISE, np.sign(NOISE - 0.5) * (1 + NOISE)),
        ROWS["bad"].rank(method="first"),
        (ROWS["bad"] + 2 * (NOISE * 6).astype(int)).rank(method="first"),
    ],
    ids=["amount", "falling", "date", "status", "in-the-middle", "row", "row-within-month"],
)
def test_a_column_that_gives_the_label_away_is_a_leak(column):
    assert failed(ROWS.assign(extra=column)) == [("leak", "extra")]


@pytest.mark.parametrize(
    "column",
    [np.arange(len(ROWS)), ROWS["bad"] + 1.3 * NOISE, (300 * NOISE).astype(int).astype(str)],
    ids=["shuffled-row", "strong", "many-values"],
)
def test_an_honest_column_is_no_leak(column):
    assert failed(ROWS.assign(extra=column)) == []


def test_the_message_names_the_column_and_both_ways_out():
    expected = r"(?s)leak failed on 'fee'.*AUC of 1\.000.*drop='fee'.*accept='leak:fee'"
    with pytest.raises(InputError, match=expected):
        calibration.train(ROWS.assign(fee=ROWS["bad"] * 9.5), "bad", **TINY)
    with pytest.raises(InputError, match="leak failed on 'fee'"):
        calibration.train(ROWS.assign(fee=ROWS["bad"]), "bad", accept="leak:used", **TINY)


def monthly(accounts):
    rows = accounts.merge(pd.DataFrame({"month": range(8)}), how="cross")
    return rows.assign(balance=np.random.default_rng(2).random(len(rows)))


def test_a_customers_months_need_their_id():
    rows = monthly(ROWS[:900].assign(account=np.random.default_rng(0).permutation(900)))
    assert failed(rows) == [("leak", "account")]
    assert [check for check, _ in failed(rows.drop(columns="account"))] == ["leak"]
    assert failed(rows, id="account") == []
    numbered = calibration.train(rows.reset_index(), "bad", id=["index", "account"], **QUICK)
    assert numbered.describe()["out_of_fold"]["score"]["auc"] < 0.8


def test_of_several_classes_a_leak_gives_every_one_away():
    grade = np.digitize(ROWS["used"] + NOISE, [0.7, 1.0, 1.3])
    rows = ROWS.assign(bad=grade)
    assert failed(rows.assign(top=grade == 3), classes="all") == []
    in_order = rows.sort_values("bad").assign(row=range(len(rows)))
    assert failed(in_order, classes="all") == [("leak", "row")]


def oversampled(rows, times=4):
    return pd.concat([rows, *[rows[rows["bad"] == 1]] * (times - 1)], ignore_index=True)


def frozen_on_default():
    rows = monthly(ROWS[:500].reset_index())
    return rows.assign(balance=rows["balance"].mask(rows["bad"] == 1, rows["used"]))


COARSE = ROWS.round({"bureau": -1, "used": 1})


def test_copies_in_one_class_stop_a_fit():
    with pytest.raises(InputError, match=r"(?s)positive rows stand 4\.0 times.*base_rate="):
        calibration.train(oversampled(ROWS), "bad", **TINY)
    parent = calibration.train(ROWS, "bad", **TINY)
    with pytest.raises(InputError, match="check copies"):
        calibration.calibrate(oversampled(loans(seed=1)), forest=parent)


@pytest.mark.parametrize(
    ("rows", "options", "stops"),
    [
        (oversampled(ROWS).reset_index(), {"id": "index"}, True),
        (pd.concat([ROWS, ROWS[ROWS["bad"] == 1].sample(frac=0.6, random_state=0)]), {}, True),
        (pd.concat([ROWS, ROWS[ROWS["bad"] == 0]]), {}, True),
        (oversampled(ROWS).assign(w=lambda rows: 1 + rows["used"]), {"weight": "w"}, True),
        (oversampled(ROWS).assign(w=lambda rows: 4.0 ** -rows["bad"]), {"weight": "w"}, False),
        (oversampled(ROWS), {"base_rate": 0.13}, False),
        (ROWS.groupby("bad").sample(1500, replace=True, random_state=0), {}, True),
        (oversampled(COARSE.reset_index()), {"id": "index"}, True),
        (frozen_on_default(), {"id": ["index", "month"]}, False),
        (pd.concat([ROWS] * 3), {}, False),
        (COARSE, {}, False),
        (pd.concat([ROWS, *[ROWS[ROWS["bad"] == 0][:3]] * 300]), {}, False),
    ],
    ids=[
        "new-ids",
        "some",
        "negatives",
        "amount",
        "undone",
        "rate",
        "drawn",
        "by-id",
        "frozen",
        "all",
        "chance",
        "idle",
    ],
)
def test_only_copies_that_tip_the_balance_count(rows, options, stops):
    assert (("copies", None) in failed(rows, **options)) == stops


def balanced(rows):
    positives = rows[rows["bad"] == 1]
    return pd.concat([positives, rows[rows["bad"] == 0][: len(positives)]])


@pytest.mark.parametrize("calibrator", ["platt", "none", "blend"])
def test_a_base_rate_gives_the_true_level(calibrator):
    whole = loans(12_000)
    options = {"forest_params": {"n_estimators": 60, "num_leaves": 6}, "calibrator": calibrator}
    model = calibration.train(balanced(whole), "bad", base_rate=whole["bad"].mean(), **options)
    later = loans(20_000, seed=1)
    assert model.predict(later)["probability"].mean() == pytest.approx(later["bad"].mean(), rel=0.1)
    assert model.describe()["base_rate"] == whole["bad"].mean()


def test_a_holdout_is_judged_at_the_base_rate(leafcal, tmp_path):
    balanced(loans(12_000)).to_parquet("rows")
    flags = {"label": "bad", "base_rate": 0.14, "holdout": 0.4, "report": "report"}
    quick = {"calibrator": "platt", "set": "forest.params.n_estimators=30"}
    result = leafcal("train", input=tmp_path / "rows", model="m", **flags, **quick).json
    figures = result["report"]["columns"]["probability"]
    assert figures["base_rate"] == pytest.approx(0.14, abs=0.015)
    assert figures["verdict"] == "calibrated"


def test_copies_are_found_though_the_sample_is_thinned():
    assert failed(oversampled(loans(20_000), 2), max_rows=1000) == [("copies", None)]


def test_a_sample_that_is_thinned_to_a_balance_passes():
    assert failed(loans(30_000, level=-3.5), max_rows=1000) == []
    coarse = loans(60_000, level=-6).round({"bureau": -1, "used": 2})
    assert failed(coarse, max_rows=1000) == []
    numbered = pd.concat([loans(4000, level=-3.5)] * 3, ignore_index=True).reset_index()
    assert ("copies", None) not in failed(numbered, id="index", max_rows=2000)


def test_a_correction_by_a_column_that_gives_the_label_away_is_a_leak():
    rows = ROWS.assign(status=np.where(ROWS["bad"], "closed", "open"))
    with pytest.raises(InputError, match="leak failed on 'status'"):
        calibration.calibrate(rows, "bad", score_column="bureau", correct_by="status")


def test_a_child_of_a_balanced_table_needs_the_rate_again():
    parent = calibration.train(balanced(loans(6000)), "bad", base_rate=0.14, **QUICK)
    later = loans(6000, seed=1)
    with pytest.raises(InputError, match="Give the true share with `base_rate="):
        calibration.calibrate(balanced(later), forest=parent)
    for rows, options in ((balanced(later), {"base_rate": 0.14}), (later, {})):
        child = calibration.calibrate(rows, forest=parent, calibrator="platt", **options)
        assert child.predict(later)["probability"].mean() == pytest.approx(0.14, abs=0.015)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"base_rate": 14}, "between 0 and 1"), ({"base_rate": 0.1, "classes": "all"}, "for two")],
)
def test_a_bad_base_rate_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        calibration.train(ROWS.assign(bad=ROWS.index % 3), "bad", **options)


def test_a_thinned_table_must_not_lose_the_parents_weight():
    def thinned(rows):
        kept = rows[(rows["bad"] == 1) | (rows.index % 8 == 0)]
        return kept.assign(w=np.where(kept["bad"], 1, 8))

    with pytest.raises(InputError, match=r"leak failed on 'w'.*\n.*with `weight=`"):
        calibration.train(thinned(ROWS), "bad", **TINY)
    parent = calibration.train(thinned(loans(8000)), "bad", weight="w", **QUICK)
    later = loans(6000, seed=1)
    with pytest.raises(InputError, match="lacks the parent's weight 'w'"):
        calibration.calibrate(thinned(later).drop(columns="w"), forest=parent)
    whole = calibration.calibrate(later, forest=parent, calibrator="shift")
    assert whole.predict(later)["probability"].mean() == pytest.approx(later["bad"].mean(), 0.02)


def test_one_event_under_class_weights_is_refused():
    rows = pd.concat([ROWS[ROWS["bad"] == 0][:60], ROWS[ROWS["bad"] == 1][:1]])
    with pytest.raises(InputError, match="cannot be calibrated"):
        calibration.train(rows, "bad", forest_params={"class_weight": "balanced"})
    assert calibration.train(rows, "bad").predict(ROWS)["probability"].mean() < 0.05


def test_the_scikit_learn_class_warns_and_goes_on():
    classifier = calibration.CalibratedForestClassifier(**TINY)
    with pytest.warns(UserWarning, match="leak failed on 'bad'"):
        classifier.fit(ROWS, ROWS["bad"])
    assert classifier.predict_proba(ROWS[:2]).shape == (2, 2)
