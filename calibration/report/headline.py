"""The report's answer in words: a verdict on each column, notes, and the page for a terminal.

Each answer is a list of lines: a headline, and then the sentences that bear it out.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import pandas as pd

from calibration.display import Page, exclusions, figures
from calibration.errors import counted, listed, shown
from calibration.measures.reliability.metrics import MAIN_METRICS
from calibration.measures.reliability.verdict import Verdict
from calibration.measures.reliability.weak_spots import WeakSpot
from calibration.report import time_words
from calibration.report.assessment import Assessment, Segment
from calibration.report.charts.data import percent
from calibration.report.contest import contest
from calibration.report.findings import Findings

_HEADLINES = {
    Verdict.GOOD: "Yes: “{}” can be taken as a probability.",
    Verdict.UNSURE: "Too few rows to tell: no fault shows in “{}”, but a sizeable one could hide.",
    Verdict.CLOSE: "Nearly: “{}” is off by more than chance, but by little.",
    Verdict.OFF: "No: “{}” cannot be taken as a probability.",
}


class _Failing(NamedTuple):
    """The parts of a report in which a column fails. Grades and segments come worst first."""

    grades: list[pd.Series]
    periods: list[Segment]
    segments: list[Segment]

    @classmethod
    def of(cls, findings: Findings, column: str) -> Self:
        grades = []
        if column in findings.grades:
            table = findings.grades[column]
            table = table[table["verdict"] == Verdict.OFF.words]
            grades = [row for _, row in table.sort_values("abs_z", ascending=False).iterrows()]
        periods = time_words.failing_periods(findings.over_time, column)
        return cls(
            grades, periods, _with_verdict(findings.worst_first(column), column, Verdict.OFF)
        )


def _with_verdict(groups: Sequence[Segment], column: str, verdict: Verdict) -> list[Segment]:
    return [group for group in groups if group.columns[column].verdict == verdict]


def _judged(findings: Findings, column: str) -> tuple[Assessment, list[Segment]]:
    """Give the assessment that a headline rests on, and those of its classes.

    They are the whole table's, unless some rows are later than the model's last fit and some not.
    """
    if findings.over_time.parts_the_rows(column):
        return findings.over_time.later[column]
    return findings.whole[column], findings.classes


def worst_verdict(findings: Findings, column: str) -> Verdict:
    """Give the verdict of a column's headline, which fails if any grade, period or segment does."""
    if any(_Failing.of(findings, column)):
        return Verdict.OFF
    overall = _judged(findings, column)[0].verdict
    if findings.over_time.lacks_later(column) and overall < Verdict.OFF:
        return Verdict.UNSURE
    return overall


def verdict(findings: Findings, column: str) -> list[str]:
    """Answer whether a column can be taken as a probability."""
    (whole, classes), over_time = _judged(findings, column), findings.over_time
    if whole.verdict == Verdict.SEEN:
        return [
            f"No verdict: these are training rows of the model behind “{column}”.",
            f"A model fits the rows that it has learnt from better than any others, so the "
            f"figures of these {counted(whole.rows)} mislead. Evaluate it on rows that it has not "
            "seen, such as a holdout or a later month.",
        ]
    failing = _Failing.of(findings, column)
    lines = [_headline(column, whole.verdict, failing, over_time.periods)]
    if over_time.lacks_later(column) and worst_verdict(findings, column) != Verdict.OFF:
        lines = [f"No later rows: “{column}” is tested only on the time that it was fitted on."]
        lines.append(f"There its verdict is “{whole.verdict.words}”.")
    lines += time_words.on_fitted_rows(over_time, column)
    if classes:
        lines += _on_several_classes(column, whole, classes)
    else:
        lines += _on_two_classes(column, whole, failing)
    lines += time_words.on_periods(over_time, column, whole.verdict)
    lines += time_words.on_stated(over_time, column)
    if column not in findings.subject.seen:
        lines += _on_segments(column, findings.segments, failing.segments)

    score = findings.whole.get(column.removesuffix("probability") + "score")
    if score and score.metrics == findings.whole[column].metrics and not findings.classes:
        lines.append("The model leaves its score as it is, so the two columns are equal.")
    spots = findings.metrics["weak_spots"]
    if spots is not None and findings.subject.judged[column] is not None:
        lines.append(_on_weak_spots([spot for spot in spots if spot["column"] == column]))
    return lines


