"""A report's metrics, and the words for them. docs/report.md defines them for users."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from calibration.measures.reliability import bins, losses, ranking
from calibration.measures.reliability.curve import Curve
from calibration.measures.reliability.verdict import CHANCE

Metrics = dict[str, float | None]
_ONE_CLASS = "the labels hold one class only"
_FEW_OF_A_CLASS = "a class has fewer than two rows"


class Metric(NamedTuple):
    """How a page names and explains a metric, and how a failed gate says that it has no value."""

    title: str
    meaning: str
    undefined_when: str = ""


# In the order of the page.
METRICS = {
    "ece": Metric(
        "Calibration error (ECE)", "mean gap between predicted and observed; lower is better"
    ),
    "ece_noise": Metric("ECE from noise alone", "what a perfect model would get on these rows"),
    "mce": Metric("Largest gap (MCE)", "in any bin, however few its rows"),
    "mean_prediction": Metric("Mean prediction", "should be near the base rate"),
    "base_rate": Metric("Base rate", "share that was positive"),
    "observed_over_expected": Metric(
        "Observed / expected", "positives; 1 is right", "every prediction is 0"
    ),
    "abs_z": Metric(
        "Gap in standard errors",
        f"of those positives; above {CHANCE} is not chance",
        "every prediction is 0 or 1",
    ),
    "calibration_slope": Metric(
        "Calibration slope",
        "1 is right; below 1 is too confident",
        "the labels hold one class, or the predictions are equal or perfect",
    ),
    "auc": Metric(
        "AUC", "ranking, with its 95% interval; 0.5 is chance and 1 is perfect", _ONE_CLASS
    ),
    "auc_low": Metric("AUC, at least", "the lower end of its 95% interval", _FEW_OF_A_CLASS),
    "auc_high": Metric("AUC, at most", "the upper end", _FEW_OF_A_CLASS),
    "gini": Metric("Gini", "twice AUC, minus 1", _ONE_CLASS),
    "ks": Metric(
        "KS",
        "the widest gap between the shares of positives and negatives above a cutoff",
        _ONE_CLASS,
    ),
    "average_precision": Metric(
        "Average precision", "the base rate is chance, and 1 is perfect", "no row is positive"
    ),
    "log_loss": Metric("Log loss", "lower is better"),
    "normalized_entropy": Metric(
        "Normalized entropy", "log loss over that of the base rate", _ONE_CLASS
    ),
    "brier": Metric(
        "Brier score", "the mean squared error: miscalibration - discrimination + uncertainty"
    ),
    "miscalibration": Metric("Miscalibration", "what recalibrating could remove"),
    "discrimination": Metric("Discrimination", "what the ranking gains on the base rate"),
    "uncertainty": Metric("Uncertainty", "the base rate's own Brier score"),
}
# A report with weights adds these.
WEIGHTED_METRICS = {
    "expected_total": Metric("Expected total", "the sum of weight times prediction"),
    "observed_total": Metric("Observed total", "the weight of the positives"),
}
# A report on several classes has these instead.
CLASS_METRICS = {
    "log_loss": Metric("Log loss", "of each row's own class; lower is better"),
    "brier": Metric("Brier score", "summed over the classes"),
    "accuracy": Metric("Accuracy", "how often a row's likeliest class is its own"),
    "ece": Metric("Calibration error (ECE)", "of the likeliest class's probability"),
    "auc": Metric("AUC", "the mean of each class against the rest"),
}
# In view on a page, where the others are folded away.
MAIN_METRICS = (
    "mean_prediction",
    "base_rate",
    "ece",
    "calibration_slope",
    "auc",
    "gini",
    "log_loss",
    "brier",
    "accuracy",
)


@np.errstate(invalid="ignore", divide="ignore")
def metrics(curve: Curve, table: pd.DataFrame) -> Metrics:
    """Compute the `METRICS` of one group, given its bins. One that is undefined is None."""
    total = curve.mass.sum()
    rate, mean = curve.weight[1].sum() / total, curve.expected.sum() / total
    standard_error = np.sqrt(curve.variance.sum() * curve.effects.level) / total
    log_loss = losses.log_loss(curve) / total
    entropy = -rate * np.log(rate) - (1 - rate) * np.log1p(-rate)
    brier = losses.squared_error(curve) / total
    best_brier = losses.recalibrated_squared_error(curve) / total
    uncertainty = rate * (1 - rate)
    auc = ranking.auc(curve)
    auc_low, auc_high = ranking.auc_interval(curve)
    filled = table[table["rows"] > 0]
    bin_shares = filled["weight"] / total
    bin_gaps = (filled["observed_rate"] - filled["mean_prediction"]).abs()
    # The mean absolute value of a normal error is sqrt(2 / pi) standard deviations.
    bin_noise = np.sqrt(2 / np.pi * filled["expected_variance"])
    figures = {
        "auc": auc,
        "auc_low": auc_low,
        "auc_high": auc_high,
        "gini": 2 * auc - 1,
        "ks": ranking.ks(curve),
        "average_precision": ranking.average_precision(curve),
        "log_loss": log_loss,
        "brier": brier,
        "ece": bin_gaps @ bin_shares,
        "ece_noise": bin_noise @ bin_shares,
        "mce": bin_gaps.max(),
        "normalized_entropy": log_loss / entropy,
        "mean_prediction": mean,
        "base_rate": rate,
        "observed_over_expected": rate / mean,
        "abs_z": abs(rate - mean) / standard_error,
        "calibration_slope": losses.slope(curve),
        # The CORP decomposition of Dimitriadis, Gneiting and Jordan (2021).
        "miscalibration": max(brier - best_brier, 0.0),
        "discrimination": max(uncertainty - best_brier, 0.0),
        "uncertainty": uncertainty,
    }
    return {name: float(value) if np.isfinite(value) else None for name, value in figures.items()}


def of_rows(prediction: np.ndarray, label: np.ndarray, weight: np.ndarray) -> Metrics:
    """Compute the `METRICS` of clean rows in memory, with 20 uniform bins."""
    curve = Curve.of_rows(prediction, label, weight)
    return metrics(curve, bins.bins(curve, 20, "uniform"))


def of_classes(likeliest: Metrics, own_class: Curve, classes: Sequence[Curve]) -> Metrics:
    """Compute the `CLASS_METRICS` of several classes.

    They come from the metrics of each row's likeliest class, the curve of the probability that
    each row gave its own class, and the curve of each class against the rest.
    """
    total = float(own_class.mass.sum())
    aucs = [ranking.auc(curve) for curve in classes if curve.weight.sum(axis=1).all()]
    return {
        "log_loss": losses.log_loss(own_class) / total,
        "brier": sum(map(losses.squared_error, classes)) / total,
        "accuracy": likeliest["base_rate"],
        "ece": likeliest["ece"],
        "auc": float(np.mean(aucs)) if aucs else None,
    }


def of_rows_of_classes(prediction: np.ndarray, label: np.ndarray, weight: np.ndarray) -> Metrics:
    """Compute the `CLASS_METRICS` of clean rows in memory. Predictions and labels are (K, n)."""
    is_right = prediction.argmax(axis=0) == label.argmax(axis=0)
    return of_classes(
        of_rows(prediction.max(axis=0), is_right, weight),
        Curve.of_rows((prediction * label).sum(axis=0), np.ones(len(weight), bool), weight),
        [Curve.of_rows(*pair, weight) for pair in zip(prediction, label, strict=True)],
    )
