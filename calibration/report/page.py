"""report.html: one file that asks for nothing outside itself."""

import numpy as np
import pandas as pd

from calibration.logits import logit
from calibration.measures.reliability.bins import TOTALS
from calibration.measures.reliability.metrics import CLASS_METRICS, MAIN_METRICS, METRICS
from calibration.measures.reliability.verdict import CHANCE, Verdict
from calibration.parts.description import model_page, most_important, settings_of
from calibration.report import documents
from calibration.report.assessment import Finding
from calibration.report.charts.curves import after_against_before, overview, roc_and_gains, trend
from calibration.report.charts.style import COLOURS, Picture
from calibration.report.findings import Findings

_EXCLUDED = {
    "null_label": "The label is missing",
    "unlabelled": "No label was found in the label table",
    "null_prediction": "A prediction is missing",
    "null_weight": "The weight is missing",
    "zero_weight": "The weight is 0",
}
_MEANINGS = {
    key: (metric.title, metric.meaning)
    for key, metric in sorted(METRICS.items(), key=lambda named: named[1].place)
} | {
    "expected_total": ("Expected total", "the sum of weight times prediction"),
    "observed_total": ("Observed total", "the weight of the positives"),
}
_SHOWN_SHARES = np.array([1, 2, 5, 10, 20, 30, 40, 50, 75, 100]) / 100


def render(findings: Findings, picture: Picture) -> bytes:
    columns, in_logits, plot_data = list(findings.whole), findings.in_logits, findings.plot_data
    judged = {name: findings.whole[name] for name in findings.subject.judged}
    can_rank = next(iter(judged.values())).metrics["auc"] is not None and not findings.classes
    reported = findings.whole[columns[0]].reported
    known = CLASS_METRICS if findings.classes else _MEANINGS
    meanings = {key: known[key] for key in known if key in reported and not key.startswith("auc_")}
    folded = [name for name in columns if name not in findings.in_view]
    raw = {name: findings.whole[name] for name in folded}
    measure = "weight" if findings.metrics["weight"] else "rows"
    return documents.html(
        "report.html",
        findings=findings,
        metrics=findings.metrics,
        columns=columns,
        folded=folded,
        raw_picture=folded
        and not findings.classes
        and overview(raw, plot_data, in_logits=in_logits),
        judged=judged,
        contest=findings.contest(),
        tone=lambda name: _worst_verdict(findings, name),
        picture=picture,
        confusions={name: _confusion(findings, name) for name in judged if findings.classes},
        change=plot_data.after is not None
        and after_against_before(columns, plot_data, in_logits=in_logits),
        ranking=can_rank and roc_and_gains(judged, plot_data.roc, findings.gains, measure),
        gains={name: _shown_gains(findings.gains[name]) for name in judged},
        trend=bool(findings.periods) and trend(findings.periods, list(judged)[: len(COLOURS)]),
        points=lambda finding: _points(finding, plot_data.edges[[0, -1]], in_logits),
        models={
            name: (
                model_page(model, with_importances=False),
                most_important(model),
                settings_of(model),
            )
            for name, model in findings.subject.models.items()
        },
        main_metrics=[key for key in meanings if key in MAIN_METRICS or key in TOTALS],
        meanings=meanings,
        migrations=_migrations(findings.migration),
        verdicts={one.words: one for one in Verdict},
        excluded_words=_EXCLUDED,
        chance=CHANCE,
        measure=measure,
    )


def _worst_verdict(findings: Findings, column: str) -> Verdict:
    return Verdict.OFF if findings.sections(column).any_fails else findings.whole[column].verdict


def _confusion(findings: Findings, column: str) -> np.ndarray:
    """Labels x predictions."""
    assert findings.confusion is not None
    rows = findings.confusion.loc[findings.confusion["column"] == column, "rows"]
    return rows.to_numpy().reshape(len(findings.classes), -1)


def _migrations(table: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
    """For each later column, the first one's grades down the side and its own along the top."""
    return {
        str(second): rows.pivot_table("rows", "from_grade", "to_grade", "sum", sort=False)
        for second, rows in (() if table is None else table.groupby("second", sort=False))
    }


def _shown_gains(gains: pd.DataFrame) -> pd.DataFrame:
    return gains.iloc[np.unique(np.searchsorted(gains["share_of_rows"], _SHOWN_SHARES - 1e-9))]


def _points(finding: Finding, span: np.ndarray, in_logits: bool) -> list[list[float]]:
    """For a segment's small curve: each bin's x, y and interval, in a box 100 wide."""
    drawn = finding.drawn_bins
    values = drawn[["mean_prediction", "observed_rate", "rate_low", "rate_high"]].to_numpy()
    if in_logits:
        values, span = logit(values), logit(span)
    return list((100 * np.clip((values - span[0]) / np.ptp(span), 0, 1)).round(1).tolist())
