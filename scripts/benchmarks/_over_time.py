"""The four public tables in time order, as the walk-forward benchmark and its tests read them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

NAMES = ("bank", "electricity", "weather", "cdnow")
_FOUR_WEEKS = pd.Timedelta(days=28)


class OverTime(NamedTuple):
    """Rows with the columns `time` and `label`, and the number of each one's period, from 0."""

    rows: pd.DataFrame
    period: np.ndarray
    id: str | None = None
    horizon: str | None = None

    @property
    def n_periods(self) -> int:
        return int(self.period.max()) + 1

    @property
    def n_first(self) -> int:
        """The number of periods that a model is trained on: the first 40%."""
        return round(0.4 * self.n_periods)

    def between(self, start: int, end: int) -> pd.DataFrame:
        """Give the rows from the period `start` to the one before `end`."""
        return self.rows[(self.period >= start) & (self.period < end)]


def read(name: str, folder: Path) -> OverTime:
    """Read one table. A period is a month of bank, two years of weather, and else four weeks."""
    if name == "bank":
        return _bank(folder)
    if name == "cdnow":
        return _cdnow(folder)
    rows = pd.read_csv(folder / f"{name}.csv.gz", parse_dates=["day"])
    rows = rows.rename(columns={"day": "time", "class": "label", "target": "label"})
    if name == "weather":
        period = (rows["time"].dt.year - rows["time"].dt.year.min()) // 2
    else:
        period = (rows["time"] - rows["time"].min()) // _FOUR_WEEKS
    return OverTime(rows, period.to_numpy())


def _bank(folder: Path) -> OverTime:
    rows = pd.read_csv(folder / "bank.csv.gz", sep=";").drop(columns="duration")
    # The rows are in date order but have no year. It advances where the month wraps.
    month = pd.to_datetime(rows.pop("month"), format="%b").dt.month
    year = 2008 + (month.diff() < 0).cumsum()
    time = pd.to_datetime({"year": year, "month": month, "day": rows.pop("day")})
    rows = rows.assign(time=time, label=(rows.pop("y") == "yes").astype(int))
    return OverTime(rows, pd.factorize(12 * year + month)[0])


def _cdnow(folder: Path) -> OverTime:
    """Take a snapshot of the customers every four weeks. The label is a purchase in the next."""
    purchases = pd.read_csv(folder / "cdnow.csv.gz", parse_dates=["date"])
    first, last = purchases["date"].min(), purchases["date"].max()
    snapshots = []
    for time in pd.date_range(first + _FOUR_WEEKS, last - _FOUR_WEEKS, freq=_FOUR_WEEKS):
        known = purchases[purchases["date"] <= time].groupby("customer_id")
        is_in_window = purchases["date"].between(time, time + _FOUR_WEEKS, inclusive="right")
        snapshot = known.agg(count=("date", "size"), value=("dollar_value", "sum"))
        snapshot["recency"] = (time - known["date"].max()).dt.days
        snapshot["label"] = snapshot.index.isin(purchases["customer_id"][is_in_window]).astype(int)
        snapshots.append(snapshot.assign(time=time).reset_index())
    rows = pd.concat(snapshots, ignore_index=True)
    return OverTime(rows, pd.factorize(rows["time"])[0], "customer_id", "28d")
