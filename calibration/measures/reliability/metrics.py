"""Every metric of a report, declared once. docs/report.md defines them for users."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from calibration.measures.reliability import bins, losses, ranking
from calibration.measures.reliability.curve import Curve
from calibration.measures.reliability.verdict import CHANCE

Metrics = dict[str, float | None]
_ONE_CLASS = "the labels hold one class only"
_FEW_OF_A_CLASS = "a class has fewer than two rows"


class _Group:
    """What the metrics of one group of rows are made from."""

    def __init__(self, curve: Curve, table: pd.DataFrame) -> None:
        self.curve, total = curve, curve.mass.sum()
        self.rate, self.mean = curve.weight[1].sum() / total, curve.expected.sum() / total
        self.standard_error = np.sqrt(curve.variance.sum() * curve.effects.level) / total
        self.log_loss = losses.log_loss(curve) / total
        self.brier = losses.squared_error(curve) / total
        self.best_brier = losses.recalibrated_squared_error(curve) / total
        self.uncertainty = self.rate * (1 - self.rate)
        self.entropy = -self.rate * np.log(self.rate) - (1 - self.rate) * np.log1p(-self.rate)
        filled = table[table["rows"] > 0]
        self.auc = ranking.auc(curve)
        self.auc_low, self.auc_high = ranking.auc_interval(curve)
        self.bin_shares = filled["weight"] / total
        self.bin_gaps = (filled["observed_rate"] - filled["mean_prediction"]).abs()
        # The mean absolute value of a normal error is sqrt(2 / pi) standard deviations.
        self.bin_noise = np.sqrt(2 / np.pi * filled["expected_variance"])


class Metric(NamedTuple):
    """`title` and `meaning` stand on the page, in the order of `place`."""

    compute: Callable[[_Group], float]
    place: int
    title: str
    meaning: str
    undefined_when: str = ""


METRICS = {
    "auc": Metric(
        lambda group: group.auc,
        9,
        "AUC",
        "ranking, with its 95% interval; 0.5 is chance and 1 is perfect",
        _ONE_CLASS,
    ),
    "auc_low": Metric(
        lambda group: group.auc_low,
        10,
        "AUC, at least",
        "the lower end of its 95% interval",
        _FEW_OF_A_CLASS,
    ),
    "auc_high": Metric(
        lambda group: group.auc_high,
        11,
        "AUC, at most",
        "the upper end",
        _FEW_OF_A_CLASS,
    ),
    "gini": Metric(lambda group: 2 * group.auc - 1, 12, "Gini", "twice AUC, minus 1", _ONE_CLASS),
    "ks": Metric(
        lambda group: ranking.ks(group.curve),
        13,
        "KS",
        "the widest gap between the shares of positives and negatives above a cutoff",
        _ONE_CLASS,
    ),
    "average_precision": Metric(
        lambda group: ranking.average_precision(group.curve),
        14,
        "Average precision",
        "the base rate is chance, and 1 is perfect",
        "no row is positive",
    ),
    "log_loss": Metric(lambda group: group.log_loss, 15, "Log loss", "lower is better"),
    "brier": Metric(
        lambda group: group.brier,
        17,
        "Brier score",
        "the mean squared error: miscalibration - discrimination + uncertainty",
    ),
    "ece": Metric(
        lambda group: group.bin_gaps @ group.bin_shares,
        1,
        "Calibration error (ECE)",
        "mean gap between predicted and observed; lower is better",
    ),
    "ece_noise": Metric(
        lambda group: group.bin_noise @ group.bin_shares,
        2,
        "ECE from noise alone",
        "what a perfect model would get on these rows",
    ),
    "mce": Metric(
        lambda group: group.bin_gaps.max(),
        3,
        "Largest gap (MCE)",
        "in any bin, however few its rows",
    ),
    "normalized_entropy": Metric(
        lambda group: group.log_loss / group.entropy,
        16,
        "Normalized entropy",
        "log loss over that of the base rate",
        _ONE_CLASS,
    ),
    "mean_prediction": Metric(
        lambda group: group.mean, 4, "Mean prediction", "should be near the base rate"
    ),
    "base_rate": Metric(lambda group: group.rate, 5, "Base rate", "share that was positive"),
    "observed_over_expected": Metric(
        lambda group: group.rate / group.mean,
        6,
        "Observed / expected",
        "positives; 1 is right",
        "every prediction is 0",
    ),
    "abs_z": Metric(
        lambda group: abs(group.rate - group.mean) / group.standard_error,
        7,
        "Gap in standard errors",
        f"of those positives; above {CHANCE} is not chance",
        "every prediction is 0 or 1",
    ),
    "calibration_slope": Metric(
        lambda group: losses.slope(group.curve),
        8,
        "Calibration slope",
        "1 is right; below 1 is too confident",
        "the labels hold one class, or the predictions are equal or perfect",
    ),
    # The CORP decomposition of Dimitriadis, Gneiting and Jordan (2021).
    "miscalibration": Metric(
        lambda group: max(group.brier - group.best_brier, 0.0),
        18,
        "Miscalibration",
        "what recalibrating could remove",
    ),
    "discrimination": Metric(
        lambda group: max(group.uncertainty - group.best_brier, 0.0),
        19,
        "Discrimination",
        "what the ranking gains on the base rate",
    ),
    "uncertainty": Metric(
        lambda group: group.uncertainty, 20, "Uncertainty", "the base rate's own Brier score"
    ),
}


# In view on a page, where the others are folded away.
MAIN_METRICS = (
    *("mean_prediction", "base_rate", "ece", "calibration_slope", "auc", "gini"),
    *("log_loss", "brier", "accuracy"),
)
CLASS_METRICS = {
    "log_loss": ("Log loss", "of each row's own class; lower is better"),
    "brier": ("Brier score", "summed over the classes"),
    "accuracy": ("Accuracy", "how often a row's likeliest class is its own"),
    "ece": ("Calibration error (ECE)", "of the likeliest class's probability"),
    "auc": ("AUC", "the mean of each class against the rest"),
}


def metrics(curve: Curve, table: pd.DataFrame) -> Metrics:
    """The figures for one group, given its bins. One that is undefined is None."""
    with np.errstate(invalid="ignore", divide="ignore"):
        group = _Group(curve, table)
        figures = {name: metric.compute(group) for name, metric in METRICS.items()}
    return {name: float(value) if np.isfinite(value) else None for name, value in figures.items()}


def of_rows(prediction: np.ndarray, label: np.ndarray, weight: np.ndarray) -> Metrics:
    """The figures for clean rows in memory, with 20 uniform bins."""
    curve = Curve.of_rows(prediction, label, weight)
    return metrics(curve, bins.bins(curve, 20, "uniform"))


def of_classes(likeliest: Metrics, own: Curve, classes: Sequence[Curve]) -> Metrics:
    """From the probabilities of a row's likeliest class, of its own class, and of each class."""
    total, ranked = own.mass.sum(), [one for one in classes if one.weight.sum(axis=1).all()]
    return {
        "log_loss": losses.log_loss(own) / float(total),
        "brier": sum(map(losses.squared_error, classes)) / float(total),
        "accuracy": likeliest["base_rate"],
        "ece": likeliest["ece"],
        "auc": float(np.mean([*map(ranking.auc, ranked)])) if ranked else None,
    }


def of_rows_of_classes(prediction: np.ndarray, label: np.ndarray, weight: np.ndarray) -> Metrics:
    is_right = prediction.argmax(axis=0) == label.argmax(axis=0)
    return of_classes(
        of_rows(prediction.max(axis=0), is_right, weight),
        Curve.of_rows((prediction * label).sum(axis=0), np.ones(len(weight), bool), weight),
        [Curve.of_rows(*pair, weight) for pair in zip(prediction, label, strict=True)],
    )
