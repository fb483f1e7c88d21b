"""Ask an engine for totals, sort out the rows that cannot count, and cut finer if needed.

Distinct predictions that share a cell bound AUC's error. Only where that bound passes the tolerance
are the crowded cells cut finer, and the table scanned again.
"""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
import pandas as pd

from calibration import limits
from calibration.errors import InputError, counted, option, shown
from calibration.measures import labels
from calibration.measures.reliability import cells, ranking
from calibration.measures.reliability.cells import Grid
from calibration.measures.reliability.curve import Curve
from calibration.measures.reliability.ranking import AUC_TOLERANCE
from calibration.measures.reliability.repeats import DesignEffects, Edges
from calibration.outcome import NO_WEIGHT, Outcome
from calibration.spelling import spell

MOST_TOTALS = 6_000_000
_WHOLE_CLASS = 10  # rows. Fewer may all lack their weight by chance.
_Segment = tuple[str | None, str | None, pd.DataFrame]  # by, value, totals
_log = logging.getLogger("leafcal")


class Fault(IntEnum):
    """Why a row has no cell. The first that applies stands in the cell's place."""

    OUT_OF_RANGE = -1
    BAD_WEIGHT = -2
    NULL_PREDICTION = -3
    NULL_WEIGHT = -4
    ZERO_WEIGHT = -5


@dataclass(frozen=True)
class TotalsQuery:
    """What to evaluate.

    Attributes:
        columns: The table's column for each prediction, by the report's name for it.
        marks: The table's column of `SeenMarks`, by the name of each model that has one.
        over: The column of periods, which also stands alone in `by`.
        turned: The table's columns that predict the other class, and so count as 1 minus that.
    """

    columns: dict[str, str]
    outcome: Outcome
    by: tuple[tuple[str, ...], ...] = ()
    marks: Mapping[str, str] = field(default_factory=dict)
    over: str | None = None
    turned: frozenset[str] = frozenset()

    @property
    def segment_columns(self) -> list[str]:
        return list(dict.fromkeys(name for group in self.by for name in group))


@dataclass(frozen=True)
class Scanned:
    """An engine's answer.

    `totals` has the keys `column` and `by` (places in the query), `segment0`... (the values of
    the `by` columns), `label` (as the table holds it) and `cell` (or a `Fault`). `marks` counts
    the `rows` that can be used by their `label`, and by `mark0`... for the query's `marks`.
    """

    totals: pd.DataFrame
    marks: pd.DataFrame
    confusion: pd.DataFrame | None = None


@dataclass(frozen=True)
class Group:
    """The whole table, where `by` is None, or one segment, with a curve for each column."""

    by: str | None
    value: str | None
    curves: dict[str, Curve]


@dataclass(frozen=True)
class Measured:
    groups: list[Group]
    classes: labels.LabelCodes
    excluded: dict[str, int]
    assumed_negative: int
    marks: pd.DataFrame
    grid: Grid
    confusion: pd.DataFrame | None = None  # of several classes

    @property
    def auc_doubt(self) -> float:
        return max(
            ranking.auc_doubt(curve).sum()
            for group in self.groups
            for curve in group.curves.values()
        )


