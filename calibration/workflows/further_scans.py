"""What `evaluate` can learn only from another scan, once it has each column's totals."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibration.evaluation import comparing, scan
from calibration.evaluation.bands import BAND_EDGES
from calibration.evaluation.bins import edges_of
from calibration.evaluation.comparing import Influences
from calibration.evaluation.repeats import WHOLE
from calibration.settings.grades import Grades
from calibration.settings.groups import ReportOptions
from calibration.workflows.tables import engine_of

_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class FurtherScans:
    labelled: Any
    query: scan.TotalsQuery
    measured: scan.Measured

    def allow_for_repeats(
        self, unscored: Any, options: ReportOptions, grades: Mapping[str, Grades]
    ) -> bool:
        """Where ids repeat, give each curve its design effects. Say whether they do.

        The ids are read from the unscored rows, so that unique ones run no model again.
        """
        engine, ids = engine_of(self.labelled), self.query.target.units
        curves = list(self.measured.groups[0].curves.values())
        has_ids = ids and set(ids) <= set(engine.column_names(unscored))
        if not has_ids or not engine.ids_repeat(unscored, ids, int(curves[0].rows.sum())):
            return False
        _log.info("Ids repeat: adding up the rows of each, to measure chance")
        edges = [
            {
                WHOLE: np.empty(0),
                "bins": edges_of(curve, int(options.bins), options.binning)[1:-1],
                "bands": BAND_EDGES,
                **({"grades": np.array(grades[name].uppers[:-1])} if name in grades else {}),
            }
            for name, curve in self.measured.groups[0].curves.items()
        ]
        influences = Influences.of(dict(enumerate(curves)), self.measured.grid)
        by_id = engine.totals_by_id(
            self.labelled, self.query, self.measured.classes, edges, influences
        )
        scan.allow_for_repeats(self.measured, self.query, by_id, edges)
        return True

    def compare(self, columns: Sequence[str], *, by_id: bool) -> list[dict[str, Any]]:
        if len(columns) < 2:
            return []
        _log.info("Comparing the columns, row by row")
        whole = self.measured.groups[0].curves
        by_place = {list(whole).index(name): whole[name] for name in columns}
        influences = Influences.of(by_place, self.measured.grid)
        moments = engine_of(self.labelled).paired_moments(
            self.labelled, self.query, self.measured.classes, influences, by_id=by_id
        )
        return comparing.compare({name: whole[name] for name in columns}, moments)
