"""Shapley values on one core, beside LightGBM's `pred_contrib`, shap and woodelf-explainer."""

import numpy as np
import shap
from common import jittered, published_lightgbm, seconds, show, table
from scipy.special import logit
from threadpoolctl import threadpool_limits
from woodelf import WoodelfExplainer

import calibration

ROWS, PEER_ROWS = 200_000, 4000


def main() -> None:
    features, label = table("credit")
    # Without bagging, LightGBM's covers are those of the whole sample, as leafcal's are.
    forest = published_lightgbm(subsample=1.0).fit(features, label)
    labelled = features.assign(label=label)
    model = calibration.calibrate(
        labelled, "label", forest=forest, calibrator="platt", accept="seen"
    )
    rows = jittered(features, ROWS)
    few = rows[:PEER_ROWS]
    predicted = logit(model.predict(few))
    slope, _ = np.polyfit(predicted["score"], predicted["probability"], 1)
    by_shap, by_woodelf = shap.TreeExplainer(forest.booster_), WoodelfExplainer(forest.booster_)
    # woodelf builds tables once for a call, so it gets all of the rows.
    jobs = {
        "leafcal": (ROWS, lambda: model.explain(rows)[model.features] / slope),
        "pred_contrib": (PEER_ROWS, lambda: forest.predict(few, pred_contrib=True, num_threads=1)),
        "shap": (PEER_ROWS, lambda: by_shap.shap_values(few, check_additivity=False)),
        "woodelf-explainer": (ROWS, lambda: by_woodelf.shap_values(rows, verbose=False)),
    }
    found = []
    expected = model.explain(few)[model.features].to_numpy() / slope
    for name, (n_rows, job) in jobs.items():
        answers = []
        (elapsed,) = seconds(lambda job=job, answers=answers: answers.append(job()), repeats=2)
        gap = np.abs(np.asarray(answers[0])[:PEER_ROWS, : len(model.features)] - expected).max()
        assert gap < 1e-5, (name, gap)
        found.append({"job": name, "rows/s": n_rows / elapsed, "largest gap": gap})
    show([row | {"times as long": found[0]["rows/s"] / row["rows/s"]} for row in found])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
