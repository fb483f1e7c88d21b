"""Scan a table, refuse what must stop a run, and make the curves of the whole and its segments.

One scan is usually enough. There is another where the totals are too many to keep, with wider
cells; or where distinct predictions crowd the cells so that AUC is in doubt, with finer ones.
"""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.errors import InputError, counted, option, shown
from calibration.measures import labels
from calibration.measures.reliability import cells, ranking, scan, segments
from calibration.measures.reliability.cells import Cut, Grid
from calibration.measures.reliability.curve import Curve
from calibration.measures.reliability.query import Fault, Query, Rows, codes_of
from calibration.measures.reliability.scan import Scanned
from calibration.measures.reliability.timed import fitted_column
from calibration.measures.states import factorize
from calibration.measures.unit_sample import SampledRows
from calibration.outcome import NO_WEIGHT
from calibration.parts.seen import Tally
from calibration.settings.grades import Grades

MIGRATION_COLUMNS = ("first", "second", "from_grade", "to_grade", "rows", "positives")
# Adds up a function's states over all batches of the table. An empty table gives None.
Fold = Callable[[Callable[[pa.Table], Scanned]], Scanned | None]
_WHOLE_CLASS = 10  # rows. Fewer may all lack their weight by chance.
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class Group:
    """The whole table, where `by` is None, or one segment, with its curves by their names.

    `by` and `value` are as a report writes them. `columns` and `values` are their parts.
    """

    by: str | None
    value: str | None
    curves: dict[str, Curve]
    columns: tuple[str, ...] = ()
    values: segments.Values = ()

    @property
    def rows(self) -> int:
        return int(next(iter(self.curves.values())).rows.sum())


