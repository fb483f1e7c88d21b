"""The keys of metrics.json, which is also `Report.metrics`. `Findings` fills them in."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import NotRequired, TypedDict

from calibration.checks import CheckEntry
from calibration.measures.reliability.comparing import Comparison
from calibration.measures.reliability.weak_spots import WeakSpot
from calibration.report.assessment import Segment
from calibration.report.over_time import OverTime

ByColumn = dict[str, dict[str, float | str | None]]  # each column's metrics, and its `verdict`


class SegmentEntry(TypedDict):
    """A segment, a period or a class. Only a segment has `by`."""

    by: NotRequired[str | None]
    value: str | None
    rows: int
    columns: ByColumn
    # In a period, for each column whose model knows the time: the rows no later than its last fit.
    fitted_rows: NotRequired[dict[str, int]]


class LaterEntry(TypedDict):
    """A model on the rows after its last fit."""

    fitted_until: str
    fitted_rows: int  # of the report's, up to then
    stated: dict[str, float | None] | None  # the model's own `later`
    came: dict[str, float | str | None] | None  # `rows`, the metrics and `verdict`, if any is later


class ReportMetrics(TypedDict):
    """A report's figures, as JSON holds them."""

    rows: int  # that were used
    excluded: dict[str, int]  # the rows that were left out, by the reason
    assumed_negative: int  # rows that found no label, and were given one
    unmatched_labels: int  # labels that found no row
    label: str
    positive: str | None  # None with several classes
    weight: str | None
    time: str | None  # the column
    horizon: str | None
    as_of: str | None
    model_id: str | None  # None unless there is one model, with no name
    model_ids: list[str]
    columns: ByColumn  # in the whole table
    segments: list[SegmentEntry]
    periods: list[SegmentEntry]
    later: dict[str, LaterEntry]  # by each judged column whose model knows the time
    comparisons: list[Comparison]
    weak_spots: list[WeakSpot] | None  # None where there was no search
    gates: list[dict[str, object]]  # each is a `GateOutcome`, with its `column`
    checks: list[CheckEntry]  # those that failed and were accepted
    warnings: list[str]
    title: str | None
    provenance: dict[str, object]  # when, by which release and from which rows it was made
    classes: NotRequired[list[SegmentEntry]]  # only with several


def segment_entry(segment: Segment) -> SegmentEntry:
    """Give a segment's figures and verdicts as JSON holds them."""
    columns: ByColumn = {
        name: {**assessment.reported, "verdict": assessment.verdict.words}
        for name, assessment in segment.columns.items()
    }
    return SegmentEntry(value=segment.value, rows=segment.rows, columns=columns)


def period_entry(period: Segment) -> SegmentEntry:
    """Give a period as JSON holds it."""
    entry = segment_entry(period)
    if period.fitted_rows:
        entry["fitted_rows"] = dict(period.fitted_rows)
    return entry


def later_entries(over_time: OverTime, columns: Sequence[str]) -> dict[str, LaterEntry]:
    """Set what the models of some columns stated for later rows beside what came."""
    entries = {}
    for name in filter(over_time.fits.__contains__, columns):
        fit = over_time.fits[name]
        entries[name] = LaterEntry(
            fitted_until=fit.until_text,
            fitted_rows=fit.rows,
            stated=asdict(fit.stated) if fit.stated else None,
            came=None,
        )
        if name in over_time.later:
            came = over_time.later[name].whole
            entries[name]["came"] = {
                "rows": came.rows,
                **came.reported,
                "verdict": came.verdict.words,
            }
    return entries
