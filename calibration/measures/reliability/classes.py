"""Several classes as curves of two, all from one aggregation.

Each reported column gives a curve for each class against the rest, one for the probability of the
likeliest class and whether it came true, and one for the probability of the row's own class.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import pandas as pd

from calibration.engines import Expressions, Frame
from calibration.errors import InputError, counted, listed, option
from calibration.measures import labels
from calibration.measures.labels import LabelCodes
from calibration.measures.reliability.cells import Grid
from calibration.measures.reliability.curve import Curve
from calibration.measures.reliability.queries import Queries
from calibration.measures.reliability.scan import Measured, Scanned, TotalsQuery
from calibration.names import class_columns, folded
from calibration.spelling import SEPARATOR


@dataclass(frozen=True)
class ClassCurves:
    """Names the curves. `columns` has, for each name in the report, the table's column by class."""

    classes: Sequence[str]
    columns: Mapping[str, Sequence[str]]

    def of_each(self, name: str) -> list[str]:
        return class_columns(self.classes, name)

    def of_own(self, name: str) -> str:
        return name + SEPARATOR

    @property
    def all(self) -> dict[str, str]:
        """As `TotalsQuery.columns`. The likeliest class's curve has the column's own name."""
        read = (zip(self.of_each(name), self.columns[name], strict=True) for name in self.columns)
        derived = [*self.columns, *map(self.of_own, self.columns)]
        return {name: column for pairs in read for name, column in pairs} | dict.fromkeys(
            derived, ""
        )


class ClassQueries(Queries):
    """To the scan, the label is whether the row's class is the one that the curve is about.

    After the curves comes a made-up column for each confusion table, whose label is its cell.
    """

    def __init__(
        self,
        labelled: Frame,
        query: TotalsQuery,
        curves: ClassCurves,
        tally: Sequence[tuple[object, int]],
    ) -> None:
        super().__init__(
            labelled, replace(query, outcome=replace(query.outcome, classes=(), positive="1"))
        )
        self.curves, self._classes = curves, labels.classify(tally, query.outcome)
        self._n_scanned += len(curves.columns)
        self._marked_column = len(query.columns)  # the first confusion table's
        self._assumed = dict(tally).get(labels.ASSUMED_NEGATIVE, 0)
        self._excluded: dict[str, int] = {}
        for value, rows in tally:
            if reason := self._classes.left_out.get(value):
                self._excluded[reason] = self._excluded.get(reason, 0) + rows
        if not self._classes.code:
            raise InputError(
                f"There is no row to evaluate: none of {counted(sum(self._excluded.values()))} "
                "has a label.\n"
                f"Check the input, {option('where')} and the labels."
            )

    def _rows(self, more: Expressions) -> Frame:
        math, codes, count = self._math, self._classes.code, self._classes.count
        rows = super()._rows({"text": self._labelled.key([self.query.outcome.label]), **more})
        rows = rows.where(math.is_in(rows["text"], [*codes]))
        rows = rows.looked_up(
            pd.DataFrame({"text": codes.keys(), "code": codes.values()}), ["text"]
        )
        given = [rows[name] for name in self._predictions]
        lists = [math.listed(given[start : start + count]) for start in range(0, len(given), count)]
        likeliest, code = [*map(math.place_of_largest, lists)], rows["code"]
        derived = [*map(math.entry, lists, likeliest), *(math.entry(one, code) for one in lists)]
        about = [*range(count)] * len(lists) + likeliest + [code] * len(lists)
        return rows.select(
            {
                "predictions": math.listed([*given, *derived, *[0.5] * len(lists)]),
                "classes": math.listed([*about, *likeliest]),
            },
            keep=True,
        )

    def _of_column(self, rows: Frame) -> Frame:
        math, column = self._math, rows["column"]
        about = math.entry(rows["classes"], column)
        positive = math.where(about == rows["code"], 1, 0)
        cell = rows["code"] * self._classes.count + about
        found = {
            "prediction": math.entry(rows["predictions"], column),
            "positive": positive,
            "label": math.where(column < len(self.query.columns), positive, cell),
        }
        return rows.select(found, keep=True)

    def _with_label(self, rows: Frame, classes: LabelCodes) -> Frame:
        return rows

    def scan(self, grid: Grid) -> Scanned | None:
        if (scanned := super().scan(grid)) is None:
            return None
        totals, first, names = scanned.totals, len(self.query.columns), self._classes.names
        cells = totals[(totals["column"] >= first) & (totals["by"] == 0) & (totals["cell"] >= 0)]
        places = (cells["column"] - first) * len(names) ** 2 + cells["label"]
        confusion = pd.DataFrame(
            product(self.curves.columns, names, names), columns=["column", "label", "prediction"]
        )
        confusion["rows"] = (
            cells["rows"].groupby(places).sum().reindex(confusion.index, fill_value=0)
        )
        return Scanned(totals[totals["column"] < first], scanned.marks, confusion)

    def least_auc(self, curves: Mapping[str, Curve], name: str) -> float | None:
        of_each = [Queries.least_auc(self, curves, one) for one in self.curves.of_each(name)]
        known = [auc for auc in of_each if auc is not None]
        return sum(known) / len(known) if known else None

    def _codes(self, measured: Measured) -> pd.Series:
        return measured.marks["label"] // self._classes.count

    def completed(self, measured: Measured) -> Measured:
        """With the label's own classes, and the rows that had none."""
        return replace(
            measured,
            classes=self._classes,
            excluded=self._excluded | measured.excluded,
            assumed_negative=self._assumed,
        )


def require_sure_columns(classes: Sequence[str], present: Sequence[str], stem: str) -> None:
    """The label's own `classes` may lack one of published scores, and do not tell their order."""
    held = [name for name in present if folded(name).startswith(folded(f"{stem}_"))]
    alone = {folded(class_columns([name], stem)[0]) for name in classes}
    if len(held) > 2 and (unsure := [name for name in held if folded(name) not in alone]):
        raise InputError(
            f"The labels do not tell which class {listed(unsure)} is for.\n"
            f"List all of the classes with {option('classes')}, in the model's order."
        )
