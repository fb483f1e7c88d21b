"""For `evaluate`: find the column of times, its periods, and when each model was last fitted."""

import pandas as pd

from calibration import names
from calibration.engines import Frame
from calibration.errors import InputError
from calibration.jobs.labelling import Tables
from calibration.jobs.labelling.maturity import PUBLISHED_TIME, looks_published, with_time
from calibration.measures.reliability.timed import Timing
from calibration.outcome import Outcome
from calibration.scoring import Models
from calibration.timing import MOST_PERIODS, Periods

_MOST_SPELLINGS = 10 * MOST_PERIODS


def may_have_time(rows: Frame, outcome: Outcome) -> bool:
    """Say whether a table will have a time, as far as the names of its columns tell."""
    return bool(with_time(rows, outcome).time) or looks_published(rows)


def timing(tables: Tables, outcome: Outcome, models: Models, over: str | None) -> Timing | None:
    """Settle how the rows are parted by their time, if they have one. This reads that column."""
    column = outcome.time
    if column is None and over is None:
        column = _published_time(tables.rows)
    if column is None:
        return None
    timelines = {name: model.record.timeline for name, model in models.items()}
    fitted_until = {name: each.fitted_until for name, each in timelines.items() if each}
    if over:
        return Timing(column, None, fitted_until, tuple(sorted(set(fitted_until.values()))))

    rows = tables.rows
    if tables.maturity:  # rows that are left out must not make periods coarser
        rows = tables.maturity.kept(rows)
    periods = _as_written(rows, column) or rows.periods(column)[0]
    if outcome.time is None and not periods:
        return None
    first = min(periods.starts, default=float("inf"))
    borders = {until for until in fitted_until.values() if first <= until}
    return Timing(column, periods, fitted_until, tuple(sorted(borders)))


def _published_time(rows: Frame) -> str | None:
    """Give the `run_date` of scores that leafcal published, unless it cannot be read."""
    if not looks_published(rows):
        return None
    try:
        column = names.find(rows.columns, PUBLISHED_TIME, "time")
        rows.time(column)
    except InputError:
        return None
    return column


def _as_written(rows: Frame, column: str) -> Periods | None:
    """Give a few times that are text, or pandas' periods, under their own names, as in 2024-03."""
    is_pandas = isinstance(rows.table, pd.DataFrame)
    are_periods = is_pandas and isinstance(rows.raw(column).dtype, pd.PeriodDtype)
    if rows.family(column)[0] != "text" and not are_periods:
        return None
    counts = rows.count({"time": rows.time(column), "text": rows.key([column])}, _MOST_SPELLINGS)
    commonest = counts.sort_values(["rows", "text"]).groupby("time")["text"].last()
    if len(counts) == _MOST_SPELLINGS or len(commonest) > MOST_PERIODS:
        return None
    return Periods(tuple(commonest.index.tolist()), tuple(commonest))
