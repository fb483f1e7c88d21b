"""What `evaluate` asks of a table, on either engine. Only totals come to the driver."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import add, or_

import numpy as np
import pandas as pd

from calibration.engines import Expression, Expressions, Frame
from calibration.measures.labels import LabelCodes, is_bad_weight
from calibration.measures.reliability import cells, ranking, repeats, weak_spots
from calibration.measures.reliability import curve as totals
from calibration.measures.reliability.cells import Grid
from calibration.measures.reliability.comparing import FIGURES, POWERS, Influences
from calibration.measures.reliability.curve import Curve
from calibration.measures.reliability.scan import MOST_TOTALS, Fault, Measured, Scanned, TotalsQuery
from calibration.parts.seen import UNMARKED, Tally

# Spark's fast hash table looks at a key's slot and the next, and else falls back to a slow table.
# It adds the last key to the hash as it is, so consecutive cells of one label would fill a run of
# slots and push out the other label's. Multiplying the cells by 3 leaves free slots between them.
_CELL_SPACING = 3


class Queries:
    """`labelled` has the label and the predictions. Making one checks that those are numbers."""

    def __init__(self, labelled: Frame, query: TotalsQuery) -> None:
        self._labelled, self.query, self._math = labelled, query, labelled.math
        self._segments = [f"segment{place}" for place in range(len(query.segment_columns))]
        self._counts = {"column": len(query.columns), "by": max(len(query.by), 1)}
        self._n_scanned = len(query.columns)
        self._predictions = {
            f"prediction{place}": self._prediction(name)
            for place, name in enumerate(filter(None, query.columns.values()))
        }
        self._marked_column = 0  # each row is counted by its marks in this column alone

    def _prediction(self, name: str) -> Expression:
        number = self._labelled.number(name)
        return 1.0 - number if name in self.query.turned else number

    def _rows(self, more: Expressions) -> Frame:
        """A row that `lacks` one prediction is left out for all, so that they stay comparable."""
        table, query = self._labelled, self.query
        return table.select(
            {
                "label": table.value(query.outcome.label),
                "weight": table.number(query.outcome.weight),
                "lacks": reduce(or_, map(self._math.is_missing, self._predictions.values())),
                **dict(zip(self._segments, map(table.value, query.segment_columns), strict=True)),
                **self._predictions,
                **more,
            }
        )

    def _of_column(self, rows: Frame) -> Frame:
        """With the `prediction` of the row's `column`."""
        found = self._math.choose(rows["column"], [rows[one] for one in self._predictions])
        return rows.select({"prediction": found}, keep=True)

    def _with_label(self, rows: Frame, classes: LabelCodes) -> Frame:
        """The labelled rows, with `positive` as 0 or 1."""
        rows = rows.where(self._math.is_in(rows["label"], [*classes.code]))
        positive = self._math.where(self._math.is_in(rows["label"], classes.positives), 1.0, 0.0)
        return rows.select({"positive": positive}, keep=True)

    def scan(self, grid: Grid) -> Scanned | None:
        """The totals of each cell. None means that there were more than `MOST_TOTALS`."""
        query, n_columns = self.query, self._n_scanned
        # Keys that cannot vary stay out of the hash table, which is where the time goes.
        by = ["by"] if len(query.by) > 1 else []
        marks = {
            f"mark{place}": self._labelled.number(name)
            for place, name in enumerate(query.marks.values())
        }

        def by_cell(rows: Frame) -> Frame:
            rows = self._in_cells(self._of_column_and_segment(rows), grid, self._fault)
            prediction, weight = rows["prediction"], rows["weight"]
            after = rows["prediction1"] if n_columns == 2 else None
            sums = totals.terms(
                prediction, weight if query.outcome.weight else None, after, self._math
            )
            shown = self._math.where(rows["fault"] == Fault.BAD_WEIGHT.value, weight, prediction)
            # One key holds the cell and the column, unless a cut cell's number needs every bit.
            packed = (rows["cell"] * n_columns + rows["column"]) * _CELL_SPACING
            last = ["column", "cell"] if grid.cuts else ["packed"]
            rows = rows if grid.cuts else rows.select({"packed": packed}, keep=True)
            is_counted = (rows["column"] == self._marked_column) & (rows["by"] == 0)
            masked = {key: self._math.where(is_counted, rows[key], UNMARKED) for key in marks}
            rows = rows.select(masked, keep=True) if marks else rows
            return rows.totals([*by, *self._segments, *marks, "label", *last], sums, shown)

        found = self._rows(marks).collect(
            by_cell, self._counts | {"column": n_columns}, MOST_TOTALS
        )
        if len(found) == MOST_TOTALS:
            return None
        if not grid.cuts:
            found["cell"], found["column"] = divmod(found.pop("packed") // _CELL_SPACING, n_columns)
        found = found if by else found.assign(by=0)
        is_counted = (found["column"] == self._marked_column) & (found["by"] == 0)
        return Scanned(
            found, found.loc[is_counted & (found["cell"] >= 0), [*marks, "label", "rows"]]
        )

    def tallies(self, measured: Measured) -> dict[str, list[Tally]]:
        """Count the rows that were used by each model's mark and their class."""
        marks = measured.marks.assign(code=self._codes(measured))
        found = {}
        for place, name in enumerate(self.query.marks):
            counts = marks.groupby([f"mark{place}", "code"])["rows"].sum()
            found[name] = [Tally(int(mark), code, rows) for (mark, code), rows in counts.items()]
        return found

    def least_auc(self, curves: Mapping[str, Curve], name: str) -> float | None:
        """Give a low estimate of the AUC of one of the report's columns, if it has one."""
        with np.errstate(invalid="ignore", divide="ignore"):
            low, _ = ranking.auc_interval(curves[name])
        return None if np.isnan(low) else low

    def _codes(self, measured: Measured) -> pd.Series:
        """Give the class of each line of the marks, or NaN for one with no label."""
        return measured.marks["label"].map(measured.classes.code.get)

    def totals_by_unit(
        self,
        classes: LabelCodes,
        bins: Mapping[str, np.ndarray],
        influences: Influences,
        chances: Influences | None,
    ) -> pd.DataFrame:
        """What `DesignEffects` is made from, under the keys `column`, `by` and the segments'.

        For each binning, `bins` has those of all columns' cells, end to end; or -1 for no bin.
        With `chances`, the totals are estimated from a sample of the units. A unit may lie in
        many segments, so the whole table is added up by itself, under the `by` after the last.
        """
        math, binnings = self._math, list(bins)
        by_cell = pd.concat(table.assign(column=n) for n, table in influences.tables.items())
        by_cell = by_cell.assign(**{f"bin_{name}": bins[name] for name in bins})

        def by_bin(rows: Frame) -> Frame:
            rows = self._in_cells(self._of_column_and_segment(rows), influences.grid)
            rows = rows.looked_up(by_cell, ["column", "cell"])
            prediction = rows["prediction"]
            inside = -math.least(-math.least(prediction, 1 - repeats.NEAREST), -repeats.NEAREST)
            logit = math.log(inside / (1 - inside))
            terms = repeats.row_terms(
                prediction, logit, rows["positive"], rows["weight"], _influence(rows, "auc")
            )
            place = math.choose(rows["binning"], [rows[f"bin_{name}"] for name in binnings])
            rows = rows.select({"bin": place, **terms}, keep=True)
            rows = rows.where(rows["bin"] >= 0)
            keys = ["column", "by", *self._segments, "binning", "bin"]
            units = rows.totals(
                [*keys, "unit"], {name: rows[name] for name in [*terms, "stands_for"]}
            )
            sums = repeats.unit_terms(units, units["rows"])
            stands_for = units["stands_for"] / units["rows"]
            return units.totals(keys, {name: stands_for * sums[name] for name in sums})

        if chances:
            rows = self._drawn_units(classes, chances)
        else:
            rows = self._used(classes, by_unit=True).select({"stands_for": 1.0}, keep=True)
        counts = self._counts | {"by": len(self.query.by) + 1, "binning": len(binnings)}
        found = rows.collect(by_bin, counts)
        return found.assign(binning=np.array(binnings)[found["binning"]])

    def _drawn_units(self, classes: LabelCodes, chances: Influences) -> Frame:
        """Draw rows, and then take their whole units. Each `stands_for` one over its chance.

        A row with no id cannot be found again, so it is always taken.
        """
        math, has_id = self._math, self._labelled.key(self.query.outcome.units) != ""
        used = self._used(classes, by_unit=True, more={"has_id": has_id})

        def with_chance(rows: Frame) -> Frame:
            rows = self._by_column(
                rows, chances, lambda rows: {"chance": rows["weight"] * _influence(rows, "chance")}
            )
            chance = reduce(add, (rows[f"chance_of_{place}"] for place in chances.tables))
            return rows.select({"chance": math.least(chance, 1 - repeats.NEAREST)}, keep=True)

        rows = with_chance(used)
        drawn = rows.where(rows["has_id"] & (rows.random() < rows["chance"]))
        units = drawn.select({"unit": drawn["unit"]}).collect().drop_duplicates()
        rows = used.looked_up(units.assign(drawn=1.0), ["unit"])
        rows = with_chance(rows.where((rows["drawn"] > 0) | ~rows["has_id"]))
        missed = np.e ** rows.sum_within(rows["unit"], math.log(1 - rows["chance"]))
        return rows.select(
            {"stands_for": math.where(rows["has_id"], 1 / (1 - missed), 1.0)}, keep=True
        )

    def paired_moments(
        self, classes: LabelCodes, influences: Influences, *, by_unit: bool
    ) -> np.ndarray:
        """Of the later columns' differences from the first, as `comparing.compare` takes them."""
        rows = self._used(classes, by_unit=by_unit)
        rows = self._by_column(
            rows, influences, lambda rows: {one: _influence(rows, one) for one in FIGURES}
        )
        first, *later = influences.tables
        differences = {
            f"{figure}_by_{place}": rows[f"{figure}_of_{place}"] - rows[f"{figure}_of_{first}"]
            for place in later
            for figure in FIGURES
        }
        if by_unit:
            rows = rows.totals(["unit"], differences)
            differences = {name: rows[name] for name in differences}
        squares = {name: one * one for name, one in differences.items()}  # the JVM's `pow` is slow
        sums = {
            f"{name}_{power}": term
            for name, square in squares.items()
            for power, term in zip(POWERS, (square, square * square), strict=True)
        }
        found = rows.totals([], sums).collect()[list(sums)]
        return found.to_numpy(float).reshape(-1, len(FIGURES), len(POWERS))

    def _by_column(
        self, rows: Frame, by_cell: Influences, found: Callable[[Frame], Expressions]
    ) -> Frame:
        """With `NAME_of_PLACE` for all that is `found` once a column's cell has been looked up."""
        for place, table in by_cell.tables.items():
            rows = self._of_column(rows.select({"column": place}, keep=True))
            rows = self._in_cells(rows, by_cell.grid).looked_up(table, ["cell"])
            named = {f"{name}_of_{place}": one for name, one in found(rows).items()}
            rows = rows.select(named, keep=True)
        return rows

    def migration(self, classes: LabelCodes, bounds: Mapping[int, Sequence[float]]) -> pd.DataFrame:
        """Rows by their grades in the first of these columns and in each `later` one."""
        math, rows = self._math, self._used(classes, by_unit=False)
        first, *later = (math.count_below(bounds[n], rows[f"prediction{n}"]) for n in bounds)

        def by_grades(rows: Frame) -> Frame:
            rows = rows.select({"to": math.entry(rows["grades"], rows["later"])}, keep=True)
            return rows.totals(["later", "from", "to"], {"positives": rows["positive"]})

        rows = rows.select(
            {"from": first, "grades": math.listed(later), "positive": rows["positive"]}
        )
        return rows.collect(by_grades, {"later": len(later)})

    def slice_totals(
        self,
        classes: LabelCodes,
        place: int,
        slices: str,
        width: int,
        whole: Curve,
        *,
        by_unit: bool,
    ) -> pd.DataFrame:
        """`rows` and the sums of `weak_spots.terms` for one column, by each of a row's `slices`."""
        rows = self._used(classes, by_unit=by_unit, more={"slices": self._labelled.lists(slices)})
        terms = weak_spots.terms(
            rows[f"prediction{place}"], rows["positive"], rows["weight"], whole
        )
        if by_unit:
            of_unit = (
                rows.sum_within(rows["unit"], term) for term in (weak_spots.residual(terms), 1)
            )
            terms |= weak_spots.unit_terms(terms, *of_unit)

        def by_slice(rows: Frame) -> Frame:
            rows = rows.select(
                {"slice": self._math.entry(rows["slices"], rows["feature"])}, keep=True
            )
            return rows.totals(["slice"], {name: rows[name] for name in terms})

        found = rows.select({"slices": rows["slices"], **terms}).collect(
            by_slice, {"feature": width}
        )
        return found.set_index("slice")

    def _used(
        self, classes: LabelCodes, *, by_unit: bool, more: Expressions | None = None
    ) -> Frame:
        """The rows that count in a report."""
        unit = {"unit": self._labelled.unit(self.query.outcome.units)} if by_unit else {}
        rows = self._rows({**unit, **(more or {})})
        return self._with_label(rows.where(~rows["lacks"] & (rows["weight"] > 0)), classes)

    def _of_column_and_segment(self, rows: Frame) -> Frame:
        """Also with only the segments of the row's `by`, and with none after the last."""
        math, query, found = self._math, self.query, {}
        for key, name in zip(self._segments, query.segment_columns, strict=True):
            choices = [rows[key] if name in by else None for by in query.by]
            found[key] = math.choose(rows["by"], [*choices, None])
        return self._of_column(rows.select(found, keep=True) if found else rows)

    def _fault(self, rows: Frame) -> Expression:
        math, prediction, weight = self._math, rows["prediction"], rows["weight"]
        reasons = {
            Fault.OUT_OF_RANGE: (prediction < 0) | (prediction > 1),
            Fault.BAD_WEIGHT: is_bad_weight(weight),
            Fault.NULL_PREDICTION: rows["lacks"],
            Fault.NULL_WEIGHT: math.is_missing(weight),
            Fault.ZERO_WEIGHT: weight == 0,
        }
        return math.first_that_holds({fault.value: test for fault, test in reasons.items()}, 0)

    def _in_cells(
        self, rows: Frame, grid: Grid, fault: Callable[[Frame], Expression] | None = None
    ) -> Frame:
        """With the `cell` of the `prediction`. A `fault` stands in the place of a row's cell."""
        math, rows = self._math, rows.select({"fault": fault(rows) if fault else 0}, keep=True)

        def placed(rows: Frame, cell: Expression) -> Frame:
            return rows.select(
                {"cell": math.where(rows["fault"] < 0, rows["fault"], cell)}, keep=True
            )

        rows = placed(rows, cells.cell(rows["prediction"], grid, math))
        for cuts in grid.cuts:
            rows = rows.looked_up(cuts, ["column", "cell"])
            rows = placed(
                rows, cells.cut(rows["cell"], rows["prediction"], rows["low"], rows["scale"], math)
            )
        return rows


def _influence(rows: Frame, figure: str) -> Expression:
    """Of rows that have looked up their table of `Influences`."""
    return rows["weight"] * rows.math.where(
        rows["positive"] > 0, rows[f"{figure}1"], rows[f"{figure}0"]
    )