def _headline(column: str, overall: Verdict, failing: _Failing, periods: Sequence[Segment]) -> str:
    """Answer for the whole table, unless that would hide a part in which the column fails."""
    answer = _HEADLINES[overall].format(column)
    parts = {}  # by the words that would open the headline
    if failing.grades:
        parts["Not in every grade"] = _named("grade", [row["grade"] for row in failing.grades])
    if failing.periods:
        names = [period.shown_value for period in failing.periods]
        parts["Not in every period"] = time_words.named_periods(
            [period.shown_value for period in periods], names
        )
    if failing.segments:
        parts["Not for every group"] = counted(len(failing.segments), "segment")
    if not parts:
        return answer
    where = " and in ".join(parts.values())
    if overall == Verdict.OFF:
        return f"{answer} It fails in {where}."
    return f"{next(iter(parts))}: “{column}” fails in {where}."


def _named(noun: str, names: Sequence[str]) -> str:
    """Name a few grades.

    >>> _named("grade", ["A"]), _named("grade", "ABCDEFG")
    ('grade A', 'grades A, B, C, D, E, F…')
    """
    plural = "s" if len(names) > 1 else ""
    more = "…" if len(names) > 6 else ""
    return f"{noun}{plural} {', '.join(names[:6])}{more}"


def _predicts(predicted: float | None, where: str, observed: float | None) -> str:
    """End a sentence with a predicted rate against the observed one."""
    return f"it predicts {percent(predicted)} {where}, and {percent(observed)} were positive."


def _on_two_classes(column: str, whole: Assessment, failing: _Failing) -> Iterator[str]:
    """Say how far off a column is, and then where and in what way."""
    metrics = whole.metrics
    rates = _predicts(metrics["mean_prediction"], "on average", metrics["base_rate"])
    yield (
        f"On {counted(whole.rows)} {rates} Bin by bin it misses the truth by "
        f"{percent(metrics['ece'])[:-1]} percentage points on average; a perfect model would "
        f"miss by {percent(metrics['ece_noise'])[:-1]} through chance alone."
    )
    if failing.grades:
        grade = failing.grades[0]
        rates = _predicts(grade.mean_prediction, f"on {counted(grade.rows)}", grade.observed_rate)
        yield f"In grade {grade.grade} {rates}"
    slope = metrics["calibration_slope"]
    if whole.slope_is_off and slope is not None:
        yield f"{_fault_of(slope)}: the calibration slope is {slope:.2f}, where 1 is right."
    band = whole.band
    if band:
        yield (
            f"It is furthest off on the {counted(band.rows)} from {percent(band.low)} to "
            f"{percent(band.high)}: {_predicts(band.mean_prediction, 'there', band.observed_rate)}"
        )
    if whole.positives in (0, whole.rows):
        yield "The labels hold one class only, so nothing can be said about ranking."


def _fault_of(slope: float) -> str:
    """Say what a calibration slope other than 1 means."""
    if slope < 0:
        return "Its order is reversed"
    return "It is too confident" if slope < 1 else "It is too cautious"


def _on_several_classes(column: str, whole: Assessment, classes: list[Segment]) -> Iterator[str]:
    """Say how often the likeliest class came true, and which classes are off."""
    yield (
        f"On {counted(whole.rows)} it gives the likeliest of {len(classes)} classes "
        f"{percent(whole.metrics['mean_prediction'])} on average, and that class came true in "
        f"{percent(whole.metrics['accuracy'])}."
    )
    for kind in (Verdict.OFF, Verdict.CLOSE, Verdict.UNSURE):
        names = [group.value for group in _with_verdict(classes, column, kind)]
        if names:
            yield f"{kind.words.capitalize()}: {listed(names)}."
    if all(group.columns[column].verdict < Verdict.CLOSE for group in classes):
        yield "No class is clearly miscalibrated against the rest."


