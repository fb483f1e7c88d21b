"""The steps of `evaluate --search`: score again with each row's slices, add up, and look."""

import logging
from dataclasses import replace
from typing import Any, cast

from calibration.evaluation import weak_spots
from calibration.evaluation.scan import Measured, TotalsQuery
from calibration.scoring import ModelRun, ModelSet
from calibration.scoring.columns import Slices
from calibration.settings.groups import ColumnOptions
from calibration.workflows.tables import engine_of

_log = logging.getLogger("leafcal")


def with_slices(scoring: ModelSet) -> ModelSet:
    def sliced(run: ModelRun) -> ModelRun:
        return replace(run, columns=(*run.columns, Slices.of(ColumnOptions(), run.model)))

    return ModelSet(tuple(map(sliced, scoring.runs)))


def search(
    labelled: Any,
    scoring: ModelSet,
    query: TotalsQuery,
    measured: Measured,
    tolerance: float,
    *,
    by_id: bool,
) -> list[dict[str, Any]]:
    """`labelled` holds the columns of `scoring`, which came from `with_slices`."""
    _log.info("Searching the features for weak spots")
    found = []
    for run in scoring.runs:
        place = list(query.columns.values()).index(f"{run.prefix}probability")
        column, curve = list(measured.groups[0].curves.items())[place]
        totals = engine_of(labelled).slice_totals(
            labelled,
            query,
            measured.classes,
            place,
            f"{run.prefix}slices",
            curve.odds_factor(),
            by_id=by_id,
        )
        slicings = cast(Slices, run.columns[-1]).slicings
        spots = weak_spots.find(totals, slicings, tolerance)
        found += [{"column": column, **spot} for spot in spots]
    return sorted(found, key=lambda spot: -abs(spot["z"]))
