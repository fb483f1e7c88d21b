"""Effects are Shapley values, and add up to the probability's logit."""

from itertools import combinations
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit

import calibration
from calibration import InputError
from calibration.forest.arrays import Forest
from calibration.forest.borders import tree_of_nodes
from calibration.forest.shapley import Shapley

SAVED = Path(__file__).parents[1] / "saved"
N_FEATURES = 4


def random_tree(random, n_splits):
    """Features repeat on a path, and a split has up to three borders."""
    left, right = np.full((2, 2 * n_splits + 1), -1)
    for split in range(n_splits):
        node = random.choice(np.flatnonzero(left[: 2 * split + 1] < 0))
        left[node], right[node] = 2 * split + 1, 2 * split + 2
    sets = {
        node: np.sort(random.choice(5, random.integers(1, 4), replace=False)).astype(float)
        for node in np.flatnonzero(left >= 0)
    }
    return tree_of_nodes(
        left=left,
        right=right,
        feature=random.integers(N_FEATURES, size=len(left)),
        threshold=np.zeros(len(left)),
        missing_right=random.random(len(left)) < 0.5,
        value=random.normal(size=len(left)),
        sets=sets,
    )


def brute_force(forest, cover, row):
    """Shapley's own formula. An unknown feature sends the row both ways, as the covers do."""
    starts = forest.border_start()

    def cover_of(node):
        return (
            cover[~node] if node < 0 else cover_of(forest.left[node]) + cover_of(forest.right[node])
        )

    def mean(node, known):
        if node < 0:
            return forest.leaf_value[~node]
        children, value = (forest.left[node], forest.right[node]), row[forest.feature[node]]
        if forest.feature[node] not in known:
            return sum(mean(child, known) * cover_of(child) for child in children) / cover_of(node)
        below = (forest.borders[starts[node] : starts[node + 1]] < value).sum()
        return mean(children[forest.missing_right[node] if np.isnan(value) else below % 2], known)

    subsets = [frozenset(s) for n in range(5) for s in combinations(range(N_FEATURES), n)]
    worth = {known: sum(mean(root, known) for root in forest.roots) for known in subsets}
    return [
        sum(
            (worth[known | {feature}] - worth[known])
            / comb(N_FEATURES - 1, len(known))
            / N_FEATURES
            for known in subsets
            if feature not in known
        )
        for feature in forest.used_features()
    ]


@given(st.integers(0, 10**6), st.lists(st.integers(0, 14), min_size=1, max_size=3))
def test_the_kernel_equals_brute_force(seed, sizes):
    random = np.random.default_rng(seed)
    forest = Forest.of([random_tree(random, size) for size in sizes], "sigmoid")
    cover = random.choice([1e-13, 0.01, 0.3, 1.0], forest.n_leaves)
    rows = random.choice([-1, 0, 0.5, 1, 2, 3, 4, np.inf, np.nan], (3, N_FEATURES))
    columns = list(rows.T[forest.used_features()])
    actual = Shapley(forest, cover).effects(forest.leaf_value, columns, len(rows))
    assert_allclose(actual.T, [brute_force(forest, cover, row) for row in rows], rtol=0, atol=1e-9)


@pytest.mark.parametrize("num_leaves", [8, 400])
def test_platt_gives_lightgbms_values_times_its_slope(last_year, this_year, num_leaves):
    kinds = dict.fromkeys(["plan", "region", "channel"], "category")
    seen, new = (rows.drop(columns="customer_id").astype(kinds) for rows in (last_year, this_year))
    new = new[:300]  # LightGBM takes milliseconds for each row of a deep forest
    forest = LGBMClassifier(n_estimators=6, num_leaves=num_leaves, min_child_samples=2, verbose=-1)
    forest.fit(seen.drop(columns="churned"), seen["churned"])
    model = calibration.calibrate(seen, "churned", forest=forest, calibrator="platt", accept="seen")
    predicted = logit(model.predict(new))
    slope, _ = np.polyfit(predicted["score"], predicted["probability"], 1)
    expected = slope * forest.predict(new[model.features], pred_contrib=True)[:, :-1]
    assert_allclose(model.explain(new)[model.features], expected, rtol=0, atol=1e-6)

    on_sample = slope * forest.predict(seen[model.features], pred_contrib=True)[:, :-1]
    importances = [feature["importance"] for feature in model.describe()["features"]]
    assert_allclose(importances, np.abs(on_sample).mean(axis=0), rtol=0, atol=1e-6)


