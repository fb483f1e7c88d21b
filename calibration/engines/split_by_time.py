"""Hold out the latest rows of a Spark table, and train only on what was known before them."""

from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from calibration.engines.spark import SparkFrame
from calibration.errors import InputError, option, shown
from calibration.timing import MICROSECONDS_A_DAY, Horizon


class Parts(NamedTuple):
    """A table's two parts. A holdout of the latest rows has a `start`, and a gap before it."""

    training: DataFrame
    held: DataFrame
    start: float | None = None
    gap_rows: int = 0


def start_of_latest(usable: SparkFrame, time: str, share: float) -> float:
    """Give the start of the latest periods that hold about this share of the rows."""
    periods, rows = usable.periods(time)
    if len(periods) < 2:
        found = f"a single period, {periods.names[0]}" if len(periods) else "no period"
        raise InputError(
            f"The rows that have an outcome are of {found} in {shown(time)}, so no later one can "
            "be held out.\n"
            f"Give rows of more periods, or train without {option('time')} and with "
            f"{option('drop', time)}."
        )
    shares = np.cumsum(rows[::-1])[:-1] / rows.sum()  # of the last period, the last two, ...
    n_held = int(np.abs(shares - share).round(12).argmin()) + 1
    return periods.starts[-n_held]


def split_at(frame: SparkFrame, time: str, start: float) -> tuple[DataFrame, DataFrame]:
    """Part a table into the rows before `start` or with no time, and the rest."""
    is_held = F.coalesce(frame.time(time) >= start, F.lit(False))
    return frame.table.where(~is_held), frame.table.where(is_held)


def start_if_later(training: SparkFrame, held: SparkFrame, time: str) -> float | None:
    """Give the first time of a holdout, if that is later than every training row's."""
    first = held.table.agg(F.min(held.time(time))).collect()[0][0]
    last = training.table.agg(F.max(training.time(time))).collect()[0][0]
    if first is None or last is None or first <= last:
        return None
    return float(first)


def known_by(
    frame: SparkFrame, time: str, horizon: Horizon | None, start: float
) -> tuple[DataFrame, int]:
    """Leave out the rows whose windows end after `start`, and count them."""
    if horizon is None:
        return frame.table, 0
    end = frame.moments(time).wall(horizon) / MICROSECONDS_A_DAY
    is_in_gap = F.coalesce(end > start, F.lit(False))
    return frame.table.where(~is_in_gap), frame.table.where(is_in_gap).count()
