"""What a report says about time: the periods that fail, the rows fitted on, and maturity."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from calibration.display import figure
from calibration.errors import counted, listed, shown
from calibration.measures.reliability.verdict import CHANCE, Verdict
from calibration.report.assessment import Assessment, Segment
from calibration.report.charts.data import percent
from calibration.report.findings import Findings
from calibration.report.over_time import OverTime

_MOST_NAMED, _MOST_STRETCHES, _MOST_FAULTS = 6, 3, 3
_UNITS = {"d": "day", "w": "week", "m": "month"}


def failing_periods(over_time: OverTime, column: str) -> list[Segment]:
    """Give the periods in which a column fails. A lone period says no more than the whole table."""
    periods = over_time.periods if len(over_time.periods) > 1 else []
    return [period for period in periods if period.columns[column].verdict == Verdict.OFF]


def named_periods(every: Sequence[str], failing: Sequence[str]) -> str:
    """Name the periods that fail. Many are named by their latest stretches.

    >>> named_periods("ABCDEFGHIJ", "BD"), named_periods("ABCDEFGHIJ", "BCDEFGJ")
    ('periods B, D', '7 periods: B to G, J')
    >>> named_periods("ABCDEFGHIJK", "ACDFHIK")
    '7 periods: F, H to I, K and 3 earlier'
    """
    if len(failing) <= _MOST_NAMED:
        return f"period{'s' if len(failing) > 1 else ''} {', '.join(failing)}"
    stretches = [list(run) for fails, run in groupby(every, set(failing).__contains__) if fails]
    latest = stretches[-_MOST_STRETCHES:]
    text = ", ".join(run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in latest)
    n_earlier = len(failing) - sum(map(len, latest))
    if n_earlier:
        text += f" and {n_earlier} earlier"
    return f"{len(failing)} periods: {text}"


def on_periods(over_time: OverTime, column: str, overall: Verdict) -> Iterator[str]:
    """Say which way the failing periods are off and by how much, and how the latest stands."""
    judged = [each for each in over_time.periods if each.columns[column].verdict != Verdict.SEEN]
    if len(over_time.periods) < 2 or not judged:
        return
    failing = failing_periods(over_time, column)
    by_fault: dict[str, list[Segment]] = {}
    for period in sorted(failing, key=lambda period: -_deciding(period, column)[1].gap):
        by_fault.setdefault(_fault(period, column), []).append(period)
    described = []
    for fault, periods in list(by_fault.items())[:_MOST_FAULTS]:
        worst = periods[0]
        where = f"period {worst.shown_value}"
        if len(periods) > 1:
            where = f"{len(periods)} periods, most of all in {worst.shown_value}"
        yield f"It is {fault} in {where}: {_figures(worst, column)}."
        described.append(worst.value)

    latest = [period for period in judged if period.value is not None][-1:]
    for period in latest:
        verdict = period.columns[column].verdict
        if failing and period.value not in described:
            words = f"has the verdict “{verdict.words}”"
            if verdict == Verdict.OFF:
                words = f"is {_fault(period, column)}: {_figures(period, column)}"
            yield f"In the latest period, {period.shown_value}, it {words}."
    n_unsure = sum(period.columns[column].verdict == Verdict.UNSURE for period in judged)
    if not failing and overall != Verdict.OFF and len(judged) > max(n_unsure, 1):
        yield f"No period of {len(judged)} is clearly miscalibrated."
    if n_unsure:
        yield f"In {counted(n_unsure, 'period')} the rows are too few to tell."


def _deciding(period: Segment, column: str) -> tuple[str, Assessment]:
    """Give the assessment that fails a period, after words for its class if there are several."""
    assessment = period.columns[column]
    off = {name: each for name, each in assessment.classes.items() if each.verdict == Verdict.OFF}
    if off:
        name = max(off, key=lambda name: off[name].gap)
        return f" for the class “{name}”", off[name]
    return " for the likeliest class" if assessment.classes else "", assessment


def _level_is_off(assessment: Assessment) -> bool:
    """Say whether the level is off beyond chance, and makes up much of the gap."""
    metrics = assessment.metrics
    miss = abs((metrics["base_rate"] or 0) - (metrics["mean_prediction"] or 0))
    z = metrics["abs_z"]
    return (z is None or z > CHANCE) and miss > assessment.gap / 2


def _fault(period: Segment, column: str) -> str:
    """Say in a few words which way a period is off."""
    whose, assessment = _deciding(period, column)
    metrics, slope = assessment.metrics, assessment.metrics["calibration_slope"]
    if _level_is_off(assessment):
        is_low = (metrics["mean_prediction"] or 0) < (metrics["base_rate"] or 0)
        return f"too {'low' if is_low else 'high'}{whose}"
    if not assessment.slope_is_off or slope is None:
        return f"off in part of its range{whose}"
    if slope < 0:
        return f"in reverse order{whose}"
    return f"too {'confident' if slope < 1 else 'cautious'}{whose}"


def _figures(period: Segment, column: str) -> str:
    """Give the figures that bear out a period's `_fault`."""
    whose, assessment = _deciding(period, column)
    metrics, slope, band = (
        assessment.metrics,
        assessment.metrics["calibration_slope"],
        assessment.band,
    )
    came = "came true" if whose else "were positive"
    rows = counted(period.rows)
    if _level_is_off(assessment):
        predicted, observed = percent(metrics["mean_prediction"]), percent(metrics["base_rate"])
        return f"it predicts {predicted} on {rows}, and {observed} {came}"
    if assessment.slope_is_off and slope is not None:
        return f"on {rows} the calibration slope is {slope:.2f}, where 1 is right"
    if band:
        predicted, observed = percent(band.mean_prediction), percent(band.observed_rate)
        return f"it predicts {predicted} on {band.rows:,} of {rows}, and {observed} {came}"
    return f"on {rows} it misses by {percent(metrics['ece'])[:-1]} percentage points on average"


