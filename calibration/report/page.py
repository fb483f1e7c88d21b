"""report.html: one file that asks for nothing outside itself."""

from base64 import b64encode
from importlib import resources

import numpy as np
from jinja2 import Environment, StrictUndefined

from calibration.display import figure
from calibration.logits import logit
from calibration.model.description import model_page
from calibration.reliability.metrics import METRICS
from calibration.reliability.verdict import Verdict
from calibration.report import plots
from calibration.report.finding import Finding
from calibration.report.findings import Findings
from calibration.report.headline import percent

_EXCLUDED = {
    "null_label": "The label is missing",
    "unlabelled": "No label was found in the label table",
    "null_prediction": "A prediction is missing",
    "null_weight": "The weight is missing",
    "zero_weight": "The weight is 0",
}


def render(findings: Findings, picture: bytes) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"figure": figure, "percent": percent, "count": "{:,}".format}
    environment.filters["image"] = lambda png: f"data:image/png;base64,{b64encode(png).decode()}"
    template = resources.files("calibration.report").joinpath("page.html").read_text("utf-8")
    columns, in_logits, plot_data = list(findings.whole), findings.in_logits, findings.plot_data
    segments = {name: findings.worst_first(name) for name in findings.subject.judged}
    worst_verdicts = {
        name: Verdict.OFF
        if any(f.verdict == Verdict.OFF for _, f in found)
        else findings.whole[name].verdict
        for name, found in segments.items()
    }
    return environment.from_string(template).render(
        metrics=findings.metrics,
        verdicts=[
            (worst_verdicts[name], findings.headline(name)) for name in findings.subject.judged
        ],
        notes=findings.notes(),
        picture=picture,
        change=len(columns) == 2
        and plots.after_against_before(columns, plot_data, in_logits=in_logits),
        columns=columns,
        bins={
            name: findings.whole[name].bins.query("rows > 0") for name in findings.subject.judged
        },
        binning=findings.binning,
        segments=segments,
        points=lambda finding: _points(finding, plot_data.edges[[0, -1]], in_logits),
        models={name: model_page(model) for name, model in findings.subject.models.items()},
        shown_metrics=sorted(METRICS.items(), key=lambda named: named[1].place),
        excluded_words=_EXCLUDED,
    )


def _points(finding: Finding, span: np.ndarray, in_logits: bool) -> list[list[float]]:
    """For a segment's small curve: each bin's x, y and interval, in a box 100 wide."""
    filled = finding.bins[finding.bins["rows"] > 0]
    values = filled[["mean_prediction", "observed_rate", "rate_low", "rate_high"]].to_numpy()
    if in_logits:
        values, span = logit(values), logit(span)
    return list((100 * np.clip((values - span[0]) / np.ptp(span), 0, 1)).round(1).tolist())
