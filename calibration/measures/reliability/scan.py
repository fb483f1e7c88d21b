"""The state of `evaluate`'s scan. measured.py makes curves of it.

Which label is the positive one is known only once all labels have been seen. So the totals are
kept by the label as the table holds it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from calibration.measures.reliability.cells import Grid, terms
from calibration.measures.reliability.query import Fault, Query, Rows, is_outside
from calibration.measures.states import States, Totals
from calibration.measures.unit_sample import UnitSample

MOST_TOTALS = 6_000_000  # groups of the cells, over all curves and segments
# The name of a curve, and the columns of a segmentation; none for the whole table.
CurveBy = tuple[str, tuple[str, ...]]


@dataclass(frozen=True)
class Scanned:
    """All that a report needs to know of some rows.

    Attributes:
        counts: Small totals, by their kind and a name.
            `("labels", "")` counts all rows by `label` and `fault`.
            `("refused", NAME)` has the range of a curve's bad predictions, or of "" bad weights.
            The others count the labelled rows with no fault, by their `label` and:
            `("marks", MODEL)` their `mark` and whether they are `fitted` by their time,
            `("confusion", NAME)` their `likeliest` class, and `("migration", NAME)` their grades
            `from` the first prediction `to` this one.
            `("fitted", MODEL)` counts those rows by period, with how many are `fitted`.
        cells: The sums of `cells.terms` by segment, `label` and `cell`. None once there are more
            than `MOST_TOTALS`.
        sample: Some rows with their whole units, if the query asks for them.
    """

    counts: States[tuple[str, str], Totals]
    cells: States[CurveBy, Totals] | None
    sample: UnitSample | None

    @classmethod
    def of(cls, query: Query, grid: Grid, batch: pa.Table) -> Self:
        """Give the state of one batch, whose columns are those of `Rows`."""
        if query.timing:
            batch = query.timing.with_segments(batch)
        rows = Rows(query, batch)
        faults = rows.faults()
        counts = States(_refused(rows, faults))
        counts["labels", ""] = Totals.of({"label": batch["label"], "fault": faults})

        rows = rows.filter((faults == 0) & rows.has_label())
        counts.update(_counts_by_label(rows))
        sample = rows.sample() if query.keeps_sample else None
        return cls(counts, States(_cell_totals(rows, grid)), sample)

    def __add__(self, other: Self) -> Self:
        by_cell, sample = None, None
        if self.cells is not None and other.cells is not None:
            by_cell = self.cells + other.cells
            if sum(totals.n_groups for totals in by_cell.values()) > MOST_TOTALS:
                by_cell = None
        if self.sample and other.sample:
            sample = self.sample + other.sample
        return type(self)(self.counts + other.counts, by_cell, sample)


def _refused(rows: Rows, faults: np.ndarray) -> Iterator[tuple[tuple[str, str], Totals]]:
    """Give the number and the range of the values that stop a run, where there are any."""
    if faults.max(initial=0) < Fault.BAD_WEIGHT:
        return
    refused = {"": rows.weight[faults == Fault.BAD_WEIGHT]}
    for name, column in rows.query.read_curves.items():
        prediction = rows.prediction(column)
        refused[name] = prediction[is_outside(prediction)]
    for name, values in refused.items():
        if len(values):
            yield ("refused", name), Totals.of({"all": np.zeros(len(values))}, ranged=values)


def _counts_by_label(rows: Rows) -> Iterator[tuple[tuple[str, str], Totals]]:
    query, label = rows.query, rows.table["label"]
    for model in query.marks:
        marks = {"mark": rows.table[f"mark:{model}"], "fitted": rows.is_fitted(model)}
        yield ("marks", model), Totals.of({"label": label, **marks})
    for model in query.timing.fitted_until if query.timing else ():
        period = {f"segment:{query.over}": rows.table[f"segment:{query.over}"]}
        fitted = rows.is_fitted(model).astype(np.int64)
        yield ("fitted", model), Totals.of(period, {"fitted": fitted})
    if query.outcome.judges_several:
        for name in query.columns:
            likeliest = rows.predictions(name).argmax(axis=0)
            yield ("confusion", name), Totals.of({"label": label, "likeliest": likeliest})
    if len(query.grade_bounds) > 1:
        grades = {
            name: np.searchsorted(bounds, rows.predictions(name)[0])
            for name, bounds in query.grade_bounds.items()
        }
        first, *later = grades
        for name in later:
            keys = {"label": label, "from": grades[first], "to": grades[name]}
            yield ("migration", name), Totals.of(keys)


def _cell_totals(rows: Rows, grid: Grid) -> Iterator[tuple[CurveBy, Totals]]:
    """Give each curve's totals in each segmentation. Any one of those adds up to the whole."""
    query = rows.query
    weight = rows.weight if query.outcome.weight else None
    after = None
    if len(query.read_curves) == 2:
        after = rows.prediction(list(query.read_curves.values())[1])
    for name, prediction, label in rows.curves():
        keys = {"label": label, "cell": grid.cell(prediction, name)}
        sums = terms(prediction, weight, after)
        after = None  # only the first curve is drawn against the second
        for by in query.by or [()]:
            segments = {f"segment:{column}": rows.table[f"segment:{column}"] for column in by}
            yield (name, by), Totals.of(segments | keys, sums, prediction)
