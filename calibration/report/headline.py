"""The report's answer in plain words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from calibration.display import figure
from calibration.errors import counted, listed
from calibration.measures.reliability.verdict import Verdict
from calibration.report.assessment import Finding

_Segments = Sequence[tuple[str, Finding]]
_HEADLINES = {
    Verdict.GOOD: "Yes: “{}” can be taken as a probability.",
    Verdict.UNSURE: "Too few rows to tell: no fault shows in “{}”, but a sizeable one could hide.",
    Verdict.CLOSE: "Nearly: “{}” is off by more than chance, but by little.",
    Verdict.OFF: "No: “{}” cannot be taken as a probability.",
}


class Sections(NamedTuple):
    """One column's findings in the parts of a report. Segments and grades come worst first."""

    segments: _Segments
    periods: _Segments
    failing_grades: Sequence[Any]

    @property
    def any_fails(self) -> bool:
        return bool(self.failing_grades or _failing(self.segments) or _failing(self.periods))


def percent(share: float | None) -> str:
    """
    >>> percent(0.2213), percent(0.00214), percent(0.0)
    ('22.1%', '0.21%', '0%')
    """
    value = 100 * (share or 0.0)
    return (
        f"{value:.1f}%"
        if value >= 1
        else f"{float(f'{value:.2g}'):f}".rstrip("0").rstrip(".") + "%"
    )


def verdict(column: str, whole: Finding, sections: Sections) -> list[str]:
    """Give a headline, and the sentences that bear it out."""
    figures = whole.metrics
    gap, noise = (percent(figures[name]).removesuffix("%") for name in ("ece", "ece_noise"))
    lines = [
        _headline(column, whole, sections),
        f"On {counted(whole.rows)} it predicts {percent(figures['mean_prediction'])} on "
        f"average, and {percent(figures['base_rate'])} were positive. Bin by bin it "
        f"misses the truth by {gap} percentage points on average; a perfect model would "
        f"miss by {noise} through chance alone.",
    ]
    if sections.failing_grades:
        worst = sections.failing_grades[0]
        lines.append(
            f"In grade {worst.grade} it predicts {percent(worst.mean_prediction)} on "
            f"{counted(worst.rows)}, and {percent(worst.observed_rate)} were positive."
        )
    if failing := _failing(sections.periods):
        name, period = max(failing, key=lambda named: named[1].gap)
        lines.append(
            f"In period {name} it predicts {percent(period.metrics['mean_prediction'])} on "
            f"{counted(period.rows)}, and {percent(period.metrics['base_rate'])} were positive."
        )
    if whole.slope_is_off and (slope := figures["calibration_slope"]) is not None:
        lines.append(f"{_fault_of(slope)}: the calibration slope is {slope:.2f}, where 1 is right.")
    if band := whole.band:
        lines.append(
            f"It is furthest off on the {counted(band.rows)} from {percent(band.low)} to "
            f"{percent(band.high)}: it predicts {percent(band.mean_prediction)} there, and "
            f"{percent(band.observed_rate)} were positive."
        )
    if whole.positives in (0, whole.rows):
        lines.append("The labels hold one class only, so nothing can be said about ranking.")
    return lines + _on_segments(sections.segments)


def on_training_rows(column: str, whole: Finding) -> list[str]:
    return [
        f"No verdict: these are training rows of the model behind “{column}”.",
        f"A model fits the rows that it has learnt from better than any others, so the "
        f"figures of these {counted(whole.rows)} mislead. Evaluate it on rows that it has not "
        "seen, such as a holdout or a later month.",
    ]


def verdict_on_classes(
    column: str, whole: Finding, classes: Mapping[str, Finding], sections: Sections
) -> list[str]:
    figures = whole.metrics
    lines = [
        _headline(column, whole, sections),
        f"On {counted(whole.rows)} it gives the likeliest of {len(classes)} classes "
        f"{percent(figures['mean_prediction'])} on average, and that class came true in "
        f"{percent(figures['accuracy'])}.",
    ]
    for kind in (Verdict.OFF, Verdict.CLOSE, Verdict.UNSURE):
        if names := [name for name, finding in classes.items() if finding.verdict == kind]:
            lines.append(f"{kind.words.capitalize()}: {listed(names)}.")
    if all(finding.verdict < Verdict.CLOSE for finding in classes.values()):
        lines.append("No class is clearly miscalibrated against the rest.")
    return lines + _on_segments(sections.segments)


