"""The verdict and the intervals, in seeded simulations where the truth is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import calibration

RUNS = 100


def true_rows(per_run, mean_logit, seed=0, runs=RUNS):
    random = np.random.default_rng(seed)
    z = random.normal(size=runs * per_run)
    truth = expit(z + mean_logit)
    return pd.DataFrame(
        {
            "id": np.arange(len(z)),
            "run": np.arange(len(z)) // per_run,
            "z": z,
            "probability": truth,
            "y": random.random(len(z)) < truth,
            "w": random.lognormal(sigma=1.5, size=len(z)),
        }
    )


def with_slope(rows, slope):
    """Predictions with the right mean, whose logit must be multiplied by `slope` to be right."""
    wrong = np.exp(rows["z"] / slope)
    return rows.assign(probability=(wrong * rows["probability"].mean() / wrong.mean()).clip(0, 0.9))


def verdicts(rows, **options):
    segments = calibration.evaluate(rows, "y", by="run", **options).metrics["segments"]
    return pd.Series([segment["columns"]["probability"]["verdict"] for segment in segments])


@pytest.mark.parametrize(
    ("per_run", "mean_logit"),
    [
        (300, -1),
        *(pytest.param(*large, marks=pytest.mark.trial) for large in [(3000, -1), (4000, -5.5)]),
    ],
)
@pytest.mark.parametrize("kind", ["plain", "weighted", "repeated ids"])
@pytest.mark.slow
def test_true_probabilities_seldom_raise_an_alarm(kind, per_run, mean_logit):
    rows, options = true_rows(per_run, mean_logit), {"weight": "w"} if kind == "weighted" else {}
    if kind == "repeated ids":
        rows, options = rows.loc[rows.index.repeat(np.where(rows["z"] > 1, 8, 2))], {"id": "id"}
    assert verdicts(rows, **options).isin(["slightly off", "not calibrated"]).sum() <= 3


@pytest.mark.parametrize("slope", [0.5, 2, -1])
@pytest.mark.trial
def test_a_wrong_slope_is_caught_on_500_rare_events(slope):
    rows = with_slope(true_rows(75_000, -5.5, runs=20), slope)
    assert rows["y"].sum() / 20 == pytest.approx(500, rel=0.05)
    assert (verdicts(rows) == "not calibrated").all()


def test_the_verdict_does_not_depend_on_the_bins():
    rows = true_rows(2000, -1.5, runs=30)
    rows["probability"] = expit(rows["z"] * (1 + rows["run"] / 40) - 1.5)
    expected = verdicts(rows)
    assert expected.nunique() > 1
    for options in ({"bins": 1}, {"bins": 333}, {"binning": "quantile"}, {"binning": "logit"}):
        assert verdicts(rows, **options).equals(expected)


def test_the_page_says_what_is_wrong_with_a_reversed_model():
    rows = with_slope(true_rows(75_000, -5.5, runs=1), -1)
    assert "Its order is reversed" in repr(calibration.evaluate(rows, "y"))


@pytest.mark.parametrize("binning", ["uniform", "logit"])
def test_six_copies_of_each_id_tell_no_more_than_one(binning):
    rows = true_rows(3000, -1, runs=1)
    once, six = (
        calibration.evaluate(pd.concat([rows] * copies), "y", id="id", binning=binning)
        for copies in (1, 6)
    )
    assert_allclose(six.table[["abs_z", "ece_noise"]], once.table[["abs_z", "ece_noise"]])
    assert_allclose(
        six.bins[["rate_low", "rate_high"]], once.bins[["rate_low", "rate_high"]], atol=1e-9
    )


@pytest.mark.parametrize("per_run", [600, 5000])
@pytest.mark.parametrize("n_bins", [1, 5])
@pytest.mark.trial
def test_intervals_cover_a_rare_event_under_uneven_weights(per_run, n_bins):
    rows = true_rows(per_run, -4.55, runs=200)
    report = calibration.evaluate(rows, "y", weight="w", by="run", bins=n_bins, binning="quantile")
    bins = report.bins.dropna()
    assert (
        0.9 <= bins["mean_prediction"].between(bins["rate_low"], bins["rate_high"]).mean() < 0.995
    )


@pytest.mark.parametrize("grades", [None, "A=0.02,B=0.15,C=1"])
@pytest.mark.parametrize("end", ["safest", "riskiest"])
def test_a_band_with_three_times_its_risk_is_not_calibrated(end, grades):
    random = np.random.default_rng(0)
    p = expit(random.normal(-2, 1.4, 40_000))
    y = random.random(len(p)) < np.where(p < 0.02, 3 * p, p)
    rows = pd.DataFrame({"p": p, "y": y} if end == "safest" else {"p": 1 - p, "y": ~y})
    report = calibration.evaluate(rows, "y", probability="p", grades=grades)
    assert report.metrics["columns"]["p"]["verdict"] == "not calibrated"
    assert "It is furthest off on the" in repr(report)


@pytest.mark.parametrize("shift", [-1.2, 1.2])
def test_a_wrong_level_is_not_blamed_on_the_slope(shift):
    rows = true_rows(20_000, -1.5, runs=1)
    said = repr(calibration.evaluate(rows.assign(probability=expit(rows["z"] - 1.5 + shift)), "y"))
    assert "cannot be taken" in said
    assert "calibration slope is" not in said


@pytest.mark.trial
def test_a_few_large_ids_raise_no_alarm_in_their_grade():
    p_values = []
    for seed in range(30):
        rows = true_rows(2000, -1, seed, runs=1)
        rows = rows.loc[rows.index.repeat(np.where(rows["id"] < 10, 100, 1))]
        report = calibration.evaluate(rows, "y", id="id", grades="A=0.3,B=1")
        p_values += report.grades["jeffreys_p"].tolist()
    assert min(p_values) > 0.001


def test_large_ids_with_no_event_do_not_pass_for_many_rows():
    rows = pd.DataFrame({"id": np.arange(50).repeat(100), "probability": 0.02, "y": False})
    alone = pd.DataFrame({"id": np.arange(50, 2050), "probability": 0.02})
    alone["y"] = alone.index < 40
    found = calibration.evaluate(pd.concat([rows, alone]), "y", id="id").table["abs_z"]
    assert found.item() == pytest.approx(
        100 / (0.02 * 0.98 * (50 * 100**2 + 2000)) ** 0.5, rel=0.02
    )


def snapshots(n_accounts=600, n_months=4):
    """Each account stands in every month, with its one label."""
    accounts = true_rows(n_accounts, -1.5, runs=1)
    return accounts.merge(pd.DataFrame({"month": range(n_months)}), how="cross")


@pytest.mark.parametrize(
    "section", [{"over": "month"}, {"by": "month"}, {"by": ["few", "month,few"], "over": "month"}]
)
def test_a_section_changes_no_figure_of_the_whole(section):
    rows = snapshots().assign(few=lambda rows: rows["id"] % 2)
    options = {"id": "id", "grades": "A=0.2,B=1", "binning": "quantile"}
    plain = calibration.evaluate(rows, "y", **options)
    parted = calibration.evaluate(rows, "y", **options, **section)
    whole = parted.metrics["columns"]["probability"]
    pd.testing.assert_frame_equal(parted.table.iloc[:1, 3:], plain.table.iloc[:, 3:], rtol=1e-9)
    pd.testing.assert_frame_equal(parted.grades, plain.grades)
    once = rows[rows["month"] == 0]
    p, surplus = once["probability"], (once["y"] - once["probability"]).sum()
    assert whole["abs_z"] == pytest.approx(abs(surplus) / np.sqrt(p @ (1 - p)))


def test_periods_that_fail_in_opposite_directions_are_named_and_gated():
    rows = true_rows(6000, -2.5, runs=3)
    rows["probability"] = rows["probability"].clip(upper=0.5)
    chance = rows["probability"] * np.array([0.5, 1, 1.5])[rows["run"]]
    rows["y"] = np.random.default_rng(1).random(len(rows)) < chance
    report = calibration.evaluate(rows, "y", over="run", gate="periods.abs_z<3.3")
    assert report.metrics["columns"]["probability"]["verdict"] == "calibrated"
    assert "Not in every period: “probability” fails in periods 0, 2." in repr(report)
    assert sorted(report.metrics["gates"][0]["periods"]) == ["run = 0", "run = 2"]
    assert not report.passed


def thinned(rows, kept, seed=1):
    """Keep a share of each class, and weight the rows that are left to stand for all."""
    chance = np.where(rows["y"], *kept)
    is_kept = np.random.default_rng(seed).random(len(rows)) < chance
    return rows.assign(w=1 / chance)[is_kept]


@pytest.mark.parametrize(("mean_logit", "kept"), [(-4, (1, 0.02)), (4, (0.02, 1))])
def test_weights_that_undo_thinning_raise_no_alarm_and_hide_no_fault(mean_logit, kept):
    rows = thinned(true_rows(20_000, mean_logit, runs=12), kept)
    assert not verdicts(rows, weight="w").isin(["slightly off", "not calibrated"]).any()
    odds = 0.6 * rows["probability"] / (1 - rows["probability"])
    wrong = rows.assign(probability=odds / (1 + odds))[rows["run"] < 4]
    assert (verdicts(wrong, weight="w") == "not calibrated").all()


def test_the_gap_of_a_thinned_table_is_measured_against_both_classes_weights():
    rows = thinned(true_rows(20_000, -3, runs=1), (1, 0.1))
    p, surplus = rows["probability"], rows["w"] @ (rows["y"] - rows["probability"])
    found = calibration.evaluate(rows, "y", weight="w").table["abs_z"].item()
    assert found == pytest.approx(abs(surplus) / np.sqrt(1 * 10 * p @ (1 - p)))


def test_an_exposure_that_follows_the_prediction_is_not_taken_for_thinning():
    rows = true_rows(20_000, -2, runs=1).assign(w=lambda rows: np.exp(-rows["z"]))
    p, surplus = rows["probability"], rows["w"] @ (rows["y"] - rows["probability"])
    found = calibration.evaluate(rows, "y", weight="w").table["abs_z"].item()
    assert found == pytest.approx(abs(surplus) / np.sqrt(rows["w"] ** 2 @ (p * (1 - p))))