def on_fitted_rows(over_time: OverTime, column: str) -> Iterator[str]:
    """Say which rows the model was fitted on, and so which rows the headline is about."""
    if over_time.parts_the_rows(column):
        fit = over_time.fits[column]
        yield (
            f"This is judged on the rows after {fit.until_text}. The {counted(fit.rows)} up to "
            "then count as the model's training rows. They flatter it, and the figures of the "
            "whole table below include them."
        )
    elif over_time.lacks_later(column):
        yield (
            f"The model was fitted on rows up to {over_time.fits[column].until_text}, and no row "
            "here is later. So nothing shows whether it still holds."
        )


def on_stated(over_time: OverTime, column: str) -> Iterator[str]:
    """Set the log loss that a model expected of later rows beside the one that came."""
    stated = over_time.fits[column].stated if column in over_time.later else None
    if stated:
        came = over_time.later[column].whole.reported["log_loss"]
        yield (
            f"For later periods the model stated a log loss of {figure(stated.log_loss)}, and "
            f"{figure(came)} came."
        )


def on_skipped(findings: Findings) -> Iterator[str]:
    """Name the periods in which a gate found no figure to judge."""
    for column, outcome in findings.gates:
        periods = findings.over_time.periods
        fitted = {each.title for each in periods if each.columns[column].verdict == Verdict.SEEN}
        small = [title for title in outcome.skipped if title not in fitted]
        if small:
            yield (
                f"Gate {outcome.gate.rule} skipped {listed(small)} on {shown(column)}, where the "
                f"rows are too few to give {outcome.gate.metric}."
            )


def on_time(findings: Findings) -> str:
    """Say which time, horizon and as-of day were used, and what they left out. No time gives ""."""
    over_time, excluded = findings.over_time, findings.metrics["excluded"]
    if over_time.column is None:
        return ""
    horizon, as_of = over_time.horizon, over_time.as_of
    sentences = [f"The time is “{over_time.column}”."]
    if horizon:
        length = counted(horizon.count, _UNITS[horizon.unit])
        sentences.append(f"An outcome takes {length} to be known (the horizon).")
    else:
        sentences.append("There is no horizon.")
    n_immature = excluded.get("immature", 0)
    if as_of and (horizon or n_immature):
        left_out = "every row is mature"
        if n_immature:
            left_out = f"the report leaves out {counted(n_immature)} as not yet mature"
        sentences.append(f"Outcomes are complete as of {as_of}, so {left_out}.")
    if excluded.get("training_period"):
        n_fitted = counted(excluded["training_period"])
        sentences.append(f"The {n_fitted} of the periods that a model was fitted on are left out.")
    return " ".join(sentences)
