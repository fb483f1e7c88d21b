"""The steps of `evaluate --search`: score again with each row's slices, add up, and look."""

import logging
from dataclasses import replace
from typing import Any, cast

from calibration.evaluation import weak_spots
from calibration.evaluation.scan import Measured, TotalsQuery
from calibration.scoring import ModelRun, Scoring
from calibration.scoring.columns import Slices
from calibration.settings.groups import ColumnOptions
from calibration.workflows.tables import engine_of

_log = logging.getLogger("leafcal")


def with_slices(scoring: Scoring) -> Scoring:
    """A model may be off along a feature that its trees never use, so every feature is read."""

    def sliced(run: ModelRun) -> ModelRun:
        features = run.model.scorer.features
        searched = frozenset(one.name for one in features if not run.model.was_empty(one))
        scorer = replace(run.model.scorer, also_uses=searched)
        # Workers keep a scorer under its id.
        model = replace(run.model, model_id=f"{run.model.model_id} using all", scorer=scorer)
        return replace(run, model=model, columns=(*run.columns, Slices.of(ColumnOptions(), model)))

    return Scoring(tuple(map(sliced, scoring.runs)))


def search(
    labelled: Any,
    scoring: Scoring,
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
