"""A Spark column of times, as whole microseconds, so that comparisons are exact.

Spark reads ISO 8601 itself. Any other text goes through the function that pandas' columns do: on
the driver if there are few such texts, and else in the workers.
"""

from dataclasses import dataclass
from typing import Self

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.classic.shipping import ship_code
from calibration.engines.times_on_pandas import NO_TIME, Moments, moment_of, unreadable
from calibration.spark import compat
from calibration.spark.columns import family, key_text, named, trimmed
from calibration.timing import MICROSECONDS_A_DAY, Horizon

_FEW_TEXTS = 200
_DAY = "(?:[12][0-9]{3}|9999)-[0-9]{2}-[0-9]{2}"
_CLOCK = r"[T ](?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]{1,9})?"
_OFFSET = "(?:Z|[+-](?:0[0-9]|1[0-4])(?::?[0-5][0-9])?)"
_DAY_IN_DIGITS = r"\A((?:19|20)[0-9]{2})([0-9]{2})([0-9]{2})\z"


@dataclass(frozen=True)
class SparkMoments:
    """Microseconds since 1970: in UTC where a value `is_instant`, and else on a wall clock.

    `is_instant` is a plain True or False where it is the same for the whole column.
    """

    microseconds: Column
    is_instant: Column | bool

    @classmethod
    def of(cls, table: DataFrame, name: str) -> Self:
        """Read a column of any type. Text and numbers take a scan, which refuses any non-time."""
        kind, value = table.schema[name].dataType, named(name)
        if isinstance(kind, T.TimestampType):
            return cls(F.unix_micros(value), True)
        if isinstance(kind, T.DateType):
            return cls(_midnight(value), False)
        if isinstance(kind, T.TimestampNTZType):
            minutes = F.hour(value).cast("long") * 60 + F.minute(value)
            seconds = F.extract(F.lit("second"), value)
            clock = minutes * 60 * 10**6 + (seconds * 10**6).cast("long")
            return cls(_midnight(value.cast("date")) + clock, False)
        if family(kind) == "other":
            raise unreadable(name, kind.simpleString())
        text = trimmed(value) if family(kind) == "text" else key_text(table, name)
        return cls._of_texts(table, text, name)

    @classmethod
    def _of_texts(cls, table: DataFrame, text: Column, name: str) -> Self:
        from_iso, has_offset = _from_iso(text), _is(text, _DAY + _CLOCK + _OFFSET)
        other = F.when(from_iso.isNull() & ~F.lower(text).isin(*NO_TIME), text)
        forms = table.select(other.alias("other"), has_offset.alias("has_offset")).distinct()
        found = forms.limit(_FEW_TEXTS + 1).collect()
        texts = sorted({row["other"] for row in found} - {None})
        read = {text: moment_of(text, name) for text in texts}
        if len(found) > _FEW_TEXTS:
            ship_code(table.sparkSession)
            parsed = _parsed_in_workers(other, name)
            is_instant = F.when(from_iso.isNull(), parsed["is_instant"]).otherwise(has_offset)
            return cls(F.coalesce(from_iso, parsed["microseconds"]), is_instant)

        known = {text: time for text, (time, is_known, _) in read.items() if is_known}
        microseconds = from_iso
        if known:
            keys = F.array(*map(F.lit, known))
            times = F.array(*(F.lit(time).cast("long") for time in known.values()))
            looked_up = F.try_element_at(F.map_from_arrays(keys, times), text)
            microseconds = F.coalesce(from_iso, looked_up)
        instants = [text for text, (_, _, is_instant) in read.items() if is_instant]
        if instants:
            return cls(microseconds, has_offset | text.isin(instants))
        return cls(microseconds, has_offset if any(row["has_offset"] for row in found) else False)

    @property
    def has_zone(self) -> bool:
        """Whether any value may be an instant."""
        return self.is_instant is not False

    def wall(self, after: Horizon | None = None) -> Column:
        """Give what the session's clock shows at each time, or a horizon later."""
        moment = F.timestamp_micros(self.microseconds)
        on_clock = F.unix_micros(F.from_utc_timestamp(moment, F.current_timezone()))
        wall = self._either(on_clock, self.microseconds)
        if after is None:
            return wall
        if not after.months:
            return wall + after.days * MICROSECONDS_A_DAY
        day = F.date_from_unix_date(F.floor(wall / MICROSECONDS_A_DAY).cast("int"))
        return wall + _midnight(F.add_months(day, after.months)) - _midnight(day)

    def instants(self) -> Column:
        """Give each time in UTC. One with no zone is on the session's clock."""
        return self._either(self.microseconds, in_utc(self.microseconds))

    def _either(self, of_instant: Column, of_wall: Column) -> Column:
        if isinstance(self.is_instant, bool):
            return of_instant if self.is_instant else of_wall
        return F.when(self.is_instant, of_instant).otherwise(of_wall)


def in_utc(wall: Column) -> Column:
    """Give the first instant at which the session's clock shows a time."""
    return F.unix_micros(F.to_utc_timestamp(F.timestamp_micros(wall), F.current_timezone()))


def _midnight(day: Column) -> Column:
    return F.unix_date(day).cast("long") * MICROSECONDS_A_DAY


def _is(text: Column, pattern: str) -> Column:
    return text.rlike(rf"\A{pattern}\z")


def _from_iso(text: Column) -> Column:
    """Read the commonest forms of ISO 8601 with no regard to the session's zone, or give null."""
    with_dashes = F.regexp_replace(text, _DAY_IN_DIGITS, "$1-$2-$3")
    with_offset = (
        F.when(_is(text, _DAY), F.concat(text, F.lit("T00:00:00Z")))
        .when(_is(text, _DAY + _CLOCK), F.concat(text, F.lit("Z")))
        .when(_is(text, _DAY + _CLOCK + _OFFSET), text)
        .when(text.rlike(_DAY_IN_DIGITS), F.concat(with_dashes, F.lit("T00:00:00Z")))
    )
    return F.unix_micros(F.try_to_timestamp(with_offset))


def _parsed_in_workers(text: Column, name: str) -> Column:
    def parsed(texts: pd.Series) -> pd.DataFrame:
        moments = Moments.of(texts, name)
        microseconds = pd.arrays.IntegerArray(moments.microseconds, ~moments.is_known)
        return pd.DataFrame({"microseconds": microseconds, "is_instant": moments.is_instant})

    with compat.quietly():
        return F.pandas_udf(parsed, "microseconds long, is_instant boolean")(text)  # type: ignore[attr-defined]
