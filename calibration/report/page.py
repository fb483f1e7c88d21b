"""report.html: one file that asks for nothing outside itself."""

from base64 import b64encode
from importlib import resources
from typing import TYPE_CHECKING

import numpy as np
from jinja2 import Environment, StrictUndefined

from calibration.display import figure, model_page
from calibration.logits import logit
from calibration.reliability.verdict import Verdict
from calibration.report import plots
from calibration.report.findings import Finding
from calibration.report.headline import percent

if TYPE_CHECKING:
    from calibration.report.report import Report

_METRICS = {
    "ece": ("Calibration error (ECE)", "mean gap between predicted and observed; lower is better"),
    "ece_noise": ("ECE from noise alone", "what a perfect model would get on these rows"),
    "mce": ("Largest gap (MCE)", "in any bin, however few its rows"),
    "mean_prediction": ("Mean prediction", "should be near the base rate"),
    "base_rate": ("Base rate", "share of rows that were positive"),
    "observed_over_expected": ("Observed / expected", "positives; 1 is right"),
    "abs_z": ("Gap in standard errors", "of those positives; above 3 is not chance"),
    "calibration_slope": ("Calibration slope", "1 is right; below 1 is too confident"),
    "auc": ("AUC", "ranking; 0.5 is chance and 1 is perfect"),
    "log_loss": ("Log loss", "lower is better"),
    "normalized_entropy": ("Normalized entropy", "log loss over that of the base rate"),
    "brier": ("Brier score", "miscalibration - discrimination + uncertainty"),
    "miscalibration": ("Miscalibration", "what recalibrating could remove"),
    "discrimination": ("Discrimination", "what the ranking gains on the base rate"),
    "uncertainty": ("Uncertainty", "the base rate's own Brier score"),
}
_EXCLUDED = {
    "null_label": "The label is missing",
    "unlabelled": "No label was found in the label table",
    "null_prediction": "A prediction is missing",
    "null_weight": "The weight is missing",
    "zero_weight": "The weight is 0",
}


def render(report: "Report", picture: bytes) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"figure": figure, "percent": percent, "count": "{:,}".format}
    environment.filters["image"] = lambda png: f"data:image/png;base64,{b64encode(png).decode()}"
    template = resources.files("calibration.report").joinpath("page.html").read_text("utf-8")
    columns, in_logits, shapes = list(report._whole), report._binning == "logit", report._shapes
    segments = {name: report._worst_first(name) for name in report._judged}
    grades = {
        name: Verdict.OFF
        if any(f.verdict == Verdict.OFF for _, f in own)
        else report._whole[name].verdict
        for name, own in segments.items()
    }
    return environment.from_string(template).render(
        metrics=report._metrics,
        verdicts=[(grades[name], report._verdict(name)) for name in report._judged],
        notes=report._notes(),
        picture=picture,
        change=len(columns) == 2
        and plots.after_against_before(columns, shapes, in_logits=in_logits),
        columns=columns,
        bins={name: report._whole[name].bins.query("rows > 0") for name in report._judged},
        binning=report._binning,
        segments=segments,
        points=lambda finding: _points(finding, shapes.edges[[0, -1]], in_logits),
        model=report._model and model_page(report._model.describe()),
        metric_words=_METRICS,
        excluded_words=_EXCLUDED,
    )


def _points(finding: Finding, span: np.ndarray, in_logits: bool) -> list[list[float]]:
    """For a segment's small curve: each bin's x, y and interval, in a box 100 wide."""
    filled = finding.bins[finding.bins["rows"] > 0]
    values = filled[["mean_prediction", "observed_rate", "rate_low", "rate_high"]].to_numpy()
    if in_logits:
        values, span = logit(values), logit(span)
    return list((100 * np.clip((values - span[0]) / np.ptp(span), 0, 1)).round(1).tolist())
