"""A local column of times, as whole microseconds, so that comparisons are exact."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.calendars import read_time
from calibration.errors import InputError, shown
from calibration.features import as_arrow
from calibration.features.arrow_columns import family
from calibration.spelling import MISSING_WORDS, key_text
from calibration.timing import MICROSECONDS_A_DAY, Horizon

NO_TIME = (*MISSING_WORDS, "nat")
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_LAST_WITH_ZONE = 9 * 10**15  # pandas knows a zone's rules only this far from 1970


@dataclass(frozen=True)
class Moments:
    """Microseconds since 1970: in UTC where a value `is_instant`, and else on a wall clock.

    A missing time is 0, and not `is_known`. `zone` is the column's own, if it names one.
    """

    microseconds: np.ndarray
    is_known: np.ndarray
    is_instant: np.ndarray
    zone: tzinfo | None = None

    @classmethod
    def of(cls, column: pd.Series, name: str) -> Self:
        """Read a column of any type. Raise for the first value that is no time."""
        if column.dtype != object and not isinstance(column.dtype, pd.CategoricalDtype):
            array = as_arrow(column)
            if family(array.type) == "time" and not pa.types.is_dictionary(array.type):
                return cls._of_timestamps(array)
            if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
                column = array.to_pandas()
        try:
            index, distinct = pd.factorize(column)
        except (TypeError, NotImplementedError):  # lists and the like
            raise unreadable(name, column.dropna().iloc[0]) from None
        values = distinct.tolist()
        # The last line stands for a missing value, whose index is -1.
        read = [moment_of(value, name) for value in (*values, "")]
        microseconds, is_known, is_instant = np.array(read, np.int64).T
        zones = {getattr(value, "tzinfo", None) for value in values} - {None}
        zone = next(iter(zones)) if len(set(map(str, zones))) == 1 else None
        return cls(microseconds[index], is_known[index] > 0, is_instant[index] > 0, zone)

    @classmethod
    def _of_timestamps(cls, array: pa.Array) -> Self:
        zone = None
        if pa.types.is_timestamp(array.type) and array.type.tz:
            zone = array[:0].to_pandas().dt.tz
        is_known = np.asarray(array.is_valid())
        microseconds = array.to_numpy(zero_copy_only=False).astype("M8[us]").astype(np.int64)
        return cls(microseconds * is_known, is_known, is_known & (zone is not None), zone)

    def wall(self, zone: tzinfo | None, after: Horizon | None = None) -> np.ndarray:
        """Give what the clock of a zone shows at each time, or a horizon later."""
        wall = self.microseconds
        if self.is_instant.any():
            wall = wall + self.is_instant * _offsets(wall, zone)
        return wall if after is None else after.ends_in_microseconds(wall)

    def instants(self, zone: tzinfo | None) -> np.ndarray:
        """Give each time in UTC. One with no zone is on this zone's clock."""
        if self.is_instant.all():
            return self.microseconds
        return np.where(self.is_instant, self.microseconds, in_utc(self.microseconds, zone))


def in_utc(wall: np.ndarray, zone: tzinfo | None) -> np.ndarray:
    """Give the instants at which a zone's clock shows these times, as Java's library does.

    A time that stands twice is the first. One that the clock skips moves on by the skip's length.
    """
    before = _offsets(wall - MICROSECONDS_A_DAY, zone)
    after = _offsets(wall + MICROSECONDS_A_DAY, zone)
    fits_before = _offsets(wall - before, zone) == before
    fits_after = _offsets(wall - after, zone) == after
    return wall - np.where(fits_after & ~fits_before, after, before)


def _offsets(instants: np.ndarray, zone: tzinfo | None) -> np.ndarray:
    """Give how far a zone's clock is ahead of UTC at each instant. No zone is UTC."""
    if zone is None:
        return np.zeros_like(instants)
    instants = instants.clip(-_LAST_WITH_ZONE, _LAST_WITH_ZONE)
    local = pd.DatetimeIndex(instants.astype("M8[us]"), tz=UTC).tz_convert(zone)
    return local.tz_localize(None).to_numpy("M8[us]").astype(np.int64) - instants


def moment_of(value: object, name: str) -> tuple[int, bool, bool]:
    """Give one value's microseconds, whether it is known, and whether it is an instant."""
    if isinstance(value, pd.Period):
        value = value.start_time
    if isinstance(value, pd.Timestamp):
        time = value.to_pydatetime(warn=False)
    elif isinstance(value, datetime):
        time = value
    elif isinstance(value, date):
        time = datetime(value.year, value.month, value.day)
    else:
        text = key_text(value)
        if text.lower() in NO_TIME:
            return 0, False, False
        try:
            time = read_time(text)
        except (ValueError, OverflowError):
            raise unreadable(name, text) from None
    offset = time.utcoffset()
    since_1970 = time.replace(tzinfo=None) - _EPOCH - (offset or timedelta())
    return since_1970 // _MICROSECOND, True, offset is not None


def unreadable(name: str, value: object) -> InputError:
    """Make the error for a value that is no time, or could be several."""
    return InputError(
        f"Time column {shown(name)} holds {shown(value)}, which cannot be read as one sure time.\n"
        "Give dates, timestamps, or text with the year first, such as 2024-03, 2024-03-01 or "
        "2024-03-01T09:30+01:00. For a CSV file, the option dateFormat or timestampFormat names "
        "another form, as in input.options.dateFormat=dd/MM/yyyy. A table of labels or events has "
        "its own, under label_input.options."
    )
