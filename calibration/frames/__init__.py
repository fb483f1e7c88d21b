"""What the public functions need from a table. `local` does it for pandas, `spark` for Spark."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.evaluation.comparing import Influences
from calibration.evaluation.repeats import Edges
from calibration.evaluation.scan import Scanner, TotalsQuery
from calibration.frames.labels import Classes, Target
from calibration.frames.sample import Sample
from calibration.frames.split import EqualRows, SplitRule
from calibration.frames.units import Copies
from calibration.scoring import ModelSet


@dataclass(frozen=True)
class Join:
    """How labels that arrive later meet their rows. Names are each table's own spelling.

    `fill` is the label of a row that finds none. `carried` are the label table's columns that
    join the rows: the label, and perhaps the weight, which is 1 for a row that finds none. They
    replace the rows' own columns of those names.
    """

    row_keys: Sequence[str]
    label_keys: Sequence[str]
    carried: Sequence[str]
    fill: str


class Engine(Protocol):
    def column_names(self, table: Any) -> list[str]: ...

    def first_rows(self, table: Any, columns: Sequence[str], count: int) -> list[tuple[Any, ...]]:
        """A quick look, to refuse what would make a whole scan pointless."""

    def holds_rounded(self, table: Any, name: str) -> bool:
        """Whether a column holds floats that are too large to be ids."""

    def join_labels(self, table: Any, label_table: Any, join: Join) -> Any:
        """One row out for each row in, with the label as text."""

    def draw(
        self, table: Any, target: Target, features: Sequence[str], max_rows: int, seed: int
    ) -> Sample:
        """A bounded sample that does not depend on the order or partitioning of the rows."""

    def some_rows(
        self, table: Any, ids: Sequence[str], columns: Sequence[str], rate: float
    ) -> tuple[np.ndarray, pa.Table]:
        """A share of the rows, drawn in the same way: their ids as text, and these columns."""

    def refuse_words(self, table: Any, columns: Sequence[str]) -> None:
        """Refuse text in these columns of numbers, counted over the whole table."""

    def score(self, table: Any, scoring: ModelSet) -> Any:
        """The table with the models' columns added."""

    def scanner(self, table: Any, query: TotalsQuery) -> Scanner: ...

    def count_units(self, table: Any, by: Sequence[Sequence[str]]) -> list[int]:
        """For each set of columns, its distinct values. A row that has none counts by itself."""

    def ids_repeat(self, table: Any, ids: Sequence[str], n_rows: int) -> bool:
        """Whether ids stand more than once, often enough to matter."""

    def totals_by_id(
        self,
        table: Any,
        query: TotalsQuery,
        classes: Classes,
        edges: Sequence[Edges],
        influences: Influences,
    ) -> pd.DataFrame:
        """What `DesignEffects` is made from, under the keys `column`, `by` and the segments'."""

    def paired_moments(
        self,
        table: Any,
        query: TotalsQuery,
        classes: Classes,
        influences: Influences,
        *,
        by_id: bool,
    ) -> np.ndarray:
        """Of the later columns' differences from the first, as `comparing.compare` takes them."""

    def slice_totals(
        self,
        table: Any,
        query: TotalsQuery,
        classes: Classes,
        place: int,
        slices: str,
        factor: float,
        *,
        by_id: bool,
    ) -> pd.DataFrame:
        """`rows` and the sums of `weak_spots.terms` for one column, by each of a row's `slices`.

        With `by_id`, the sums of `weak_spots.unit_terms` too.
        """

    def equal_rows(self, table: Any, rule: SplitRule) -> EqualRows | None:
        """None where no rows have equal features, but for those of one id."""

    def split(self, table: Any, rule: SplitRule, copies: Copies | None) -> tuple[Any, Any]:
        """The training rows and the holdout. With no `copies`, each row's own key decides."""

    def distinct(self, table: Any, name: str, most: int) -> list[str]:
        """The first `most` of a column's values as text, in order, without null."""
