"""`evaluate --search`: score again with each row's slices, add them up, and look for weak spots."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from calibration import names
from calibration.engines import Frame
from calibration.features import Feature, as_arrow
from calibration.features.infer import categories_of
from calibration.measures.reliability.further_scans import FurtherScans
from calibration.measures.reliability.queries import Queries
from calibration.parts import ModelParts
from calibration.parts.spread import MOST_SLICES, CategorySpread, Slicing
from calibration.scoring import ModelSet
from calibration.scoring.columns import Slices

_SAMPLED_ROWS = 20_000
_log = logging.getLogger("leafcal")


def slices_of(model: ModelParts, rows: Frame, n_rows: int) -> Slices:
    """Cut every feature into slices: a model may be off along one that its trees never use.

    It keeps no values of such a category, so those come from a sample of the `rows`.
    """
    spreads = model.spreads("a search")
    searched = [feature for feature in model.scorer.features if not model.was_empty(feature)]
    slicings = {feature: Slicing(feature, spreads[feature.name]) for feature in searched}
    forgotten = [one for one in searched if one.kind == "category" and not one.categories]
    if forgotten:
        columns = names.find_all(rows.columns, [feature.name for feature in forgotten], "feature")
        raw = rows.select({f"c{place}": rows.raw(name) for place, name in enumerate(columns)})
        sample = raw.where(raw.random() < _SAMPLED_ROWS / n_rows).draw().table
        for place, feature in enumerate(forgotten):
            slicings[feature] = _by_commonest(feature.name, as_arrow(sample[f"c{place}"]))
    return Slices([*slicings.values()])


def _by_commonest(name: str, column: pa.Array) -> Slicing:
    every = Feature(name, "category", categories_of(column), keeps_unseen=True)
    codes, _ = every.encode(column)
    counts = np.bincount(codes[codes >= 0].astype(np.int64), minlength=len(every.categories))
    commonest = np.argsort(-counts, kind="stable")[:MOST_SLICES]
    feature = replace(every, categories=tuple(every.categories[code] for code in commonest))
    return Slicing(feature, CategorySpread(tuple(range(len(commonest))), (1.0, 0.0)))


def weak_spots(
    scoring: ModelSet,
    slices: list[Slices],
    labelled: Callable[[ModelSet], Frame],
    further: FurtherScans,
    tolerance: float,
    *,
    by_id: bool,
) -> list[dict[str, Any]]:
    """Search each model's `slices`, and give what is found, worst first."""
    _log.info("Searching the features for weak spots")
    pairs = list(zip(scoring.runs, slices, strict=True))
    sliced = ModelSet(tuple(replace(run, columns=(*run.columns, own)) for run, own in pairs))
    further = replace(further, queries=Queries(labelled(sliced), further.queries.query))
    found = []
    for run, own in pairs:
        columns = (f"{run.prefix}probability", f"{run.prefix}slices")
        found += further.search(*columns, own.slicings, tolerance, by_id=by_id)
    return sorted(found, key=lambda spot: -abs(spot["z"]))
