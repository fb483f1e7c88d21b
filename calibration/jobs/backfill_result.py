"""Sum up the nights of a backfill: one status, one message, and a table for a terminal."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from textwrap import indent, shorten
from typing import Any

from calibration.display import Page, Result, figure
from calibration.errors import counted, with_flags
from calibration.jobs.endings import BAD_INPUT, DONE, FAILED, GATE_FAILED, Ending

_WORST_FIRST = (FAILED, BAD_INPUT, GATE_FAILED, DONE)
_WORDS = {DONE: "published", FAILED: "failed", BAD_INPUT: "bad input", GATE_FAILED: "stopped"}
_MOST_LINES, _MOST_MESSAGES = 40, 5
Night = Mapping[str, Any]  # an entry of `nights`


def of(endings: Mapping[str, Ending]) -> Ending:
    """Give the ending of a whole range, from those of its dates in order."""
    nights: list[Night] = [{"run_date": date, **endings[date].as_json()} for date in endings]
    published = [night for night in nights if night["status"] == DONE]
    data = {
        "run_date": f"{min(endings)}..{max(endings)}",
        "rows": sum(night["rows"] for night in published),
        "nights": nights,
    }
    title = f"Published {len(published):,} of {counted(len(nights), 'date')}"
    status = min((night["status"] for night in nights), key=_WORST_FIRST.index)
    return Ending(status, Result(data, Page(title, [_table(nights)])), _message(nights))


def _message(nights: Sequence[Night]) -> str | None:
    """Say why dates were not published, the worst first. Dates with one message share it."""
    failed = [night for night in nights if night["status"] != DONE]
    if not failed:
        return None
    dates_by_error: dict[str, list[str]] = {}
    for night in sorted(failed, key=lambda night: _WORST_FIRST.index(night["status"])):
        dates_by_error.setdefault(night["error"], []).append(night["run_date"])
    lines = [f"Not published: {len(failed):,} of {counted(len(nights), 'date')}."]
    for error, dates in list(dates_by_error.items())[:_MOST_MESSAGES]:
        heading = dates[0]
        if len(dates) > 1:
            heading = f"{len(dates):,} dates, the first {dates[0]} and the last {dates[-1]}"
        lines += [f"{heading}:", indent(error, "  ")]
    if len(dates_by_error) > _MOST_MESSAGES:
        lines.append("The result's `nights` has the errors of the other dates.")
    return "\n".join(lines)


def _table(nights: Sequence[Night]) -> str:
    """Give a line to each night; or in a long range, to each stretch of nights with one status."""
    stretches = [[night] for night in nights]
    if len(nights) > _MOST_LINES:
        stretches = [list(alike) for _, alike in groupby(nights, lambda night: night["status"])]
    cells = [("date", "status", "rows", "mean probability", ""), *map(_cells, stretches)]
    width = max(len(dates) for dates, *_ in cells)
    return "\n".join(
        f"{dates:<{width}}  {status:<9}  {rows:>11}  {mean:>16}  {note}".rstrip()
        for dates, status, rows, mean, note in cells
    )


def _cells(stretch: Sequence[Night]) -> tuple[str, str, str, str, str]:
    """Give the dates, status, rows, mean probability and first remark of some nights in a row."""
    first, last = stretch[0], stretch[-1]
    counts = [night["rows"] for night in stretch if "rows" in night]
    rows = f"{sum(counts):,}" if counts else ""
    if first is not last:
        return f"{first['run_date']}..{last['run_date']}", _WORDS[first["status"]], rows, "", ""
    mean = first.get("mean_probability")
    remark = first["error"] or "".join(first["warnings"][:1])
    return (
        first["run_date"],
        _WORDS[first["status"]],
        rows,
        "" if mean is None else figure(mean),
        shorten(with_flags(remark), 34, placeholder="..."),
    )
