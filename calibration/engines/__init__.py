"""The few things that a job asks of a table, on pandas and on Spark.

A `Frame` reads a user's columns in one of six ways. Its verbs then take those columns, by name:
`fold` adds up a state over their batches, `count` groups them, and `draw` brings a sample to the
driver. All arithmetic on rows is in the states, under measures/.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import tzinfo
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.engines.joins import Join, Matches, Windows
from calibration.errors import InputError
from calibration.features.arrow_columns import Family
from calibration.measures.states import State
from calibration.timing import MOST_PERIODS, Horizon, Periods

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Table = TypeVar("Table")  # a Spark DataFrame or a pandas one
Column: TypeAlias = Any  # as an engine holds it: an array, or Spark's expression
Columns: TypeAlias = Mapping[str, Column]
BATCH_ROWS, BATCH_BYTES = 2**18, 2**24  # of a fold: enough to outweigh the adding of states
MOST_LABELS = 5000  # distinct values that are counted
MOST_DAYS = 4_000_000  # more than the years 1 to 9999 have


class Usability(StrEnum):
    """Whether training can use a row, as one letter. Of several faults, the first here counts."""

    TRAINING_PERIOD = "e"
    BAD_WEIGHT = "b"
    NULL_WEIGHT = "n"
    ZERO_WEIGHT = "z"
    NULL_SCORE = "s"
    USED = "u"


class Drawn(NamedTuple):
    """Rows on the driver. `untouched` has the same rows of the user's table, if that is pandas'.

    A draw at some rates gives each row's `draws`, and how many of the table's rows `equal` it.
    """

    table: pa.Table
    draws: np.ndarray | None = None
    equal: np.ndarray | None = None
    untouched: pd.DataFrame | None = None


class Frame(ABC):
    """A user's DataFrame, which is its `table`."""

    table: Any
    columns: list[str]

    @abstractmethod
    def family(self, name: str) -> tuple[Family, object]:
        """Give what a column can be read as, and its type."""

    # The ways to read a column.

    @abstractmethod
    def raw(self, name: str) -> Column:
        """Read a column in its own type."""

    @abstractmethod
    def value(self, name: str) -> Column:
        """Read a column in a type that Arrow can group by, and that keeps each value's spelling."""

    @abstractmethod
    def number(self, name: str | None) -> Column:
        """Read a column as doubles, or give ones for None. Text among numbers is refused."""

    @abstractmethod
    def time(self, name: str) -> Column:
        """Read a column as days since 1970 on the table's own clock. A missing time is null.

        On Spark that is the session's clock, and text takes a scan. Any non-time is refused.
        """

    @abstractmethod
    def day(self, name: str, zone: tzinfo | None = None, after: Horizon | None = None) -> Column:
        """Give the whole day on which each `time` falls, or the time a horizon after it.

        On pandas, `zone` is the clock in place of the column's own.
        """

    def has_time(self, name: str) -> Column:
        """Say which rows have a time. On Spark, the others get null."""
        return self.day(name) > -float("inf")

    @abstractmethod
    def zone(self, name: str) -> tzinfo | None:
        """Give the zone that a pandas column of times names. Spark has only its session's."""

    @abstractmethod
    def take_times_from(self, whole: Self) -> None:
        """Spare the scan of a text of times, as these rows all come from a frame that had it."""

    @abstractmethod
    def key(self, names: Sequence[str]) -> Column:
        """Read some columns as one text, which is "" for a row that has none of them."""

    @abstractmethod
    def unit(self, names: Sequence[str]) -> Column:
        """Read some columns as a 64-bit hash of their `key`, which is null where that is ""."""

    # Looking and adding up.

    @abstractmethod
    def fold(self, columns: Columns, state_of: Callable[[pa.Table], State]) -> State | None:
        """Add up the states of all batches of these columns, in one scan. No rows give None."""

    @abstractmethod
    def count(self, columns: Columns, most: int, lowest: Column = None) -> pd.DataFrame:
        """Count the `rows` of each combination of some texts, for at most so many combinations.

        With the numbers `lowest`, each also has their minimum, as `low`.
        """

    def tally(self, label: str) -> list[tuple[object, int]]:
        """Give the distinct values of a label, as text, and their numbers of rows."""
        counts = self.count({"label": self.key([label])}, MOST_LABELS)
        return list(zip(counts["label"], counts["rows"].tolist(), strict=True))

    def periods(self, name: str) -> tuple[Periods, np.ndarray]:
        """Give the periods of a column of times, and the number of rows in each."""
        time, day = self.time(name), self.day(name)
        counts = self.count({"time": day, "is_midnight": time == day}, MOST_DAYS).dropna()
        periods = Periods.of(counts["time"].to_numpy())
        if not counts["is_midnight"].all():
            periods = Periods.of_days(counts["time"].to_numpy())
            if counts["time"].nunique() <= MOST_PERIODS:
                exact = self.count({"time": time}, MOST_PERIODS + 2).dropna()
                if len(exact) <= MOST_PERIODS:
                    counts, periods = exact, Periods.of(exact["time"].to_numpy())
        index = periods.index(counts["time"].to_numpy())
        return periods, np.bincount(index, counts["rows"], len(periods)).astype(np.int64)

    @abstractmethod
    def count_units(self, names: Sequence[str]) -> int:
        """Count the distinct keys of these columns. A row with no key counts by itself."""

    @abstractmethod
    def first_rows(self, names: Sequence[str], count: int) -> list[tuple[str, ...]]:
        """Give the first rows as text, to refuse what would make a whole scan pointless."""

    @abstractmethod
    def holds_rounded(self, name: str) -> bool:
        """Say whether a column holds floats that are too large to be ids."""

    @abstractmethod
    def has_accents(self, names: Sequence[str]) -> bool:
        """Say whether a join must be told that these columns hold more than ASCII."""

    @abstractmethod
    def refuse_words(self, names: Sequence[str]) -> None:
        """Refuse text in these columns of numbers, counted over the whole table."""

    # Drawing rows.

    @abstractmethod
    def random_rows(self, columns: Columns, share: float) -> pa.Table:
        """Give about this share of the rows. It is quick, but depends on their order."""

    @abstractmethod
    def stratum(
        self, label: str, weight: str | None, scores: Sequence[str], is_early: Column = None
    ) -> Column:
        """Give each row a text for `draw`: its `Usability`, followed by its label's `key`.

        `is_early` marks the rows that are too old for a refresh.
        """

    @abstractmethod
    def draw(
        self,
        columns: Columns,
        stratum: Column,
        codes: Mapping[str, int],
        rates: Sequence[float] | None,
        seed: int,
    ) -> Drawn:
        """Give the rows whose stratum has one of the `codes`, with that as the column `code`.

        With a rate for each code, only rows whose `row_draws` lie below it are taken. Their order
        plays no part, but the engines hash differently, and so draw different samples.
        """

    @abstractmethod
    def thinned(self, share: float) -> Self:
        """Give about this share of the rows, which need not be the same ones in each scan."""

    @abstractmethod
    def where(self, condition: Column) -> Self:
        """Give the rows that meet a condition."""

    # Joining labels.

    @abstractmethod
    def mark(self, label: str, needed: Columns) -> Self:
        """Give the label as text. A row that fails a `needed` condition gets the first's key."""

    @abstractmethod
    def join_events(self, events: Self, join: Join, windows: Windows) -> Self:
        """Give one row for each row, with the label of the first event in its window.

        The classes are the join's `carried` column, and of events at one instant the first by its
        text counts. A row with no event gets the join's `fill`, and one with no key `UNLABELLED`.
        Every event must have a time.
        """

    @abstractmethod
    def count_matches(self, later: Self, join: Join) -> Matches:
        """Count what a join with this table of labels would do."""

    @abstractmethod
    def count_loose_keys(self, later: Self, join: Join) -> pd.DataFrame:
        """Count the loose keys, as `forms`, by how many exact keys stand for each.

        Those are `held` by the rows, `listed` among the labels, and in `both`.
        """

    @abstractmethod
    def join_labels(self, later: Self, join: Join) -> Self:
        """Give one row for each row, with the label as text. A key's labels must agree."""


