"""What `evaluate` can learn only from another scan, once it has each column's totals."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from calibration.engines import Frame
from calibration.measures.reliability import comparing, scan, weak_spots
from calibration.measures.reliability.bands import BAND_EDGES
from calibration.measures.reliability.bins import edges_of
from calibration.measures.reliability.comparing import Influences
from calibration.measures.reliability.curve import Curve
from calibration.measures.reliability.queries import Queries
from calibration.measures.reliability.repeats import WHOLE, Edges
from calibration.parts.spread import Slicing
from calibration.settings.grades import Grades
from calibration.settings.groups import ReportOptions

MIGRATION_COLUMNS = ("first", "second", "from_grade", "to_grade", "rows", "positives")
_DRAWS, _MOST_DRAWS, _MOST_COLUMNS = 3000, 1_000_000, 8
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class FurtherScans:
    queries: Queries
    measured: scan.Measured

    def allow_for_repeats(
        self, unscored: Frame, options: ReportOptions, grades: Mapping[str, Grades]
    ) -> bool:
        """Where ids repeat, give each curve its design effects. Say whether they do.

        The ids are read from the unscored rows, so that unique ones run no model again.
        """
        ids = self.queries.query.outcome.units
        curves = list(self.measured.groups[0].curves.values())
        has_ids = ids and set(ids) <= set(unscored.columns)
        if not has_ids or not unscored.ids_repeat(ids, int(curves[0].rows.sum())):
            return False
        _log.info("Ids repeat: adding up the rows of each, to measure chance")
        edges = [
            {
                WHOLE: np.empty(0),
                "bins": edges_of(curve, options.bins, options.binning)[1:-1],
                "bands": BAND_EDGES,
                **({"grades": np.array(grades[name].uppers[:-1])} if name in grades else {}),
            }
            for name, curve in self.measured.groups[0].curves.items()
        ]
        influences = Influences.of(dict(enumerate(curves)), self.measured.grid)
        bins = {
            name: np.concatenate([_bins(*pair, name) for pair in zip(curves, edges, strict=True)])
            for name in dict.fromkeys(name for of_column in edges for name in of_column)
        }
        chances = _chances(self.measured, edges)
        by_id = self.queries.totals_by_unit(self.measured.classes, bins, influences, chances)
        scan.allow_for_repeats(self.measured, self.queries.query, by_id, edges)
        return True

    def compare(self, columns: Mapping[str, str], *, by_id: bool) -> list[dict[str, Any]]:
        """`columns` has the curve by which each is compared."""
        if len(columns) < 2:
            return []
        _log.info("Comparing the columns, row by row")
        whole = self.measured.groups[0].curves
        by_place = {list(whole).index(name): whole[name] for name in columns.values()}
        influences = Influences.of(by_place, self.measured.grid)
        moments = self.queries.paired_moments(self.measured.classes, influences, by_unit=by_id)
        return comparing.compare({name: whole[columns[name]] for name in columns}, moments)

    def migration(self, grades: Mapping[str, Grades]) -> pd.DataFrame | None:
        """The rows that go from each grade of the first column to each of a later one."""
        if len(grades) < 2:
            return None
        _log.info("Counting the rows that change grade")
        (first, *later), places = grades, list(self.queries.query.columns)
        bounds = {places.index(name): grades[name].uppers[:-1] for name in grades}
        found = self.queries.migration(self.measured.classes, bounds)
        cells = {
            (number, start, end): (first, second, from_grade, to_grade)
            for number, second in enumerate(later)
            for start, from_grade in enumerate(grades[first].names)
            for end, to_grade in enumerate(grades[second].names)
        }
        counts = found.set_index(["later", "from", "to"]).reindex([*cells], fill_value=0)
        table = pd.DataFrame(cells.values(), columns=MIGRATION_COLUMNS[:4])
        return table.assign(**{name: counts[name].to_numpy(int) for name in MIGRATION_COLUMNS[4:]})

    def search(
        self,
        column: str,
        slices: str,
        slicings: Sequence[Slicing],
        tolerance: float,
        *,
        by_id: bool,
    ) -> list[dict[str, Any]]:
        """The weak spots of one column. The table's column `slices` follows the `slicings`."""
        place = list(self.queries.query.columns.values()).index(column)
        name, curve = list(self.measured.groups[0].curves.items())[place]
        totals = self.queries.slice_totals(
            self.measured.classes, place, slices, len(slicings), curve, by_unit=by_id
        )
        return [{"column": name, **spot} for spot in weak_spots.find(totals, slicings, tolerance)]


def _chances(measured: scan.Measured, edges: Sequence[Edges]) -> Influences | None:
    """A row's chance to be drawn, over its squared weight. None where all should be taken.

    Each label gives `_DRAWS` rows to every bin of every segment, or all that it has there.
    """
    tables, expected = {}, 0.0
    for place, (name, whole) in enumerate(measured.groups[0].curves.items()):
        least = np.full(whole.rows.shape, np.inf)
        for group, binning, label in product(measured.groups, edges[place], (0, 1)):
            curve, size = group.curves[name], len(edges[place][binning]) + 1
            held = np.bincount(
                _bins(curve, edges[place], binning), curve.weight_squared[label], size
            )
            of_cell = np.where(held > 0, held, np.inf)[_bins(whole, edges[place], binning)]
            least[label] = np.minimum(least[label], of_cell)
        chance = _DRAWS / least
        expected += np.minimum(whole.rows, chance * whole.weight_squared).sum()
        tables[place] = pd.DataFrame(
            {"cell": whole.cell, "chance0": chance[0], "chance1": chance[1]}
        )
    is_worth_it = (
        expected < min(whole.rows.sum() / 10, _MOST_DRAWS) and len(tables) <= _MOST_COLUMNS
    )
    return Influences(measured.grid, tables) if is_worth_it else None


def _bins(curve: Curve, edges: Edges, binning: str) -> np.ndarray:
    if binning not in edges:
        return np.full(len(curve.cell), -1)
    return np.searchsorted(edges[binning], curve.high)