def assert_adds_up(model, rows):
    expected = logit(model.predict(rows)["probability"].clip(1e-9, 1 - 1e-9))
    assert_allclose(model.explain(rows).sum(axis=1, skipna=False), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("forest", ["lightgbm", "random_forest", "adaboost"])
def test_effects_add_up_under_every_calibrator(forest, last_year, this_year):
    params = {"n_estimators": 5}
    grown = calibration.train(
        last_year, "churned", forest=forest, forest_params=params, calibrator="none"
    )
    for kind in ("none", "shift", "platt", "beta", "isotonic", "leaf_lr", "blend"):
        model = calibration.calibrate(this_year, forest=grown, calibrator=kind)
        assert_adds_up(model, this_year)
    assert_adds_up(calibration.calibrate(this_year, forest=model, calibrator="beta"), this_year)


def test_a_bent_calibrator_keeps_signs_and_order(model, this_year):
    straight, bent = (
        calibration.calibrate(this_year, forest=model, calibrator=kind).explain(this_year)[
            model.features
        ]
        for kind in ("shift", "beta")
    )
    assert_array_equal(np.sign(straight), np.sign(bent))
    assert_array_equal(straight.idxmax(axis=1), bent.idxmax(axis=1))


def test_the_bits_do_not_depend_on_the_batch(model, this_year):
    whole = model.explain(this_year)
    for rows in (slice(0, 0), slice(5, 6), slice(3, 40), slice(1, 1500)):
        pd.testing.assert_frame_equal(model.explain(this_year[rows]), whole[rows], check_exact=True)


def test_thinning_does_not_move_the_reference():
    random = np.random.default_rng(0)
    x = random.normal(size=60_000)
    rows = pd.DataFrame({"x": x, "y": random.logistic(size=len(x)) < 1.5 * x - 4.5})
    model = calibration.train(
        rows, "y", max_rows=4000, calibrator="platt", forest_params={"n_estimators": 40}
    )
    assert model.explain(rows)["x"].mean() == pytest.approx(0, abs=0.06)


def test_groups_add_their_features(model, this_year):
    plain = model.explain(this_year)
    grouped = model.explain(this_year, reason_groups={"calls": ["Dropped_Calls", "support_calls"]})
    assert_allclose(grouped["calls"], plain["support_calls"] + plain["dropped_calls"], atol=1e-12)
    assert "support_calls" not in grouped


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"a": ["agee"]}, "Did you mean 'age'"),
        ({"a": ["age"], "b": "age"}, "count twice"),
        ({"plan": ["age"]}, "name of a feature outside it"),
        ({"a": []}, "at least one column"),
        ({"base_logit": "age"}, "another name"),
    ],
)
def test_bad_groups_are_refused(model, this_year, groups, message):
    with pytest.raises(InputError, match=message):
        model.explain(this_year, reason_groups=groups)


def test_a_format_1_model_needs_calibrating_and_a_score_column_has_no_reasons():
    rows = pd.read_csv(SAVED / "rows.csv")
    old = calibration.load(SAVED / "format-1/xgboost-blend.model")
    with pytest.raises(InputError, match=r"format 1.*\n.*calibrate"):
        calibration.score(rows, old, reasons=2)
    assert {feature["importance"] for feature in old.describe()["features"]} == {None}
    assert_adds_up(calibration.calibrate(rows, forest=old), rows)
    with pytest.raises(InputError, match="no forest"):
        calibration.load(SAVED / "format-1/score_column-platt.model").explain(rows)
