"""The scans of `evaluate`: the one that measures every curve, and that of `--search`.

measures/reliability/measured.py says when the first is repeated. It is also repeated where fitted
periods must be left out, since only its tallies tell new rows from old ones under new dates.

Any other read of the table scores nothing and takes only a few columns: the label, to list its
classes or to tell which one a model predicts; the time, to find its periods; the keys, to join
labels; and predictions, weights or ids whose type or name leaves a doubt.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from calibration import names
from calibration.engines import Column, Frame
from calibration.features import Feature, as_arrow
from calibration.features.infer import categories_of
from calibration.measures.reliability import measured as measuring
from calibration.measures.reliability.bands import BAND_EDGES
from calibration.measures.reliability.bins import edges_of
from calibration.measures.reliability.cells import FINE, Grid, resolution_for
from calibration.measures.reliability.measured import Measured
from calibration.measures.reliability.query import Query
from calibration.measures.reliability.repeats import allow_for_repeats
from calibration.measures.reliability.thinning import allow_for_thinning
from calibration.measures.reliability.weak_spots import Search, Searched, WeakSpot
from calibration.parts import ModelParts
from calibration.parts.spread import MOST_SLICES, CategorySpread, Slicing
from calibration.scoring import Models, ModelSet
from calibration.scoring.added_columns import Slices
from calibration.settings.groups import ReportOptions

_SAMPLED_ROWS = 20_000  # from which a search learns the categories that a model has not kept
_log = logging.getLogger("leafcal")


def measure(labelled: Frame, query: Query, options: ReportOptions, models: Models) -> Measured:
    """Scan the labelled rows, and give curves that allow for repeated ids and for thinning."""
    uniform_bins = options.bins if options.binning == "uniform" else 1
    bounds = {bound for inner in query.grade_bounds.values() for bound in inner}
    grid = Grid(uniform_bins, _resolution(models), bounds=tuple(sorted(bounds)))
    measured = measuring.measure(partial(labelled.fold, _columns(labelled, query)), query, grid)

    if measured.has_repeats:
        _log.info("Ids repeat: adding up the rows of each, to measure chance")
        edges = {}
        for name, curve in measured.whole.items():
            bins = edges_of(curve, options.bins, options.binning)
            edges[name] = {"bins": bins[1:-1], "bands": BAND_EDGES}
            if name in query.grade_bounds:
                edges[name]["grades"] = np.array(query.grade_bounds[name])
        allow_for_repeats(measured, edges)
    if query.outcome.weight:
        allow_for_thinning([group.curves for group in measured.groups])
    return measured


def _resolution(models: Models) -> int:
    """Choose cells that are fine enough for the narrowest predictions that the models expect."""
    resolution = FINE
    for model in models.values():
        for spread in model.record.classes or [model.record.baseline]:
            resolution = max(resolution, resolution_for(spread.probability_edges))
    return resolution


def _columns(labelled: Frame, query: Query) -> dict[str, Column]:
    """Read the columns that `Rows` describes."""
    outcome = query.outcome
    columns = {"label": labelled.value(outcome.label)}
    for name in query.read_curves.values():
        columns[f"prediction:{name}"] = labelled.number(name)
    from_time = []
    if query.timing:
        columns["time"] = labelled.time(query.timing.column)
        from_time = query.timing.segment_columns
    for name in query.segment_columns:
        if name not in from_time:
            columns[f"segment:{name}"] = labelled.value(name)
    for model, name in query.marks.items():
        columns[f"mark:{model}"] = labelled.raw(name)
    if outcome.weight:
        columns["weight"] = labelled.number(outcome.weight)
    if outcome.units:
        columns["unit"] = labelled.unit(outcome.units)
    return columns


def search(
    rows: Frame,
    labelled_with: Callable[[ModelSet], Frame],
    scoring: ModelSet,
    measured: Measured,
    tolerance: float,
) -> list[WeakSpot]:
    """Score the rows again with their slices, and give each model's weak spots, worst first."""
    _log.info("Searching the features for weak spots")
    query = replace(measured.query, by=(), timing=None, marks={}, keeps_sample=measured.has_repeats)
    codes = measured.classes.code
    reported = {column: name for name, column in query.read_curves.items()}
    runs, searches = [], []
    for run in scoring.runs:
        slicings = _slicings(run.model, rows, measured.table_rows)
        runs.append(replace(run, columns=(*run.columns, Slices(slicings))))
        name = reported[f"{run.prefix}probability"]
        searches.append(Search.of(name, slicings, measured.whole[name]))

    labelled = labelled_with(ModelSet(tuple(runs)))
    columns = _columns(labelled, query)
    for run, of_run in zip(runs, searches, strict=True):
        columns[f"slices:{of_run.name}"] = labelled.raw(f"{run.prefix}slices")
    searched = labelled.fold(columns, partial(Searched.of, query, searches, codes))
    assert searched
    spots = []
    for of_run in searches:
        spots += searched.weak_spots(query, of_run, codes, tolerance)
    return sorted(spots, key=lambda spot: -abs(spot["z"]))


def _slicings(model: ModelParts, rows: Frame, n_rows: int) -> list[Slicing]:
    """Cut every feature into slices: a model may be off along one that its trees never use.

    It keeps no values of such a category, so those come from a sample of the `rows`.
    """
    spreads = model.spreads("a search")
    features = [feature for feature in model.scorer.features if not model.was_empty(feature)]
    slicings = {feature.name: Slicing(feature, spreads[feature.name]) for feature in features}
    unknown = [
        feature.name
        for feature in features
        if feature.kind == "category" and not feature.categories
    ]
    if unknown:
        present = names.find_all(rows.columns, unknown, "feature")
        columns = {f"c{index}": rows.raw(name) for index, name in enumerate(present)}
        sample = rows.random_rows(columns, _SAMPLED_ROWS / n_rows)
        for name, column in zip(unknown, sample.columns, strict=True):
            slicings[name] = _by_commonest(name, as_arrow(column))
    return list(slicings.values())


def _by_commonest(name: str, column: pa.Array) -> Slicing:
    """Slice a category by the commonest values of a column."""
    with_all = Feature(name, "category", categories_of(column), keeps_unseen=True)
    codes, _ = with_all.encode(column)
    counts = np.bincount(codes[codes >= 0].astype(np.int64), minlength=len(with_all.categories))
    commonest = np.argsort(-counts, kind="stable")[:MOST_SLICES]
    feature = replace(with_all, categories=tuple(with_all.categories[code] for code in commonest))
    return Slicing(feature, CategorySpread(tuple(range(len(commonest))), (1.0, 0.0)))
