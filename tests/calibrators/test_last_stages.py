"""The calibrators, on columns of scores whose right answer is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import calibration
from calibration.calibrators.base import HeldOutRows
from calibration.calibrators.leaves import Blend

RISING = ["shift", "platt", "beta", "isotonic"]
random = np.random.default_rng(0)
Z = random.normal(size=20_000) * 1.5
Y = (random.random(len(Z)) < expit(Z)).astype(int)


def fitted(score, label, kind, **options):
    rows = pd.DataFrame({"s": score, "y": label, "w": options.pop("weight", 1.0)})
    return calibration.calibrate(
        rows, "y", score_column="s", weight="w", calibrator=kind, **options
    )


def at(model, score):
    return model.predict(pd.DataFrame({"s": score}))["probability"].to_numpy()


def test_platt_is_an_unpenalised_regression_on_the_logit():
    score = expit(0.4 * Z - 1)
    reference = LogisticRegression(C=1e12, tol=1e-12).fit(logit(score)[:, None], Y)
    expected = reference.predict_proba(logit(score)[:, None])[:, 1]
    assert_allclose(at(fitted(score, Y, "platt"), score), expected, atol=1e-6)


def test_beta_is_a_regression_on_both_tails():
    score = expit(Z) ** 2
    tails = np.column_stack([np.log(score), -np.log1p(-score)])
    expected = LogisticRegression(C=1e12, tol=1e-12).fit(tails, Y).predict_proba(tails)[:, 1]
    assert_allclose(at(fitted(score, Y, "beta"), score), expected, atol=1e-5)


def test_blend_is_a_regression_on_both_logits():
    score, leaf_logit = expit(0.3 * Z + np.sin(9 * Z)), Z + np.cos(7 * Z)
    evidence = HeldOutRows(score[None], leaf_logit[None], Y[None] == 1, np.ones(len(Y)))
    logits = np.column_stack([logit(score), leaf_logit])
    expected = LogisticRegression(C=1e12, tol=1e-12).fit(logits, Y).predict_proba(logits)[:, 1]
    assert_allclose(Blend.fit(evidence).apply(evidence)[0], expected, atol=1e-6)


def test_isotonic_equals_scikit_learn_but_is_never_certain():
    score = expit(Z).round(3)
    expected = IsotonicRegression().fit(score, Y).predict(score)
    actual = at(fitted(score, Y, "isotonic"), score)
    inner = (expected > 0) & (expected < 1)
    assert_allclose(actual[inner], expected[inner], atol=1e-12)
    assert 1e-4 < actual.min() < actual.max() < 1 - 1e-4


def test_shift_moves_every_logit_alike_and_meets_the_rate():
    score = expit(Z - 2)
    actual = at(fitted(score, Y, "shift"), score)
    assert np.ptp(logit(actual) - logit(score)) < 1e-9
    assert actual.mean() == pytest.approx(Y.mean(), abs=1e-9)


def test_platt_leaves_calibrated_scores_alone():
    assert np.abs(at(fitted(expit(Z), Y, "platt"), expit(Z)) - expit(Z)).max() < 0.01


@pytest.mark.parametrize("score", [Z, 1e8 * Z, 0.5 + 0.001 * Z, 600 + 50 * Z])
def test_the_scale_of_scores_does_not_matter(score):
    best = LogisticRegression(C=1e12).fit(Z[:, None], Y).predict_proba(Z[:, None])
    loss = log_loss(Y, at(fitted(score, Y, "platt"), score))
    assert loss == pytest.approx(log_loss(Y, best), abs=1e-6)


def test_isotonic_pools_ties_and_stays_inside_beyond_its_range():
    model = fitted([0.2, 0.2, 0.2, 0.6, 0.6, 0.6], [1, 0, 0, 1, 1, 0], "isotonic")
    assert_allclose(at(model, [0.2, 0.6]), [1 / 3, 2 / 3])
    beyond = at(fitted(0.4 * expit(Z), Y, "isotonic"), [0.0, 0.5, 1.0])
    assert ((beyond > 0) & (beyond < 1)).all()


@pytest.mark.parametrize("kind", RISING)
def test_a_weight_is_a_repeated_row_and_zero_is_no_row(kind):
    score, label = expit(0.5 * Z[:900]), Y[:900]
    weight = np.arange(900) % 3
    weighted = fitted(score, label, kind, weight=weight)
    repeated = fitted(score.repeat(weight), label.repeat(weight), kind)
    assert_allclose(at(weighted, score), at(repeated, score), atol=1e-9)
    assert weighted.describe()["sample"]["excluded"] == {"zero_weight": 300}


@pytest.mark.parametrize("kind", [*RISING, "auto"])
@pytest.mark.parametrize("label", [Y[258:516], np.arange(258) < 2, Z[:258] > 0])
def test_no_unclear_labels_reverse_the_ranking(kind, label):
    actual = at(fitted(expit(Z[:258]), label, kind), np.linspace(0, 1, 200))
    assert (np.diff(actual) >= 0).all()
    assert actual[-1] > actual[0]


@pytest.mark.parametrize(
    ("label", "why"),
    [(Z[:258].argsort().argsort() % 6 == 0, "would reverse"), (np.arange(258) < 4, "too few")],
)
def test_platt_falls_back_to_shift_and_says_so(label, why, caplog):
    described = fitted(expit(Z[:258]), label, "platt").describe()
    assert described["calibrator"]["kind"] == "shift"
    assert why in described["notes"][0]
    assert "fell back to shift" in caplog.text


def test_scores_of_exactly_zero_and_one_do_not_rule_the_fit():
    votes = np.random.default_rng(1).binomial(10, expit(Z)) / 10
    by_vote = pd.Series(Y).groupby(votes).transform("mean")
    assert log_loss(Y, at(fitted(votes, Y, "platt"), votes)) < 1.02 * log_loss(Y, by_vote)


def test_a_missing_score_is_counted_and_gives_no_probability():
    model = fitted(np.where(np.arange(len(Z)) < 5, np.nan, expit(Z)), Y, "platt")
    assert model.describe()["sample"]["excluded"] == {"null_score": 5}
    assert np.isnan(at(model, [np.nan, 0.3])).tolist() == [True, False]
    with pytest.raises(calibration.InputError, match=r"lay in \[0, 1\].*now holds 37"):
        at(model, [37.0])
