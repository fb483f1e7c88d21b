"""`calibrate --score-column`, on scores of a known truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import norm

import calibration

SCALES = {
    "logits": lambda z: z,
    "points": lambda z: 600 + 29 * z,
    "odds": np.exp,
    "tiny": lambda z: 1e-200 * z,
    "percent": lambda z: 100 * expit(z),
    "whole percent": lambda z: np.round(100 * expit(z)),
    "per mille": lambda z: 1000 * expit(z),
    "negated odds against": lambda z: -np.exp(-z),
    "cubes": lambda z: z**3,
    "percentiles": lambda z: 100 * norm.cdf(z, -2, 2),
}


def scores(size, seed, scale, two_humps=False):
    random = np.random.default_rng(seed)
    z = random.normal(-2, 2, size)
    if two_humps:
        z = z / 2 + random.choice([-2, 1.5], size)
    return pd.DataFrame({"old": scale(z), "truth": expit(z), "y": random.random(size) < expit(z)})


def error(model, rows):
    return np.abs(model.predict(rows)["probability"] - rows["truth"]).mean()


@pytest.mark.parametrize("two_humps", [False, True])
@pytest.mark.parametrize("scale", SCALES)
def test_any_rising_scale_is_calibrated(scale, two_humps):
    seen, new = (scores(10_000, seed, SCALES[scale], two_humps) for seed in (0, 1))
    assert error(calibration.calibrate(seen, "y", score_column="old"), new) < 0.015


@pytest.mark.parametrize("calibrator", ["auto", "shift"])
@pytest.mark.parametrize("label", [False, True])
@pytest.mark.parametrize("code", [999_999, -999_999, 1e30])
def test_a_wild_score_leaves_the_others_calibrated(code, label, calibrator):
    seen, new = (scores(3000, seed, SCALES["points"]) for seed in (0, 1))
    seen.loc[0, ["old", "y"]] = code, label
    model = calibration.calibrate(seen, "y", score_column="old", calibrator=calibrator)
    assert error(model, new) < 0.02


def test_scores_beyond_the_known_range_keep_their_order_in_onnx_too(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model = calibration.calibrate(scores(3000, 0, np.exp), "y", score_column="old")
    old = np.array([-np.inf, -5, 0, 1e-3, 1, 50, 1e4, 1e6, np.inf, np.nan])
    probability = model.predict(pd.DataFrame({"old": old}))["probability"]
    assert (np.diff(probability[:-1]) > 0).all()
    model.export(tmp_path / "m.onnx", format="onnx")
    (exported,) = runtime.InferenceSession(tmp_path / "m.onnx").run(["probability"], {"old": old})
    assert_allclose(exported, probability, atol=1e-9)
