"""The few things that a job needs from a table, on pandas and on Spark, side by side.

A `Frame` reads a user's columns as *expressions*: numpy arrays, or Spark's columns. `select` makes
a frame of those, and the other primitives work on that. So each formula is written once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.errors import InputError
from calibration.features.columns import Family

Table = TypeVar("Table")  # a Spark DataFrame or a pandas one
Expression: TypeAlias = Any  # or a plain number, the same in every row
Expressions: TypeAlias = Mapping[str, Expression]


@dataclass(frozen=True)
class Arithmetic:
    """The operations, beyond Python's operators, that formulas need."""

    sqrt: Callable[[Any], Any]
    log: Callable[[Any], Any]
    floor: Callable[[Any], Any]  # gives 64-bit integers
    least: Callable[[Any, Any], Any]
    where: Callable[[Any, Any, Any], Any]
    is_missing: Callable[[Any], Any]
    is_in: Callable[[Any, list[Any]], Any]
    count_below: Callable[[Sequence[float], Any], Any]  # how many rising bounds lie below a value
    listed: Callable[[Sequence[Any]], Any]  # makes a column of lists
    place_of_largest: Callable[[Any], Any]  # in a column of lists; the first among equals
    entry: Callable[[Any, Any], Any]  # of a column of lists, at a place

    def first_that_holds(self, conditions: Mapping[Any, Expression], otherwise: Any) -> Expression:
        for key, condition in reversed([*conditions.items()]):
            otherwise = self.where(condition, key, otherwise)
        return otherwise

    def pick(self, numbers: Sequence[float], place: Expression) -> Expression:
        return self.entry(self.listed(numbers), place)

    def choose(self, place: Expression, choices: Sequence[Expression]) -> Expression:
        found = choices[-1]
        for number in reversed(range(len(choices) - 1)):
            found = self.where(place == number, choices[number], found)
        return found


def _entry(lists: np.ndarray, place: Any) -> np.ndarray:
    differs_by_row = lists.ndim > 1 and np.ndim(place)
    return lists[np.arange(len(lists)), place] if differs_by_row else lists[..., place]


NUMPY = Arithmetic(
    sqrt=np.sqrt,
    log=np.log,
    floor=lambda values: np.floor(values).astype(np.int64),
    least=np.minimum,
    where=lambda test, yes, no: np.where(test, yes, no) if np.ndim(test) else yes if test else no,
    is_missing=np.isnan,
    is_in=lambda values, known: pd.Series(values, copy=False).isin(known).to_numpy(),
    count_below=np.searchsorted,
    listed=lambda columns: np.array(np.broadcast_arrays(*columns)).T,
    place_of_largest=lambda lists: lists.argmax(axis=1),
    entry=_entry,
)


class Join(NamedTuple):
    """How labels that arrive later meet their rows. Names are each table's own spelling.

    Attributes:
        carried: The label table's columns that join the rows: the label, and perhaps the weight.
            They replace the rows' own columns of those names.
        fill: The label of a row that finds none.
        as_times: For each key, whether it is read as a time, as the tables differ in its type.
        has_accents: Whether the labels' keys hold more than ASCII.
        is_loose: Whether keys are compared in lower case, and after `labels.LOOSENINGS`.
    """

    row_keys: Sequence[str]
    label_keys: Sequence[str]
    carried: Sequence[str]
    fill: str
    as_times: Sequence[bool]
    has_accents: bool
    is_loose: bool = False


class Drawn(NamedTuple):
    """Rows on the driver. `given` has the same rows of the user's table, if that is pandas'.

    A draw at a rate gives each row's `draws`, and how many rows of the frame are `equal` to it.
    """

    table: pa.Table
    draws: np.ndarray | None = None
    given: pd.DataFrame | None = None
    equal: np.ndarray | None = None