@dataclass(frozen=True)
class Measured:
    """What a scan has found. The first of the `groups` is the whole table.

    `excluded` counts the rows that were left out, by the reason. `assumed_negative` counts those
    that found no label, and were given one.
    """

    query: Query
    scanned: Scanned
    groups: list[Group]
    classes: labels.LabelCodes
    excluded: dict[str, int]
    assumed_negative: int

    @property
    def whole(self) -> dict[str, Curve]:
        return self.groups[0].curves

    @property
    def table_rows(self) -> int:
        """The number of all rows, with those that were left out."""
        return int(np.sum(self.scanned.counts["labels", ""].lines["rows"].to_numpy()))

    @property
    def auc_error_bound(self) -> float:
        """How far the order of the rows within cells could move any curve's AUC."""
        curves = (curve for group in self.exact(self.groups) for curve in group.curves.values())
        return max(ranking.auc_error_bound(curve).sum() for curve in curves)

    def exact(self, groups: Sequence[Group]) -> list[Group]:
        """Keep the groups whose AUC must be within its tolerance, even if that takes another scan.

        Nobody has asked for the periods that come from a time. So a large table is not read again
        for one of those, unless its AUC could be off by ten times as much.
        """
        timing = self.query.timing
        if timing is None or (self.query.keeps_sample and self.sample.is_complete):
            return list(groups)

        def is_close_enough(group: Group) -> bool:
            bounds = [ranking.auc_error_bound(curve).sum() for curve in group.curves.values()]
            return group.by in timing.segment_columns and max(bounds) < 10 * ranking.AUC_TOLERANCE

        return [group for group in groups if not is_close_enough(group)]

    @cached_property
    def sample(self) -> SampledRows:
        """The labelled rows that the scan kept, with their whole units."""
        assert self.scanned.sample
        return self.scanned.sample.sampled_rows()

    @property
    def has_repeats(self) -> bool:
        """Whether some units have several rows."""
        return bool(self.query.outcome.units) and self.sample.has_repeats

    def sampled_curves(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Give the sampled rows' predictions, and their labels as 0 or 1, by each curve's name."""
        codes = _curve_codes(self.query, self.classes)
        curves = Rows(self.query, self.sample.rows).curves()
        return {name: (prediction, codes_of(label, codes)) for name, prediction, label in curves}

    def _counts(self, kind: str, name: str) -> pd.DataFrame:
        """Give some of `Scanned.counts`, with the label as its code."""
        lines = self.scanned.counts[kind, name].merged()
        code = codes_of(lines["label"], self.classes.code)
        return lines.drop_columns("label").to_pandas().assign(label=code)

    def tallies(self, model: str, *, only_later: bool = False) -> list[Tally]:
        """Count the rows, or those after its last fit, by a model's mark and their class."""
        counts = self._counts("marks", model)
        if only_later:
            counts = counts[~counts["fitted"]]
        by_mark = counts.groupby(["mark", "label"])["rows"].sum()
        return [Tally(int(mark), code, rows) for (mark, code), rows in by_mark.items()]

    def fitted_rows(self, model: str) -> dict[segments.Values, int]:
        """Count each period's rows that are no later than a model's last fit."""
        lines = self.scanned.counts["fitted", model].merged()
        fitted = np.asarray(lines["fitted"])
        by_period = segments.by_segment(lines, [str(self.query.over)])
        return {values: int(fitted[index].sum()) for values, index in by_period.items()}

    def later_than(self, until: float) -> Group:
        """Give the rows after a model's last fit. There must be some."""
        for group in self.groups:
            if (group.by, group.value) == (fitted_column(until), "0"):
                return group
        return self.groups[0]

    def confusion(self) -> pd.DataFrame | None:
        """Count the rows by their class and their likeliest one, if there are several classes."""
        if not self.query.outcome.judges_several:
            return None
        classes, rows = self.classes.names, []
        pairs = list(product(range(len(classes)), repeat=2))
        for name in self.query.columns:
            counts = self._counts("confusion", name).groupby(["label", "likeliest"])["rows"].sum()
            rows += counts.reindex(pairs, fill_value=0).tolist()
        lines = product(self.query.columns, classes, classes)
        return pd.DataFrame(lines, columns=["column", "label", "prediction"]).assign(rows=rows)

    def migration(self, grades: Mapping[str, Grades]) -> pd.DataFrame | None:
        """Count the rows that go from each grade of the first column to each of a later one."""
        if len(grades) < 2:
            return None
        first, *later = grades
        lines = []
        for second in later:
            counts = self._counts("migration", second)
            shape = len(grades[first].names), len(grades[second].names), 2
            by_label = np.zeros(shape, np.int64)
            np.add.at(by_label, (counts["from"], counts["to"], counts["label"]), counts["rows"])
            for start, end in np.ndindex(shape[:2]):
                moved = grades[first].names[start], grades[second].names[end]
                negatives, positives = by_label[start, end]
                lines.append((first, second, *moved, negatives + positives, positives))
        return pd.DataFrame(lines, columns=MIGRATION_COLUMNS)


def measure(fold: Fold, query: Query, grid: Grid) -> Measured:
    """Scan once, and again only if the cells turn out too many or too crowded."""
    measured = _scan(fold, query, grid)
    while measured is None:
        if grid.resolution < cells.FINE // 16:
            raise InputError(
                "There are too many segments, columns or label values for one report.\n"
                f"Check {option('label')}, or evaluate fewer "
                f"{option('by')} and {option('probability')} columns at a time."
            )
        _log.info("Too many totals for the driver: scanning again with wider cells")
        grid = grid.widened()
        measured = _scan(fold, query, grid)

    whole, groups = measured.groups[0], measured.groups
    while grid.can_be_cut:
        cuts = _cuts(measured.exact(groups))
        if cuts is None:
            break
        grid = replace(grid, cuts=(*grid.cuts, cuts))
        finer = _scan_again(fold, measured, grid)
        if finer is None:
            break
        groups = finer
        if _cuts([whole]):  # cuts for a segment's sake leave the whole table's figures as they are
            whole = groups[0]
    return replace(measured, groups=[whole, *groups[1:]])


def _scan_again(fold: Fold, measured: Measured, grid: Grid) -> list[Group] | None:
    """Give the groups under a finer grid. A table that the sample holds whole is not read again."""
    query = replace(measured.query, marks={}, keeps_sample=False)
    state_of = partial(Scanned.of, query, grid)
    if measured.query.keeps_sample and measured.sample.is_complete:
        scanned: Scanned | None = state_of(measured.sample.rows)
    else:
        _log.info("Many predictions lie close together: scanning again, for an exact AUC")
        scanned = fold(state_of)
    assert scanned
    return _groups(scanned, query, measured.classes)


def _scan(fold: Fold, query: Query, grid: Grid) -> Measured | None:
    """Scan once, refuse unusable labels, predictions or weights, and make the curves.

    Give None if the cells' totals number more than `MOST_TOTALS`.
    """
    scanned = fold(partial(Scanned.of, query, grid))
    if scanned is None:
        raise _no_rows(0, {})
    by_label = scanned.counts["labels", ""].merged()
    index, values = factorize(by_label["label"])
    rows, fault = np.asarray(by_label["rows"]), np.asarray(by_label["fault"])
    label_rows: Counter[object] = Counter()
    for value, count in zip(values, np.bincount(index, rows), strict=True):
        label_rows[value] += int(count)
    classes = labels.classify(list(label_rows.items()), query.outcome)
    _refuse_values(scanned, query)

    excluded: Counter[str] = Counter()
    for value, reason in classes.left_out.items():
        excluded[reason] += label_rows[value]
    code = codes_of(by_label["label"], classes.code)
    for reason_code in Fault:
        excluded[reason_code.name.lower()] = int(rows[(code >= 0) & (fault == reason_code)].sum())
    excluded = +excluded  # which drops the zeros
    if excluded.total() == label_rows.total():
        raise _no_rows(label_rows.total(), excluded)
    _refuse_weightless_class(code, fault, rows, query)

    groups = _groups(scanned, query, classes)
    if groups is None:
        return None
    scanned = replace(scanned, cells=None)  # the curves have them now
    assumed = label_rows[labels.ASSUMED_NEGATIVE]
    return Measured(query, scanned, groups, classes, dict(excluded), assumed)


def _curve_codes(query: Query, classes: labels.LabelCodes) -> Mapping[object, int]:
    """Give 1 for each label that the curves count as positive, and 0 for the negative ones."""
    return {False: 0, True: 1} if query.outcome.judges_several else classes.code


def _no_rows(n_rows: int, excluded: Mapping[str, int]) -> InputError:
    reasons = "".join(f", {count:,} {reason}" for reason, count in excluded.items())
    return InputError(
        f"There is no row to evaluate: the table has {counted(n_rows)}{reasons}.\n"
        f"Check the input, {option('where')} and the labels."
    )


def _refuse_values(scanned: Scanned, query: Query) -> None:
    """Refuse predictions that are no probabilities, and weights that are negative or infinite."""
    for name in query.read_curves:
        if ("refused", name) in scanned.counts:
            (outside,) = scanned.counts["refused", name].merged().to_pylist()
            example = outside["high"] if outside["high"] > 1 else outside["low"]
            raise InputError(
                f"Column {shown(name)} is outside [0, 1] in {counted(outside['rows'])}, "
                f"such as {example}.\n"
                "Evaluate a column of probabilities, "
                f"or make one from these scores with calibrate and {option('score-column')}."
            )
    if ("refused", "") in scanned.counts:
        (bad,) = scanned.counts["refused", ""].merged().to_pylist()
        raise labels.refuse_weights(str(query.outcome.weight), bad["rows"], bad["low"])


def _refuse_weightless_class(
    code: np.ndarray, fault: np.ndarray, rows: np.ndarray, query: Query
) -> None:
    """Refuse a weight that one class lacks altogether, as a loss that only defaults have."""
    is_weightless = np.isin(fault, [Fault.NULL_WEIGHT, Fault.ZERO_WEIGHT])
    for class_code in np.unique(code[code >= 0]):
        n_rows = rows[code == class_code].sum()
        if is_weightless[code == class_code].all() and n_rows >= _WHOLE_CLASS:
            raise InputError(
                f"Weight column {shown(query.outcome.weight)} is null or 0 in all "
                f"{counted(n_rows)} of one class, which leaves only the other.\n"
                f"Give every row a weight, or go without: {option('weight', NO_WEIGHT)}."
            )


def _groups(scanned: Scanned, query: Query, classes: labels.LabelCodes) -> list[Group] | None:
    """Make the curves of the whole table and of each segment, unless the totals are too many."""
    if scanned.cells is None:
        return None
    merged = {key: totals.merged() for key, totals in scanned.cells.items()}
    if sum(map(len, merged.values())) > scan.MOST_TOTALS:
        return None
    codes = _curve_codes(query, classes)
    whole: dict[str, Curve] = {}
    of_segments: dict[tuple[str, ...], dict[segments.Values, dict[str, Curve]]] = {}
    for (name, by), lines in merged.items():
        positive = codes_of(lines["label"], codes)
        if name not in whole:
            whole[name] = Curve(lines, positive)
        if not by:
            continue
        indices = segments.by_segment(lines, by)
        segments.check_count(by, len(indices), query.over)
        for values, index in indices.items():
            curves = of_segments.setdefault(by, {}).setdefault(values, {})
            curves[name] = Curve(lines.take(index), positive[index])

    groups = [Group(None, None, whole)]
    for by, by_values in of_segments.items():
        for values, title in segments.titles(list(by_values)).items():
            groups.append(Group(",".join(by), title, by_values[values], by, values))
    return groups


def _cuts(groups: Sequence[Group]) -> dict[str, Cut] | None:
    """Choose the fewest cuts that bring AUC's error bound to a quarter of its tolerance.

    The first group is the whole table. None means that no cell is too crowded.
    """
    cuts = {}
    for name, whole in groups[0].curves.items():
        parts = np.zeros(len(whole.cell))
        for group in groups:
            curve = group.curves[name]
            bound = ranking.error_bound(curve) if curve is whole else ranking.auc_error_bound(curve)
            if bound.sum() > ranking.AUC_TOLERANCE:
                wanted = np.sqrt(bound) * np.sqrt(bound).sum() / (ranking.AUC_TOLERANCE / 4)
                np.maximum.at(parts, np.searchsorted(whole.cell, curve.cell), wanted)
        is_crowded = parts > 1
        # A cell of few rows cannot become many cells, however finely it is cut.
        parts = np.where(whole.rows.sum(axis=0) <= 64, cells.PARTS, np.ceil(parts))
        scale = np.minimum(parts, cells.PARTS) / np.maximum(whole.high - whole.low, 1e-300)
        cuts[name] = Cut(whole.cell[is_crowded], whole.low[is_crowded], scale[is_crowded])
    return cuts if any(len(cut.cells) for cut in cuts.values()) else None