def frame_of(table: object) -> Frame:
    """Wrap a user's DataFrame. A pandas one needs no pyspark."""
    if isinstance(table, pd.DataFrame):
        from calibration.engines.pandas import PandasFrame

        return PandasFrame(table)
    if type(table).__module__.startswith("pyspark.sql") and type(table).__name__ == "DataFrame":
        from calibration.engines.spark import SparkFrame

        return SparkFrame(cast("DataFrame", table))
    raise InputError(
        f"Expected a Spark or pandas DataFrame, but got {type(table).__name__}.\n"
        "Read a table first, as with spark.read.parquet(path)."
    )


def plain_errors(table: object) -> AbstractContextManager[None]:
    """Give a block in which bad input, and what a server lacks, are raised as an `InputError`."""
    if isinstance(frame_of(table).table, pd.DataFrame):
        return nullcontext()
    from calibration.spark.failures import unwrapping_input_errors

    return unwrapping_input_errors()


def refuse_stream(frame: Frame) -> None:
    """Refuse a stream, for a job that must see all of a table's rows."""
    if not isinstance(frame.table, pd.DataFrame) and frame.table.isStreaming:
        raise InputError("This DataFrame is a stream.\nHand over each batch, in foreachBatch.")


def refuse_changing(job: str) -> InputError:
    """Make the error for a table whose values differ from one scan to the next."""
    return InputError(
        f"The table's values changed between two scans, as those of a random UDF or of "
        f"current_timestamp() do, and {job} would lose or repeat rows.\n"
        "Save the table, or call localCheckpoint() on it, and use the result."
    )


def row_draws(hashes: np.ndarray, occurrence: np.ndarray, equal_rows: np.ndarray) -> np.ndarray:
    """Give each row a draw between 0 and 1, from a signed hash of all that it holds.

    Thinning takes rows and not ids, or most ids would arrive with their rare class alone. Equal
    rows share a hash, so their draws are spread evenly: any rate takes its share of them.
    """
    return np.asarray((hashes / 2.0**64 + 0.5 + occurrence) / equal_rows)
