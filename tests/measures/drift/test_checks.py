"""The checks `feed` and `ids`, the figures beside them, and the baseline that they stand on."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit

import calibration
from calibration import InputError
from calibration.measures.drift.ids import IdTotals

QUICK = {"forest_params": {"n_estimators": 40}, "calibrator": "platt"}
THREE = ["fee", "age", "share"]
MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug"]


def customers(size, seed):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "id": seed * 10**6 + np.arange(size),
            "fee": random.lognormal(3.5, 0.4, size).round(2),
            "age": random.integers(18, 90, size),
            "share": random.beta(2, 5, size),
            "calls": random.poisson(1, size),
            "arrears": np.where(random.random(size) < 0.07, random.lognormal(5, 1, size), 0),
            "plan": random.choice(["monthly", "annual", "prepaid"], size, p=[0.5, 0.3, 0.2]),
            "shop": np.char.add("s", random.integers(300, size=size).astype(str)),
            "signed": random.choice(MONTHS[:4], size),
            "code": random.choice([202410, 202411, 202412], size),
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.random(size) * 99, "D"),
        }
    )
    signals = [rows["fee"] > 35, rows["age"] > 50, rows["share"] > 0.3, rows["calls"] > 1]
    signals += [rows["arrears"] > 150, rows["plan"] == "monthly", rows["shop"].str[-1] > "4"]
    signals += [rows["signed"] == "Jan", rows["code"] == 202412, rows["seen"].dt.month > 2]
    return rows.assign(y=random.random(size) < expit(1.2 * np.sum(signals, axis=0) - 5.5))


NIGHT = customers(3000, 1)


@pytest.fixture(scope="module")
def model():
    return calibration.train(customers(5000, 0), "y", id="id", **QUICK)


def failed(rows, model, **options):
    checks = calibration.drift(rows, model, **options)["checks"]
    return {f"{failure['check']}:{failure['column']}": failure["message"] for failure in checks}


@pytest.mark.parametrize(
    ("change", "evidence"),
    [
        ({"fee": NIGHT["fee"] * 100}, "about 100 times"),
        ({"fee": NIGHT["fee"] / 1000}, "about 1/1,000 of"),
        ({"age": NIGHT["age"] * 12}, "about 12 times"),
        ({"calls": NIGHT["calls"] * 100}, "about 100 times"),
        ({"arrears": NIGHT["arrears"] / 100}, "about 1/100 of"),
        ({"share": NIGHT["share"].mask(NIGHT.index % 3 > 0, -999)}, "far outside"),
        ({"fee": NIGHT["fee"].where(NIGHT.index % 5 < 2)}, "missing in 60%"),
        ({"plan": None}, "missing in 100%"),
        ({"plan": " "}, "missing in 100%"),
        ({"plan": NIGHT["plan"].mask(NIGHT.index % 4 > 0, "NULL")}, "missing in 7"),
        ({"seen": pd.NaT}, "missing in 100%"),
        ({"plan": NIGHT["plan"].replace("annual", "yearly")}, "'annual' no longer occurs"),
        ({"plan": NIGHT["plan"].str[0]}, "'monthly', 'annual', 'prepaid' no longer"),
        ({"shop": "uk-" + NIGHT["shop"]}, "renamed"),
        ({"age": 0}, "far outside"),
        ({"plan": NIGHT["plan"].mask(NIGHT["plan"] == "prepaid")}, "no row holds 'prepaid'"),
        (dict(NIGHT[["fee", "age", "plan"]].where(NIGHT["id"] % 3 > 0, axis=0)), "lack all of"),
        ({"age": NIGHT["share"], "share": NIGHT["age"]}, "swapped"),
        ({"fee": NIGHT["calls"], "calls": NIGHT["share"], "share": NIGHT["fee"]}, "swapped"),
    ],
)
def test_a_slip_fails_the_check_and_is_named(change, evidence, model):
    found = failed(NIGHT.assign(**change), model)
    assert set(found) == {f"feed:{name}" for name in change}
    assert pd.Series(found).str.contains(evidence).all()


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"fee": NIGHT["fee"] * 2, "age": NIGHT["age"] + 30},
        {"calls": NIGHT["calls"].clip(upper=2) + 10},
        {"fee": NIGHT["fee"].where(NIGHT.index % 5 > 0)},
        {name: NIGHT[name].where(NIGHT.index % n > 0) for n, name in enumerate(THREE, start=3)},
        {"plan": NIGHT["plan"].where(NIGHT.index % 4 > 0)},
        {"plan": "annual"},
        {"plan": NIGHT["plan"].mask(NIGHT.index % 3 == 0, "family")},
        {"signed": np.resize(MONTHS[4:], len(NIGHT))},
        {"code": 202501, "seen": pd.Timestamp("2031-01-01")},
    ],
)
def test_real_drift_passes(change, model):
    assert failed(NIGHT.assign(**change), model) == {}


def with_newcomers(rows, share):
    """New customers have no history yet."""
    is_new = np.random.default_rng(0).random(len(rows)) < share
    return rows.assign(**{name: rows[name].mask(is_new) for name in THREE})


def test_gaps_that_training_had_may_grow_but_not_take_most_values_or_become_a_code():
    model = calibration.train(with_newcomers(customers(3000, 0), 0.2), "y", id="id", **QUICK)
    usual = with_newcomers(NIGHT, 0.2)
    for healthy in (NIGHT, usual, with_newcomers(NIGHT, 0.5)):
        assert failed(healthy, model) == {}
    mostly_lost = usual.assign(fee=usual["fee"].where(usual.index % 5 < 2))
    assert list(failed(mostly_lost, model)) == ["feed:fee"]
    for code in (-1, 9999):
        found = failed(usual.fillna({"age": code}), model)
        assert (list(found), f"hold {code:,} instead" in found["feed:age"]) == (["feed:age"], True)


def test_a_total_of_the_year_to_date_may_start_anew():
    december = customers(3000, 0).rename(columns={"fee": "fees_ytd"})
    model = calibration.train(december, "y", id="id", **QUICK)
    assert failed(NIGHT.assign(fees_ytd=NIGHT["fee"] / 12), model) == {}


def test_an_id_that_was_left_among_the_features_may_run_on():
    model = calibration.train(customers(2000, 0), "y", **QUICK)
    assert "id" in calibration.drift(NIGHT, model)["features"]
    assert failed(NIGHT, model) == {}


def test_infinity_a_day_of_the_year_and_views_of_text_pass():
    def awkward(rows, day):
        plan = pd.arrays.ArrowExtensionArray(pa.array(rows["plan"]).cast(pa.string_view()))
        return rows.assign(
            fee=rows["fee"].where(rows["fee"] < 30, np.inf), day_of_year=day, plan=plan
        )

    rows = customers(3000, 0)
    model = calibration.train(awkward(rows, 180 + 2 * rows["age"]), "y", drop="age", **QUICK)
    assert failed(awkward(NIGHT, 3 + NIGHT.index % 2), model) == {}


def test_a_feed_of_under_30_rows_is_not_judged(model):
    assert not failed(NIGHT[:29].assign(fee=np.nan), model)
    assert failed(NIGHT[:30].assign(fee=np.nan), model)


def test_a_score_column_that_is_all_null_fails():
    model = calibration.calibrate(NIGHT, "y", score_column="fee")
    assert list(failed(NIGHT.assign(fee=np.nan), model)) == ["feed:fee"]


def test_a_feed_in_cents_does_not_become_the_baseline(model):
    cents = NIGHT.assign(fee=100 * NIGHT["fee"])
    with pytest.raises(InputError, match="feed failed on 'fee'"):
        calibration.calibrate(cents, forest=model, calibrator="shift")
    child = calibration.calibrate(cents, forest=model, calibrator="shift", accept="feed:FEE")
    assert [failure["accepted"] for failure in child.describe()["checks"]] == [True]


def test_a_broken_night_leaves_the_old_scores(leafcal, model, tmp_path):
    model.save("model")
    NIGHT.to_parquet("good", coerce_timestamps="us", allow_truncated_timestamps=True)
    pd.read_parquet("good").assign(fee=NIGHT["fee"] * 100).to_parquet("cents")
    flags = {"model": "model", "output": tmp_path / "scores"}
    leafcal("score", input=tmp_path / "good", **flags)
    before = pd.read_parquet("scores")
    stopped = leafcal("score", input=tmp_path / "cents", **flags, status=3)
    assert "go on with --accept feed:fee." in stopped.err
    pd.testing.assert_frame_equal(pd.read_parquet("scores"), before)
    accepted = leafcal("score", input=tmp_path / "cents", accept="feed:fee", **flags).json
    assert [failure["accepted"] for failure in accepted["checks"]] == [True]


@pytest.mark.parametrize(
    ("ids", "evidence"),
    [
        (NIGHT["id"].where(NIGHT.index % 50 > 0), "missing in 60 of 3,000 rows"),
        (NIGHT["id"].where(NIGHT.index % 50 > 0).map(str), "missing in 60 of"),
        (NIGHT["id"].map(str).where(NIGHT.index % 50 > 0, " " * 12), "missing in 60 of"),
        (None, "missing in 3,000 of"),
        (NIGHT["id"] + 1e17, "lost their last digits"),
        ((NIGHT["id"] * 100).astype("float32"), "lost their last digits"),
        (NIGHT["id"].map(str).mask(NIGHT.index > 99, "4.12345E+15"), "lost their last digits"),
    ],
)
def test_ids_that_name_nobody_fail(ids, evidence, model):
    assert evidence in failed(NIGHT.assign(id=ids), model)["ids:id"]


def test_sound_ids_pass(model):
    assert not failed(NIGHT.assign(id=NIGHT["id"].where(NIGHT.index > 29)), model)
    assert not failed(NIGHT.assign(id=NIGHT["id"] + 2**60), model)
    assert not failed(NIGHT.assign(branch=None), model, id=["id", "branch"])
    unnamed = NIGHT.assign(id=None, branch=NIGHT.index % 9)
    assert list(failed(unnamed, model, id=["id", "branch"])) == ["ids:id"]


def test_repeated_ids_are_measured_warned_of_and_gated(model):
    assert calibration.drift(NIGHT, model)["repeated_id_share"] == 0
    doubled = pd.concat([NIGHT, NIGHT[:1000]])
    summary = calibration.drift(doubled, model, gate="repeated_id_share<0.01")
    assert summary["repeated_id_share"] == 0.25
    assert not summary["gates"][0]["passed"]
    assert "25% of the rows repeat" in summary["warnings"][0]
    assert calibration.drift(NIGHT.drop(columns="id"), model)["repeated_id_share"] is None


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    "ids",
    [
        np.arange(100_000),
        np.arange(100_000) % 50_000,
        np.arange(100_000) % 97_000,
        np.minimum(np.arange(100_000), 60_000),
    ],
)
def test_the_share_of_repeats_is_near_the_truth_however_it_is_batched(ids, as_text):
    column = pa.array(ids).cast(pa.string()) if as_text else pa.array(ids)
    shares = set()
    for size in (7000, 100_000):
        batches = (IdTotals.of([column.slice(start, size)]) for start in range(0, len(ids), size))
        shares.add(sum(batches, IdTotals.empty(1)).repeated_share)
    truth = pd.Series(ids).duplicated().mean()
    assert list(shares) == [pytest.approx(truth, abs=min(truth / 3, 0.025))]


def passes(rows, model, rule):
    return calibration.drift(rows, model, gate=rule)["gates"][0]["passed"]


def test_gates_judge_one_feature_and_values_outside_the_range(model):
    coded = NIGHT.assign(age=NIGHT["age"].mask(NIGHT.index % 10 == 0, 999))
    assert calibration.drift(coded, model)["max_outside_share"] == 0.1
    assert not passes(coded, model, "max_outside_share<0.02")
    assert not passes(coded, model, "features.Age.outside_share<0.02")
    assert passes(coded, model, "features.fee.psi<0.1")
    assert not passes(coded, {"a.b": model}, "a.b.features.age.psi<0.01")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("features.aeg.psi<1", "no model has"),
        ("features.seen.psi<1", "a time has none"),
        ("features.age.auc<1", "unknown metric"),
    ],
)
def test_a_gate_that_cannot_be_judged_is_refused(rule, message, model):
    with pytest.raises(InputError, match=message):
        passes(NIGHT, model, rule)


def test_a_change_in_the_tail_of_a_feature_that_is_mostly_zero_is_drift(model):
    one_value = NIGHT.assign(arrears=50.0 * (NIGHT["arrears"] > 0))
    assert calibration.drift(one_value, model)["drifted"] == ["arrears"]


def test_the_baseline_describes_rows_and_not_amounts_or_labels():
    rows = customers(5000, 0)[["id", "fee", "age", "y"]]
    by_amount = calibration.train(
        rows.assign(w=rows["fee"] ** 3), "y", id="id", weight="w", **QUICK
    )
    booked = rows.assign(y=rows["y"].where(rows["age"] < 55))
    by_booked = calibration.train(booked, "y", id="id", **QUICK)
    thinned = rows[rows["y"] | (rows.index % 4 == 0)].assign(w=lambda rows: 4 - 3 * rows["y"])
    unthinned = calibration.train(thinned, "y", id="id", weight="w", **QUICK)
    for model in (by_amount, by_booked, unthinned):
        summary = calibration.drift(NIGHT, model)
        assert summary["max_feature_psi"] < 0.005
        assert summary["psi"] < 0.05
