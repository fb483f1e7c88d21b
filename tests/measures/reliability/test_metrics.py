"""Figures from totals, against scikit-learn and a published table."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

import calibration
from calibration import InputError
from calibration.engines.pandas import PandasFrame
from calibration.measures.reliability import cells
from calibration.measures.states import Totals, sum_of

random = np.random.default_rng(0)
Z, U = random.normal(size=60_000), random.random(60_000)
WEIGHT = random.lognormal(size=len(Z))
TRUTH = expit(1.2 * Z - 1)
CASES = {
    "usual": (TRUTH, U < TRUTH),
    "narrow at a half": (0.5 + 0.001 * Z, U < TRUTH),
    "narrow elsewhere": (0.3137 + 1e-9 * Z, U < TRUTH),
    "narrow near one": (1 - 1e-6 + 1e-10 * Z, U < TRUTH),
    "narrow within wide": (np.where(np.arange(len(Z)) % 3, 0.2 + 1e-11 * Z, TRUTH), U < TRUTH),
    "rare": (expit(Z - 8), expit(Z - 7) > U),
    "vanishing": (expit(30 * Z), U < TRUTH),
    "tied": (TRUTH.round(1), U < TRUTH),
}


def report(probability, label, weight=None, **options):
    rows = pd.DataFrame({"probability": probability, "y": label, "w": weight})
    return calibration.evaluate(rows, "y", weight=None if weight is None else "w", **options)


def figures(*arguments, **options):
    return report(*arguments, **options).metrics["columns"]["probability"]


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize("case", CASES)
def test_figures_equal_scikit_learn(case, weight):
    p, y = CASES[case]
    actual = figures(p, y, weight)
    assert actual["log_loss"] == pytest.approx(
        metrics.log_loss(y, p, sample_weight=weight), abs=1e-9
    )
    assert actual["brier"] == pytest.approx(
        metrics.brier_score_loss(y, p, sample_weight=weight), abs=1e-9
    )
    assert actual["auc"] == pytest.approx(
        metrics.roc_auc_score(y, p, sample_weight=weight), abs=1e-4
    )
    assert actual["mean_prediction"] == pytest.approx(np.average(p, weights=weight), rel=1e-12)


def test_the_other_figures_follow_their_definitions():
    p, y = expit(0.8 * Z - 1.2), U < TRUTH
    actual = figures(p, y)
    observed, predicted = calibration_curve(y, p, n_bins=20)
    counts = np.histogram(p, np.linspace(0, 1, 21))[0]
    expected = {
        "ece": np.average(abs(observed - predicted), weights=counts[counts > 0]),
        "mce": abs(observed - predicted).max(),
        "normalized_entropy": metrics.log_loss(y, p) / metrics.log_loss(y, [y.mean()] * len(y)),
        "observed_over_expected": y.sum() / p.sum(),
        "abs_z": abs(y.sum() - p.sum()) / np.sqrt(p @ (1 - p)),
        "calibration_slope": LogisticRegression(C=1e12, tol=1e-10)
        .fit(logit(p)[:, None], y)
        .coef_[0, 0],
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-6)


def test_the_published_brier_decomposition(data):
    published = pd.read_csv(data / "niamey_published.csv", index_col=0, dtype=str)
    actual = calibration.evaluate(
        pd.read_csv(data / "niamey.csv"), "obs", probability=list(published.index)
    )
    for forecast, printed in published.rename(columns={"mean_score": "brier"}).iterrows():
        for name, text in printed.items():
            assert f"{actual.metrics['columns'][forecast][name]:.{len(text) - 2}f}" == text


@pytest.mark.parametrize("n_bins", [1, 3, 10, 20, 49, 1000])
def test_uniform_bins_equal_calibration_curve_on_and_beside_edges(n_bins):
    edges = np.linspace(0, 1, n_bins + 1)
    p = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, 1), U[:500].round(2)])
    y = Z[: len(p)] > 0
    filled = report(p, y, bins=n_bins).bins.query("rows > 0")
    assert_allclose(
        filled[["observed_rate", "mean_prediction"]].T,
        calibration_curve(y, p, n_bins=n_bins),
        atol=1e-12,
    )


@pytest.mark.parametrize("binning", ["quantile", "logit"])
@pytest.mark.parametrize("case", CASES)
def test_counts_are_exact_for_the_edges_that_are_reported(case, binning):
    p, y = CASES[case]
    table = report(p, y, binning=binning).bins
    place = np.searchsorted(table["upper"], p)
    assert_array_equal(table["rows"], np.bincount(place))
    assert_array_equal(table["positives"], np.bincount(place, y))
    if binning == "quantile" and case in ("usual", "rare", "narrow elsewhere"):
        assert_allclose(table["rows"], [3000] * 20, rtol=0.02)


def test_ties_never_straddle_bins():
    actual = report([0.7] * 10, [1, 1] + [0] * 8, binning="quantile")
    assert actual.bins["rows"].tolist() == [10]
    assert actual.metrics["columns"]["probability"]["ece"] == pytest.approx(0.5)


def test_certain_and_wrong_is_finite_and_counted():
    actual = report([0.0, 1.0], [1, 0]).metrics
    assert actual["rows"] == 2
    assert actual["columns"]["probability"]["log_loss"] == pytest.approx(-np.log(2.0**-52))
    assert actual["columns"]["probability"]["abs_z"] is None


@pytest.mark.parametrize("binning", ["uniform", "quantile", "logit"])
def test_one_class_leaves_ranking_undefined(binning):
    actual = figures([0.0, 0.1, 0.2], [0, 0, 0], binning=binning)
    assert (actual["auc"], actual["calibration_slope"], actual["brier"]) == (
        None,
        None,
        pytest.approx(0.05 / 3),
    )


def test_an_empty_bin_has_no_rate():
    table = report([0.1, 0.9], [0, 1], bins=3).bins
    assert table["rows"].tolist() == [1, 0, 1]
    assert table["observed_rate"].isna().tolist() == [False, True, False]


def test_every_row_left_out_is_counted_by_reason():
    actual = report(
        [0.5, np.nan, 0.5, 0.5, 0.5, np.nan], [1, 1, None, 0, 0, None], [1, 1, 1, None, 0, 1]
    ).metrics
    assert actual["rows"] == 1
    assert actual["excluded"] == {
        "null_label": 2,
        "null_prediction": 1,
        "null_weight": 1,
        "zero_weight": 1,
    }


def test_bad_predictions_and_weights_are_refused():
    with pytest.raises(InputError, match=r"outside \[0, 1\] in 2 rows, such as 1.5"):
        report([0.5, 1.5, -0.1], [0, 1, 1])
    with pytest.raises(InputError, match="negative or infinite in 1 row, such as -2"):
        report([0.5, 0.5], [0, 1], [1, -2])
    with pytest.raises(InputError, match="no row to evaluate"):
        report([np.nan], [1])


def test_a_weight_is_a_repeated_row():
    p, y, weight = TRUTH[:900].round(3), U[:900] < 0.3, np.arange(900) % 3
    weighted, repeated = figures(p, y, weight), figures(p.repeat(weight), y.repeat(weight))
    # These measure chance, and a heavy row is not several independent ones.
    same = repeated.keys() - {"abs_z", "ece_noise", "verdict", "auc_low", "auc_high"}
    assert {k: weighted[k] for k in same} == pytest.approx({k: repeated[k] for k in same}, abs=1e-9)


@given(
    st.lists(
        st.tuples(st.floats(0, 1), st.booleans(), st.floats(0.1, 9), st.integers(0, 3)), min_size=1
    )
)
def test_totals_merged_from_any_split_equal_the_whole(rows):
    p, y, weight, part = map(np.array, zip(*rows, strict=True))
    cell = cells.Grid(20).cell(p)
    assert (np.diff(cell[np.argsort(p)]) >= 0).all()

    def of(chosen):
        keys = {"cell": cell[chosen], "positive": y[chosen]}
        return Totals.of(keys, cells.terms(p[chosen], weight[chosen]), p[chosen])

    def lines(totals):
        return totals.merged().to_pandas().set_index(["cell", "positive"]).sort_index()

    summed = sum_of(of(part == n) for n in set(part))
    pd.testing.assert_frame_equal(lines(summed), lines(of(part >= 0)))


def test_without_weights_the_interval_is_wilsons():
    (row,) = report([0.3] * 40, [1] * 7 + [0] * 33, bins=1).bins.itertuples()
    assert_allclose([row.rate_low, row.rate_high], binomtest(7, 40).proportion_ci(method="wilson"))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.trial
def test_intervals_cover_the_truth(weighted):
    generator = np.random.default_rng(1)
    p = np.tile(np.linspace(0.05, 0.95, 10), 100_000)
    rows = pd.DataFrame(
        {"probability": p, "y": generator.random(len(p)) < p, "run": np.arange(len(p)) // 4000}
    )
    rows["w"] = generator.lognormal(size=len(p)) if weighted else 1.0
    result = calibration.evaluate(rows, "y", weight="w", by="run", bins=10)
    table = result.bins.dropna()
    assert (
        0.93 < table["mean_prediction"].between(table["rate_low"], table["rate_high"]).mean() < 0.97
    )
    runs = result.table.dropna()
    assert runs["ece"].mean() == pytest.approx(runs["ece_noise"].mean(), rel=0.07)


@pytest.mark.parametrize(("case", "scans"), [("usual", 1), ("tied", 1), ("narrow elsewhere", 2)])
def test_a_second_scan_runs_only_where_auc_needs_it(case, scans, monkeypatch):
    calls, fold = [], PandasFrame.fold
    monkeypatch.setattr(PandasFrame, "fold", lambda *given: calls.append(1) or fold(*given))
    report(*CASES[case])
    assert len(calls) == scans