def measure(scan: Callable[[Grid], Scanned | None], query: TotalsQuery, grid: Grid) -> Measured:
    """Scan once, and again while distinct predictions in one cell leave the ranking in doubt."""
    while (scanned := scan(grid)) is None:
        if grid.resolution < cells.FINE // 16:
            raise InputError(
                "There are too many segments, columns or label values for one report.\n"
                f"Check {option('label')}, or evaluate fewer "
                f"{option('by')} and {option('probability')} columns at a time."
            )
        _log.info("Too many totals for the driver: scanning again with wider cells")
        grid = replace(grid, resolution=grid.resolution // 8)
    whole = measured = _sort_out(scanned, query, grid)
    while grid.resolution == cells.FINE and len(grid.cuts) < cells.MOST_CUTS:
        if (cuts := _cuts(measured.groups)).empty:
            break
        _log.info("Many predictions lie close together: scanning again, for an exact AUC")
        grid = replace(grid, cuts=(*grid.cuts, cuts))
        if (scanned := scan(grid)) is None:
            break
        measured = _sort_out(scanned, query, grid)
        if not _cuts(whole.groups[:1]).empty:  # cuts for a segment's sake leave the whole as it is
            whole = measured
    return replace(whole, groups=[whole.groups[0], *measured.groups[1:]])


def allow_for_repeats(
    measured: Measured, query: TotalsQuery, totals: pd.DataFrame, edges: Sequence[Edges]
) -> None:
    """Give each curve its design effects, from an engine's totals by id."""
    found = {(by, value): rows for by, value, rows in _segments(totals, query, len(query.by))}
    for group in measured.groups:
        rows = found[group.by, group.value]
        for place, curve in enumerate(group.curves.values()):
            of_column = rows[rows["column"] == place]
            curve.effects = DesignEffects.of(of_column, edges[place], curve.mean_logit())


def check_segments(names: Sequence[str], count: int, over: str | None) -> None:
    what = "periods" if [*names] == [over] else "segments"
    way_out = "Use a coarser column, or group its values first."
    limits.check(count, limits.SEGMENTS, f"{what} of {shown(','.join(names))}", way_out)


def _sort_out(scanned: Scanned, query: TotalsQuery, grid: Grid) -> Measured:
    totals = scanned.totals
    # Every row stands once for each column and each `by`; count it where it stands first.
    first = ((totals["column"] == 0) & (totals["by"] == 0)).to_numpy()
    code, values = pd.factorize(totals["label"])
    rows = np.bincount(code[first] + 1, totals["rows"][first], len(values) + 1).astype(int)
    seen = [(None, int(rows[0])), *zip(values.tolist(), rows[1:].tolist(), strict=True)]
    classes = labels.classify(seen, query.outcome)
    _refuse_faults(totals[totals["by"] == 0], query)

    excluded: dict[str, int] = {}
    for value, count in seen:
        if count and (reason := classes.left_out.get(value)):
            excluded[reason] = excluded.get(reason, 0) + count
    labelled = np.array([value in classes.code for value, _ in seen])[code + 1]
    faulty = totals[first & labelled & (totals["cell"] < 0)]
    for fault, count in faulty.groupby("cell")["rows"].sum().items():
        excluded[Fault(fault).name.lower()] = int(count)

    positive = np.array([classes.code.get(value, 0) for value, _ in seen], bool)[code + 1]
    used = totals.assign(positive=positive)[labelled & (totals["cell"] >= 0)]
    if used.empty:
        reasons = "".join(f", {count:,} {reason}" for reason, count in excluded.items())
        raise InputError(
            f"There is no row to evaluate: the table has {counted(int(rows.sum()))}{reasons}.\n"
            f"Check the input, {option('where')} and the labels."
        )
    _refuse_weightless_class(totals[first & labelled], positive[first & labelled], query)
    assumed = dict(seen).get(labels.ASSUMED_NEGATIVE, 0)
    return Measured(
        _groups(used, query),
        classes,
        excluded,
        assumed,
        scanned.marks,
        grid,
        scanned.confusion,
    )


def _refuse_faults(totals: pd.DataFrame, query: TotalsQuery) -> None:
    for place, name in enumerate(query.columns):
        outside = totals[(totals["cell"] == Fault.OUT_OF_RANGE) & (totals["column"] == place)]
        if len(outside):
            high = outside["high"].max()
            example = float(high if high > 1 else outside["low"].min())
            raise InputError(
                f"Column {shown(name)} is outside [0, 1] in {counted(outside['rows'].sum())}, "
                f"such as {example}.\n"
                "Evaluate a column of probabilities, "
                f"or make one from these scores with calibrate and {option('score-column')}."
            )
    bad = totals[(totals["cell"] == Fault.BAD_WEIGHT) & (totals["column"] == 0)]
    if len(bad):
        raise labels.refuse_weights(str(query.outcome.weight), bad["rows"].sum(), bad["low"].min())


def _refuse_weightless_class(
    totals: pd.DataFrame, positive: np.ndarray, query: TotalsQuery
) -> None:
    """Refuse a weight that one class lacks altogether, as a loss that only defaults have."""
    for of_class in (totals[positive], totals[~positive]):
        is_weightless = of_class["cell"].isin([Fault.NULL_WEIGHT, Fault.ZERO_WEIGHT])
        if is_weightless.all() and of_class["rows"].sum() >= _WHOLE_CLASS:
            raise InputError(
                f"Weight column {shown(query.outcome.weight)} is null or 0 in all "
                f"{counted(of_class['rows'].sum())} of one class, which leaves only the other.\n"
                f"Give every row a weight, or go without: {option('weight', NO_WEIGHT)}."
            )


def _groups(totals: pd.DataFrame, query: TotalsQuery) -> list[Group]:
    def curves(rows: pd.DataFrame) -> dict[str, Curve]:
        return {name: Curve(rows[rows["column"] == n]) for n, name in enumerate(query.columns)}

    return [Group(by, value, curves(rows)) for by, value, rows in _segments(totals, query, 0)]


def _segments(totals: pd.DataFrame, query: TotalsQuery, whole: int) -> Iterator[_Segment]:
    """Give the whole table's totals, whose `by` is `whole`, and then each segment's."""
    yield None, None, totals[totals["by"] == whole]
    for place, names in enumerate(query.by):
        of_by = totals[totals["by"] == place]
        keys = [f"segment{query.segment_columns.index(name)}" for name in names]
        texts = {key: _map_distinct(of_by[key], spell) for key in keys}
        spelled = pd.DataFrame(texts, dtype=object)  # pandas 3 would turn None into NaN
        segments = spelled.groupby(keys, dropna=False).indices
        check_segments(names, len(segments), query.over)
        parts = [spelled.iloc[rows[0]] for rows in segments.values()]
        values = list(map(_segment_value, parts))
        if len(set(values)) < len(values):  # as with null beside "", or commas in the values
            values = [json.dumps(part.tolist(), ensure_ascii=False) for part in parts]
        found = [
            (",".join(names), value, of_by.iloc[rows])
            for value, rows in zip(values, segments.values(), strict=True)
        ]
        yield from sorted(found, key=lambda segment: (segment[1] is None, segment[1]))


def _map_distinct(values: pd.Series, function: Callable[[object], str]) -> np.ndarray:
    code, distinct = pd.factorize(values)
    return np.array([*map(function, distinct.tolist()), None], dtype=object)[code]


def _segment_value(parts: pd.Series) -> str | None:
    if parts.isna().all() and len(parts) == 1:
        return None
    return ",".join(parts.fillna(""))


def _cuts(groups: list[Group]) -> pd.DataFrame:
    """Cut crowded cells until the doubt is a quarter of the tolerance, with the fewest cuts."""
    found = []
    for place, (name, whole) in enumerate(groups[0].curves.items()):
        parts = np.zeros(len(whole.cell))
        for curve in (group.curves[name] for group in groups):
            doubt = ranking.doubt(curve) if curve is whole else ranking.auc_doubt(curve)
            if doubt.sum() > AUC_TOLERANCE:
                wanted = np.sqrt(doubt) * np.sqrt(doubt).sum() / (AUC_TOLERANCE / 4)
                np.maximum.at(parts, np.searchsorted(whole.cell, curve.cell), wanted)
        crowded = parts > 1
        # A cell of few rows cannot become many cells, however finely it is cut.
        parts = np.where(whole.rows.sum(axis=0) <= 64, cells.PARTS, np.ceil(parts))
        width = np.maximum(whole.high - whole.low, 1e-300)
        scale = np.minimum(parts, cells.PARTS) / width
        table = pd.DataFrame(
            {"column": place, "cell": whole.cell, "low": whole.low, "scale": scale}
        )
        found.append(table[crowded])
    return pd.concat(found, ignore_index=True)