def _on_segments(column: str, segments: list[Segment], failing: list[Segment]) -> Iterator[str]:
    """Name the worst failing segment, and count those that are too small to judge."""
    n_unsure = len(_with_verdict(segments, column, Verdict.UNSURE))
    if failing:
        yield f"Of {counted(len(segments), 'segment')}, the worst is {failing[0].title}."
    elif len(segments) > n_unsure:
        yield f"No segment of {len(segments)} is clearly miscalibrated."
    if n_unsure:
        yield f"In {counted(n_unsure, 'segment')} the rows are too few to tell."


def _on_weak_spots(spots: Sequence[WeakSpot]) -> str:
    if not spots:
        return "A search of the features found no weak spot."
    worst = spots[0]
    where = f"on those {counted(worst['rows'])}"
    return (
        f"A search of the features found {counted(len(spots), 'weak spot')}. The worst is where "
        f"{worst['rule']}: {_predicts(worst['mean_prediction'], where, worst['observed_rate'])}"
    )


def notes(findings: Findings) -> list[str]:
    """List the failed gates, the accepted checks, the warnings, and any advice on the bins."""
    subject = findings.subject
    lines = findings.gate_failures()
    lines += time_words.on_skipped(findings)
    lines += [failure.message for failure in subject.checks.failed]
    for name, model in subject.models.items():
        whose = f"model {shown(name)}" if name else "the model"
        for failure in model.record.checks:
            if failure not in subject.checks.failed:
                lines.append(f"From the making of {whose}: {failure.message}")
    lines += findings.metrics["warnings"]

    # This advice goes into files, so it is worded for a command and for Python alike.
    tables, rows = [findings.whole[name].bins for name in subject.judged], findings.overall.rows
    fullest, n_bins = max(table["rows"].max() for table in tables) / rows, len(tables[0])
    if findings.options.binning == "uniform" and fullest > 0.9 and n_bins > 2:
        lines.append(
            f"One bin holds {percent(fullest)} of the rows, so ECE says little: "
            "set the option binning to logit, which spreads them out."
        )
    elif rows < 20 * n_bins and n_bins > 5:
        lines.append(
            "So few rows make a ragged curve: set the option bins to 5, and binning to quantile."
        )
    return lines


def as_page(findings: Findings) -> Page:
    """Give the short report that a terminal or a notebook shows."""
    answers = [contest(findings), *(verdict(findings, name) for name in findings.subject.judged)]
    parts: list[str | pd.DataFrame] = ["\n".join(lines) for lines in answers if lines]
    numbers = figures({name: findings.whole[name].reported for name in findings.in_view})
    if len(findings.in_view) > 4:
        numbers = numbers.T.filter(MAIN_METRICS)
    counts = f"Used {counted(findings.overall.rows)}. {exclusions(findings.metrics['excluded'])}"
    if findings.subject.unmatched_labels:
        counts += f" {counted(findings.subject.unmatched_labels, 'label')} found no row."
    counts = f"{counts} {time_words.on_time(findings)}".strip()
    parts += [numbers, counts, *notes(findings)]
    if findings.classes:
        parts += [_class_table(findings.classes, name) for name in findings.subject.judged]
    return Page("leafcal report", parts)


def _class_table(classes: list[Segment], column: str) -> pd.DataFrame:
    """Lay out a column's main figures and its verdict, with a row for each class."""
    table = figures({group.shown_value: group.columns[column].metrics for group in classes}).T
    table = table[["mean_prediction", "base_rate", "ece", "auc"]].rename_axis(columns=column)
    return table.assign(verdict=[group.columns[column].verdict.words for group in classes])