def _headline(column: str, whole: Finding, sections: Sections) -> str:
    """Answer for the whole table, unless that would hide a part in which the column fails."""
    answer = _HEADLINES[whole.verdict].format(column)
    places = {}  # by the words that would open the headline
    if grades := sections.failing_grades:
        places["Not in every grade"] = _named("grade", [one.grade for one in grades])
    if periods := _failing(sections.periods):
        places["Not in every period"] = _named("period", [name for name, _ in periods])
    if segments := _failing(sections.segments):
        places["Not for every group"] = counted(len(segments), "segment")
    if not places:
        return answer
    where = " and in ".join(places.values())
    if whole.verdict == Verdict.OFF:
        return f"{answer} It fails in {where}."
    return f"{next(iter(places))}: “{column}” fails in {where}."


def _failing(groups: _Segments) -> _Segments:
    return [(name, finding) for name, finding in groups if finding.verdict == Verdict.OFF]


def _named(noun: str, names: Sequence[str]) -> str:
    """Name a few grades or periods.

    >>> _named("grade", ["A"]), _named("grade", "ABCDEFG")
    ('grade A', 'grades A, B, C, D, E, F…')
    """
    plural = "s" if len(names) > 1 else ""
    more = "…" if len(names) > 6 else ""
    return f"{noun}{plural} {', '.join(names[:6])}{more}"


def _on_segments(segments: _Segments) -> list[str]:
    lines = []
    unsure = sum(finding.verdict == Verdict.UNSURE for _, finding in segments)
    if failing := _failing(segments):
        lines.append(f"Of {counted(len(segments), 'segment')}, the worst is {failing[0][0]}.")
    elif len(segments) > unsure:
        lines.append(f"No segment of {len(segments)} is clearly miscalibrated.")
    if unsure:
        lines.append(f"In {counted(unsure, 'segment')} the rows are too few to tell.")
    return lines


def searched(spots: Sequence[Mapping[str, Any]]) -> str:
    if not spots:
        return "A search of the features found no weak spot."
    worst = spots[0]
    return (
        f"A search of the features found {counted(len(spots), 'weak spot')}. The worst is where "
        f"{worst['rule']}: it predicts {percent(worst['mean_prediction'])} on those "
        f"{counted(worst['rows'])}, and {percent(worst['observed_rate'])} were positive."
    )


def contest(comparisons: Sequence[Mapping[str, Any]]) -> list[str]:
    """Which column is better, and a sentence for each pair. Nothing where there is one column."""
    if not comparisons:
        return []
    first = comparisons[0]["first"]
    winners = [pair for pair in comparisons if pair["better"] == pair["second"]]
    closest = min(comparisons, key=lambda pair: pair["log_loss_difference"])
    if winners:
        closest = min(winners, key=lambda pair: pair["log_loss_difference"])
        lowest = ", and has the lowest log loss" if len(comparisons) > 1 else ""
        headline = f"“{closest['second']}” is better than “{first}”{lowest}.{_source(closest)}"
    elif all(pair["better"] for pair in comparisons):
        other = f"“{closest['second']}”" if len(comparisons) == 1 else "each of the others"
        headline = f"“{first}” is better than {other}.{_source(closest)}"
    else:
        level = [f"“{pair['second']}”" for pair in comparisons if not pair["better"]]
        others = " and ".join(level) if len(level) <= 3 else f"{len(level)} others"
        headline = f"No winner: chance explains the difference between “{first}” and {others}."
    lines = [
        f"On the same rows, “{pair['second']}” has {', and '.join(_differences(pair))}."
        for pair in (comparisons if len(comparisons) <= 4 else [closest])
    ]
    if closest["better"] and (rest := closest["recalibrated_log_loss_difference"]) is not None:
        lines.append(
            f"With both recalibrated on these rows, the log loss of “{closest['second']}” would be "
            f"{figure(abs(rest))} {'lower' if rest < 0 else 'higher'} than that of “{first}”."
        )
    return [headline, *lines]


def _source(pair: Mapping[str, Any]) -> str:
    """A lead that recalibrating both would remove says nothing about the forests."""
    if (rest := pair["recalibrated_log_loss_difference"]) is None:
        return ""
    kept = rest / pair["log_loss_difference"]
    if 1 / 3 <= kept <= 2 / 3:
        return " The lead comes from both ranking and calibration."
    return (
        f" The lead comes from {'ranking' if kept > 0.5 else 'calibration, and not from ranking'}."
    )


def _differences(pair: Mapping[str, Any]) -> Iterator[str]:
    for key, name in (("log_loss", "a log loss"), ("auc", "an AUC")):
        difference, low, high = (pair[f"{key}_{part}"] for part in ("difference", "low", "high"))
        if low is not None:
            size = f"{figure(abs(difference))} {'lower' if difference < 0 else 'higher'}"
            by_chance = ", which may be chance" if low <= 0 <= high else ""
            yield f"{name} {size} (± {figure((high - low) / 2)}{by_chance})"


def _fault_of(slope: float) -> str:
    if slope < 0:
        return "Its order is reversed"
    return "It is too confident" if slope < 1 else "It is too cautious"