class Frame(ABC):
    """`table` is the engine's own DataFrame."""

    math: Arithmetic
    table: Any
    columns: list[str]

    # Read the user's columns.

    @abstractmethod
    def family(self, name: str) -> tuple[Family, object]:
        """What a column can be read as, and its type."""

    @abstractmethod
    def raw(self, name: str) -> Expression:
        """To be drawn as it is."""

    @abstractmethod
    def value(self, name: str) -> Expression:
        """To be grouped by."""

    @abstractmethod
    def lists(self, name: str) -> Expression: ...

    @abstractmethod
    def number(self, name: str | None) -> Expression:
        """Doubles; ones where there is no name. Text among them is refused."""

    @abstractmethod
    def key(self, names: Sequence[str]) -> Expression:
        """Columns as one text, which is "" for a row that has none of them."""

    @abstractmethod
    def join_key(self, names: Sequence[str], join: Join) -> Expression:
        """Spell one side's keys as the join compares them. A row that lacks any gets ""."""

    @abstractmethod
    def unit(self, names: Sequence[str]) -> Expression:
        """Equal for the rows of one key. A row that has none is alone."""

    @abstractmethod
    def random(self) -> Expression:
        """A seeded draw between 0 and 1 for each row. Unlike `draw`'s, it hangs on their order."""

    # Primitives.

    @abstractmethod
    def __getitem__(self, name: str) -> Expression: ...

    @abstractmethod
    def select(self, columns: Expressions, *, keep: bool = False) -> Self:
        """With `keep`, beside the columns of an earlier `select`."""

    @abstractmethod
    def where(self, condition: Expression) -> Self: ...

    @abstractmethod
    def stacked(self, other: Self) -> Self:
        """Give the rows of two frames that have selected the same columns."""

    @abstractmethod
    def looked_up(self, small: pd.DataFrame, keys: Sequence[str]) -> Self:
        """With the other columns of a small table, which are 0 where it lacks the keys."""

    @abstractmethod
    def totals(self, keys: Sequence[str], sums: Expressions, ranged: Expression = None) -> Self:
        """For each group its `rows` and `sums`, and the `low` and `high` of what is `ranged`."""

    @abstractmethod
    def sum_within(self, unit: Expression, term: Expression) -> Expression: ...

    @abstractmethod
    def collect(
        self,
        of_each: Callable[[Self], Self] | None = None,
        counts: Mapping[str, int] | None = None,
        most: int | None = None,
    ) -> pd.DataFrame:
        """Bring small results to the driver. Spark stops at `most`.

        `of_each` gets the rows once for every number below each of the `counts`, which stands in a
        column of that name. It must group by those columns, as Spark makes one scan of them all.
        """

    @abstractmethod
    def draw(self, rate: Expression = None, seed: int = 0) -> Drawn:
        """The rows whose `row_draws` lie below the rate, or all. Their order plays no part."""

    def tally(self, label: str) -> list[tuple[object, int]]:
        """The label's distinct values, as text, and their numbers of rows."""
        found = self.select({"label": self.key([label])}).totals(["label"], {})
        return [*found.collect(most=5000)[["label", "rows"]].itertuples(index=False, name=None)]

    # Steps that each engine takes in a way of its own.

    @abstractmethod
    def join_labels(self, later: Self, join: Join) -> Self:
        """Give one row for each row, with the label as text. A key's labels must agree."""

    @abstractmethod
    def has_accents(self, names: Sequence[str]) -> bool:
        """Whether `join_key` must be told that these columns hold more than ASCII."""

    @abstractmethod
    def first_rows(self, names: Sequence[str], count: int) -> list[tuple[str, ...]]:
        """A quick look, to refuse what would make a whole scan pointless."""

    @abstractmethod
    def ids_repeat(self, ids: Sequence[str], n_rows: int) -> bool:
        """Whether ids stand more than once, often enough to matter."""

    @abstractmethod
    def holds_rounded(self, name: str) -> bool:
        """Whether a column holds floats that are too large to be ids."""

    @abstractmethod
    def refuse_words(self, names: Sequence[str]) -> None:
        """Refuse text in these columns of numbers, counted over the whole table."""


def frame_of(table: Any) -> Frame:
    if isinstance(table, pd.DataFrame):
        from calibration.engines.pandas import PandasFrame

        return PandasFrame(table)
    if type(table).__module__.startswith("pyspark.sql") and type(table).__name__ == "DataFrame":
        from calibration.engines.spark import SparkFrame

        return SparkFrame(table)
    raise InputError(
        f"Expected a Spark or pandas DataFrame, but got {type(table).__name__}.\n"
        "Read a table first, as with spark.read.parquet(path)."
    )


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
    """A draw between 0 and 1 for each row, from a signed hash of all that it holds.

    Thinning takes rows and not ids, or most ids would arrive with their rare class alone. Equal
    rows share a hash, so their draws are spread evenly: any rate takes its share of them.
    """
    return np.asarray((hashes / 2.0**64 + 0.5 + occurrence) / equal_rows)
