"""The keys of metrics.json, which is also `Report.metrics`. `Findings` fills them in."""

from typing import NotRequired, TypedDict

from calibration.checks import CheckEntry
from calibration.measures.reliability.comparing import Comparison
from calibration.measures.reliability.weak_spots import WeakSpot
from calibration.report.assessment import Segment

ByColumn = dict[str, dict[str, float | str | None]]  # each column's metrics, and its `verdict`


class SegmentEntry(TypedDict):
    """A segment, a period or a class. Only a segment has `by`."""

    by: NotRequired[str | None]
    value: str | None
    rows: int
    columns: ByColumn


class ReportMetrics(TypedDict):
    """A report's figures, as JSON holds them."""

    rows: int  # that were used
    excluded: dict[str, int]  # the rows that were left out, by the reason
    assumed_negative: int  # rows that found no label, and were given one
    unmatched_labels: int  # labels that found no row
    label: str
    positive: str | None  # None with several classes
    weight: str | None
    model_id: str | None  # None unless there is one model, with no name
    model_ids: list[str]
    columns: ByColumn  # in the whole table
    segments: list[SegmentEntry]
    periods: list[SegmentEntry]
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
