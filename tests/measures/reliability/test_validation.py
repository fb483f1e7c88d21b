"""Discrimination, gains, grades and comparisons, against scikit-learn, SciPy and a bootstrap."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score, roc_curve

import calibration
from calibration import InputError

GRADES = {"A": 0.05, "B": 0.1234, "empty": 0.12340001, "C": 1}


def table(rows, seed=0, level=-1.5):
    random = np.random.default_rng(seed)
    x, noise = random.normal(size=(2, rows))
    columns = {"good": expit(level + x), "rough": expit(level + x + 0.5 * noise)}
    return pd.DataFrame(
        columns | {"y": random.random(rows) < columns["good"], "w": random.gamma(2, size=rows)}
    )


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    "shape",
    [
        lambda p: p,
        lambda p: p.round(1),
        lambda p: 0.3 + p * 1e-7,
        lambda p: 1 - p,
        lambda p: p.clip(0, 0.4) + p * 1e-9,
    ],
)
def test_discrimination_equals_scikit_learns(shape, weight):
    rows = table(20_000).assign(probability=lambda frame: shape(frame["good"]))
    found = calibration.evaluate(rows, "y", weight=weight).metrics["columns"]["probability"]
    given = {
        "y_true": rows["y"],
        "y_score": rows["probability"],
        "sample_weight": weight and rows["w"],
    }
    false_rate, true_rate, _ = roc_curve(**given)
    assert found["gini"] == pytest.approx(2 * roc_auc_score(**given) - 1, abs=2e-4)
    assert found["average_precision"] == pytest.approx(average_precision_score(**given), abs=1e-3)
    assert found["ks"] == pytest.approx(np.abs(true_rate - false_rate).max(), abs=1e-3)


def test_each_row_of_the_gains_counts_the_rows_at_or_above_its_cutoff():
    rows = table(5000)
    gains = calibration.evaluate(rows, "y", probability="good", weight="w").gains
    assert_allclose(gains["share_of_rows"], np.arange(1, 101) / 100, atol=0.003)
    for step in gains.itertuples():
        above = rows[rows["good"] >= step.cutoff]
        assert (step.rows, step.positives) == (len(above), above["y"].sum())
        assert step.precision == pytest.approx(np.average(above["y"], weights=above["w"]))
        assert step.lift == pytest.approx(step.precision / np.average(rows["y"], weights=rows["w"]))


def test_grades_have_exact_counts_and_scipys_p():
    rows = table(50_000)
    rows.loc[:99, "good"] = [0.1234, np.nextafter(0.05, 1)] * 50
    found = calibration.evaluate(rows, "y", probability="good", grades=GRADES).grades
    groups = rows.groupby(pd.cut(rows["good"], [0, *GRADES.values()]), observed=False)
    n, events = groups.size().to_numpy(), groups["y"].sum().to_numpy()
    assert found[["grade", "rows", "positives"]].to_numpy().T.tolist() == [
        list(GRADES),
        list(n),
        list(events),
    ]
    expected = stats.beta.cdf(groups["good"].mean(), events + 0.5, n - events + 0.5)
    assert_allclose(found["jeffreys_p"], expected, rtol=1e-8)


def test_scores_and_the_report_agree_on_deciles(model, last_year, this_year):
    grades = calibration.score(last_year, model, grades="deciles").groupby("grade")["probability"]
    assert grades.size().between(290, 310).all()
    assert grades.mean().idxmax() == "1"
    counts = calibration.score(this_year, model, grades="deciles")["grade"].value_counts()
    report = calibration.evaluate(this_year, model=model, grades="deciles")
    assert report.grades.set_index("grade")["rows"].to_dict() == counts.to_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grades": "A=0.5,B=0.1,C=1"}, "must rise"),
        ({"grades": "A=0.1,B=0.5"}, "would have none"),
        ({"grades": "A=1,B=5,C=100"}, "at most 1"),
        ({"grades": "A=0,1,B=1"}, "Cannot read"),
        ({"grades": "A=0.1;B=1"}, "Cannot read"),
        ({"grades": "A=0.1,A=1"}, "stands twice"),
        ({"grades": {}}, "lack a name"),
        ({"grades": "deciles"}, "come from a model"),
        ({"tolerance": 20}, "at most 1"),
        ({"over": "w"}, "Too many periods of 'w'"),
        ({"gate": "segments.ece<0.1"}, "there are none"),
        ({"gate": "periods.ece<0.1"}, "there are none.\nAdd `over="),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        calibration.evaluate(table(3000), "y", probability="good", **options)


def intervals(rows, **options):
    metrics = calibration.evaluate(rows, "y", probability=["rough", "good"], **options).metrics
    good, (pair,) = metrics["columns"]["good"], metrics["comparisons"]
    keys = ((good, "auc"), (pair, "log_loss"), (pair, "auc"))
    return np.array([[found[f"{key}_low"], found[f"{key}_high"]] for found, key in keys])


def exact(rows, weight=None):
    rough, good = (
        [score(rows["y"], rows[name], sample_weight=weight) for score in (log_loss, roc_auc_score)]
        for name in ("rough", "good")
    )
    return np.array([good[1], good[0] - rough[0], good[1] - rough[1]])


@pytest.mark.parametrize("weight", [pytest.param(None, marks=pytest.mark.trial), "w"])
@pytest.mark.trial
def test_intervals_are_as_wide_as_a_bootstraps(weight):
    rows, random = table(1500), np.random.default_rng(1)
    weights = rows["w"] if weight else 1
    draws = [exact(rows, weights * random.poisson(1, len(rows))) for _ in range(300)]
    found = intervals(rows, weight=weight)
    assert_allclose(np.ptp(found, axis=1), 2 * 1.96 * np.std(draws, axis=0), rtol=0.15)
    assert_allclose(found.mean(axis=1), exact(rows, weight and rows["w"]), atol=2e-3)


@pytest.mark.trial
def test_intervals_cover_the_truth():
    truth = exact(table(2_000_000))
    found = np.array([intervals(table(1000, seed)) for seed in range(1, 501)])
    covered = ((found[..., 0] <= truth) & (truth <= found[..., 1])).mean(axis=0)
    assert ((covered >= 0.92) & (covered <= 0.98)).all(), covered


def test_copies_of_an_id_narrow_no_interval():
    rows = table(1500).reset_index()
    assert_allclose(intervals(pd.concat([rows] * 4), id="index"), intervals(rows), atol=1e-4)
    once, copied = (
        calibration.evaluate(frame, "y", probability="good", id="index", grades=GRADES).grades
        for frame in (rows, pd.concat([rows] * 4))
    )
    assert_allclose(copied["jeffreys_p"], once["jeffreys_p"])


@pytest.mark.parametrize(
    ("columns", "better", "words"),
    [
        (["rough", "good"], "good", "“good” is better than “rough”."),
        (["good", "rough"], "good", "“good” is better than “rough”."),
        (["good", "same"], None, "chance explains the difference"),
    ],
)
def test_the_headline_names_the_winner(columns, better, words):
    rows = table(8000).assign(same=lambda frame: frame["good"] + 1e-13)
    report = calibration.evaluate(rows, "y", probability=columns)
    assert report.metrics["comparisons"][0]["better"] == better
    assert words in repr(report).splitlines()[2]


def test_periods_come_in_order_and_are_no_segments():
    rows = table(6000).assign(month=np.resize(["2024-10", "2024-9", None, "2025-1"], 6000))
    metrics = calibration.evaluate(rows, "y", probability="good", over="Month").metrics
    assert [period["value"] for period in metrics["periods"]] == [
        "2024-9",
        "2024-10",
        "2025-1",
        None,
    ]
    assert metrics["segments"] == []
    first = rows[1::4]
    assert metrics["periods"][0]["columns"]["good"]["auc"] == pytest.approx(
        roc_auc_score(first["y"], first["good"]), abs=1e-4
    )
    with pytest.warns(UserWarning, match="may not be their order"):
        calibration.evaluate(
            rows.assign(month=["01/02/25", "12/01/24"] * 3000),
            "y",
            probability="good",
            over="month",
        )


@pytest.mark.parametrize(
    "ordered", [["12/2024", "01/2025"], ["Q4 2024", "Q1 2025"], ["Oct 2024", "Dec 2024"]]
)
def test_periods_that_end_in_their_year_come_in_order(ordered):
    rows = table(200).assign(month=ordered[::-1] * 100)
    metrics = calibration.evaluate(rows, "y", probability="good", over="month").metrics
    assert [period["value"] for period in metrics["periods"]] == ordered


def test_a_perfect_ranking_with_weights_scores_no_more_than_1():
    for seed in range(6):
        rows = table(500, seed).assign(y=lambda rows: rows["good"] > 0.3)
        report = calibration.evaluate(rows, "y", probability="good", weight="w")
        figures = report.table[["ks", "auc", "average_precision"]].to_numpy()
        assert ((figures > 1 - 1e-12) & (figures <= 1)).all()


@pytest.mark.parametrize(
    ("defaults", "verdict"),
    [(11, "calibrated"), (17, "too few rows"), (20, "not calibrated"), (0, "not calibrated")],
)
def test_a_grade_that_expected_10_defaults(defaults, verdict):
    rows = pd.DataFrame({"probability": 0.01, "y": np.arange(1000) < defaults})
    report = calibration.evaluate(rows, "y", grades="A=0.05,B=1")
    assert report.grades["verdict"][0] == verdict
    assert ("fails in grade A" in repr(report)) == (verdict == "not calibrated")


def test_a_gate_on_segments_names_those_that_fail():
    rows = table(9000).assign(shop=["a", "b", "c"] * 3000)
    rows.loc[rows["shop"] == "b", "good"] *= 0.6
    report = calibration.evaluate(
        rows, "y", probability="good", by="shop", gate=["segments.abs_z<3.3", "segments.rows>10"]
    )
    assert [gate["segments"] for gate in report.metrics["gates"]] == [["shop = b"], []]
    assert not report.passed
    assert "in 1 segment, 'shop = b'" in repr(report)


def test_tolerance_sets_the_gap_that_matters():
    rows = table(300_000, level=-3).assign(probability=lambda frame: frame["good"] * 0.9)
    verdicts = [
        calibration.evaluate(rows, "y", tolerance=share).metrics["columns"]["probability"][
            "verdict"
        ]
        for share in (0.2, 0.05)
    ]
    assert verdicts == ["slightly off", "not calibrated"]


@pytest.mark.parametrize("ids", [None, "customer"])
@pytest.mark.slow
def test_spark_agrees_with_pandas(spark, ids):
    rows = table(3000).assign(customer=np.arange(3000) // 3, month=np.arange(3000) % 2)
    rows = rows.assign(narrow=0.2 + rows["rough"] * 1e-6, rough=rows["rough"].where(rows.index > 9))
    options = {
        "probability": ["rough", "good", "narrow"],
        "id": ids,
        "weight": "w",
        "over": "month",
        "grades": GRADES,
    }
    local, remote = (
        calibration.evaluate(frame, "y", **options) for frame in (rows, spark.createDataFrame(rows))
    )
    for name in ("table", "gains", "grades"):
        pd.testing.assert_frame_equal(getattr(local, name), getattr(remote, name), rtol=1e-6)
    for key in ("comparisons", "periods"):
        pd.testing.assert_frame_equal(
            *(pd.json_normalize(one.metrics[key]) for one in (local, remote)), rtol=1e-6
        )


def test_a_gate_judges_segments_whose_names_would_be_alike():
    rows = pd.DataFrame({"a": "x", "b": [None, ""] * 500, "probability": 0.5})
    rows["label"] = rows["b"].isna() | (rows.index % 4 == 1)
    report = calibration.evaluate(rows, "label", by="a,b", gate="segments.abs_z<3.3")
    assert report.metrics["gates"][0]["segments"] == ['a,b = ["x", null]']


@pytest.mark.parametrize(("events", "sigma"), [(10, 0), (30, 1.5)])
@pytest.mark.trial
def test_aucs_interval_holds_the_truth_with_few_events(events, sigma):
    random, runs = np.random.default_rng(0), 300
    label = np.tile(np.arange(200) < events, runs)
    rows = pd.DataFrame({"y": label, "run": np.arange(runs).repeat(200)})
    rows["p"] = expit(-4 + 1.4 * label + random.normal(size=len(label)))
    rows["w"] = random.lognormal(0, sigma, len(label))
    found = calibration.evaluate(rows, "y", probability="p", weight="w", by="run").table[1:]
    truth = stats.norm.cdf(1.4 / 2**0.5)
    assert 0.93 <= ((found["auc_low"] <= truth) & (truth <= found["auc_high"])).mean() < 0.995


@pytest.mark.parametrize("way", [1, -1])
def test_a_perfect_ranking_has_an_interval_within_0_and_1(way):
    for seed in range(8):
        rows = table(4000, seed).assign(y=lambda rows: way * (rows["good"] - 0.3) > 0)
        found = calibration.evaluate(rows, "y", probability="good").metrics["columns"]["good"]
        assert 0 <= found["auc_low"] <= found["auc"] <= found["auc_high"] <= 1
        assert 0 < found["auc_high"] - found["auc_low"] < 0.01


@pytest.mark.trial
@pytest.mark.parametrize(("size", "sigma"), [(300, 0), (900, 0), (900, 1.5), (5000, 1.5)])
def test_a_winner_is_seldom_named_between_equals(size, sigma):
    named = []
    for seed in range(1000):
        random = np.random.default_rng(seed)
        x, one, other = random.normal(size=(3, size))
        rows = pd.DataFrame({"one": expit(x + one / 2 - 3.8), "other": expit(x + other / 2 - 3.8)})
        rows = rows.assign(
            y=random.random(size) < expit(x - 3.8), w=random.lognormal(0, sigma, size)
        )
        report = calibration.evaluate(rows, "y", probability=["one", "other"], weight="w")
        named.append(report.metrics["comparisons"][0]["better"] is not None)
    print(size, sigma, np.mean(named))
    assert np.mean(named) <= 0.06
