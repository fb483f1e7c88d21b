"""Lay out report.html: one file, which asks for nothing outside itself."""

from functools import partial

import numpy as np
import pandas as pd

from calibration.logits import logit
from calibration.measures.reliability.metrics import (
    CLASS_METRICS,
    MAIN_METRICS,
    METRICS,
    WEIGHTED_METRICS,
)
from calibration.measures.reliability.verdict import CHANCE, Verdict
from calibration.parts.description import model_page, most_important, settings_of
from calibration.report import documents, headline, time_words
from calibration.report.assessment import Assessment
from calibration.report.charts import curves, trend
from calibration.report.charts.style import COLOURS, Picture
from calibration.report.findings import Findings

_SHOWN_SHARES = np.array([1, 2, 5, 10, 20, 30, 40, 50, 75, 100]) / 100


def main_picture(findings: Findings) -> Picture:
    """Draw reliability.png: the curves of the columns in view, or a panel for each class."""
    if findings.classes:
        return curves.of_classes(findings.whole, findings.classes, findings.in_view[:6])
    return _overview(findings, findings.in_view)


def _overview(findings: Findings, columns: list[str]) -> Picture:
    return curves.overview({name: findings.whole[name] for name in columns}, findings.plot_data)


def render(findings: Findings, picture: Picture) -> bytes:
    """Fill in report.html, around the `main_picture`."""
    columns, plot_data = list(findings.whole), findings.plot_data
    judged = {name: findings.whole[name] for name in findings.subject.judged}
    folded = [name for name in columns if name not in findings.in_view]
    measure = "weight" if findings.metrics["weight"] else "rows"
    first = next(iter(judged.values()))
    known = CLASS_METRICS if findings.classes else METRICS | WEIGHTED_METRICS
    # AUC's interval stands beside AUC, and gets no line of its own.
    meanings = {key: known[key] for key in known if key in first.reported and "auc_" not in key}

    pictures = {"main": picture}
    if folded and not findings.classes:
        pictures["raw"] = _overview(findings, folded)
    if plot_data.after is not None:
        pictures["change"] = curves.after_against_before(columns, plot_data)
    if first.metrics["auc"] is not None and not findings.classes:
        pictures["ranking"] = curves.roc_and_gains(judged, plot_data.roc, findings.gains, measure)
    if len(findings.over_time.periods) > 1:
        pictures["trend"] = trend.trend(findings.over_time.periods, list(judged)[: len(COLOURS)])

    return documents.html(
        "report.html",
        findings=findings,
        metrics=findings.metrics,
        headline=headline,
        on_time=time_words.on_time(findings),
        leads_with_time=any(_turns_on_time(findings, name) for name in judged),
        stated={name: fit.stated for name, fit in findings.subject.fits.items() if fit.stated},
        most_classes=trend.MOST_CLASSES,
        pictures=pictures,
        columns=columns,
        judged=judged,
        folded=folded,
        measure=measure,
        meanings=meanings,
        main_metrics=[key for key in meanings if key in (*MAIN_METRICS, *WEIGHTED_METRICS)],
        verdicts={verdict.words: verdict for verdict in Verdict},
        chance=CHANCE,
        confusion_of=partial(_confusion, findings),
        migration_to=partial(_migration, findings),
        points=partial(_points, findings),
        shown_gains=_shown_gains,
        model_page=model_page,
        most_important=most_important,
        settings_of=settings_of,
    )


def _turns_on_time(findings: Findings, column: str) -> bool:
    """Say whether a column's headline turns on the rows' time, whose section then leads."""
    over_time = findings.over_time
    fails = over_time.are_named_by_time and bool(time_words.failing_periods(over_time, column))
    return fails or over_time.parts_the_rows(column)


def _confusion(findings: Findings, column: str) -> np.ndarray:
    """Give a column's counts of rows, as labels x likeliest classes."""
    rows = findings.confusion.loc[findings.confusion["column"] == column, "rows"]
    return rows.to_numpy().reshape(len(findings.classes), -1)


def _migration(findings: Findings, column: str) -> pd.DataFrame:
    """Count the rows, with the first column's grades down the side and this one's along the top."""
    moves = findings.migration[findings.migration["second"] == column]
    return moves.pivot_table("rows", "from_grade", "to_grade", "sum", sort=False)


def _shown_gains(gains: pd.DataFrame) -> pd.DataFrame:
    """Choose the few cutoffs of a table of gains that the page shows."""
    return gains.iloc[np.unique(np.searchsorted(gains["share_of_rows"], _SHOWN_SHARES - 1e-9))]


def _points(findings: Findings, assessment: Assessment) -> list[list[float]]:
    """Give each bin's x, y and interval for a segment's small curve, in a box 100 wide."""
    values = assessment.drawn_bins[curves.DRAWN].to_numpy()
    span = np.array(findings.plot_data.span)
    if findings.plot_data.in_logits:
        values, span = logit(values), logit(span)
    return list((100 * np.clip((values - span[0]) / np.ptp(span), 0, 1)).round(1).tolist())
