"""`drift`, and the summary that it shares with `publish`."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration import names
from calibration.checks import Checks, FailedCheck
from calibration.engines import Frame, refuse_stream
from calibration.errors import InputError, shown, suggestion
from calibration.features import Feature, as_arrow, take_columns
from calibration.features.columns import LocalTable, column_names
from calibration.jobs.labelling import found_if_present, present_ids_and_keys
from calibration.jobs.lazy_score import ids_of
from calibration.measures import gates
from calibration.measures.drift.features import FEATURE_METRICS, FeatureDrift, FeedUnits, percent
from calibration.measures.drift.feed import check_feed
from calibration.measures.drift.ids import check_ids
from calibration.measures.drift.summary import CLASS_METRICS, METRICS, ModelDrift
from calibration.measures.drift.totals import DriftTotals, FeedCounter, FeedTotals
from calibration.measures.gates import Gate
from calibration.measures.sample import Sample
from calibration.measures.states import States
from calibration.measures.units import unit_codes
from calibration.outcome import remembered_keys
from calibration.parts import ModelParts
from calibration.parts.spread import evenly_by_weight
from calibration.scoring import ALONE, ModelSet
from calibration.scoring.batches import BatchFunction
from calibration.scoring.requested import ColumnOptions, model_set

_SAMPLED_ROWS, _SAMPLED_VALUES = 100_000, 5_000_000
_ROWS_A_BATCH, _CHECKED_ROWS = 2**16, 10_000
_ON_SPREADS = ("max_feature_psi", "max_outside_share")
_KINDS_WITH = {
    "psi": ("number", "category"),
    "psi_beyond_chance": ("number", "category"),
    "outside_share": ("number",),
}
_log = logging.getLogger("leafcal")


def parse_gates(texts: Sequence[str], models: Collection[str]) -> list[Gate]:
    scopes = {"classes": CLASS_METRICS, "features": FEATURE_METRICS}
    return gates.parse(texts, METRICS, models, scopes)


def gates_for(models: ModelSet, texts: Sequence[str]) -> list[Gate]:
    """Refuse, before any scan, a gate that could never be judged."""
    rules = parse_gates(texts, [run.name for run in models.runs])
    for rule in rules:
        judged = [run for run in models.runs if rule.judges(run.name)]
        for run in judged:
            if rule.scope and not run.model.scorer.classes:
                raise InputError(
                    f"A gate judges the classes, and {run.name or 'the model'} has only two.\n"
                    "Leave out `classes.`, or put the name of another model before it."
                )
            if rule.metric in _ON_SPREADS or (rule.feature and rule.metric in _KINDS_WITH):
                run.model.spreads(f"a gate on {rule.metric}")
        if rule.feature:
            _require_figure(rule, [one for run in judged for one in run.model.scorer.features])
    return rules


def _require_figure(rule: Gate, features: Sequence[Feature]) -> None:
    kinds = {feature.name: feature.kind for feature in features}
    known = {names.folded(name): name for name in kinds}
    name = known.get(names.folded(str(rule.feature)))
    if name is None:
        raise InputError(
            f"A gate judges the feature {shown(rule.feature)}, which no model has.\n"
            + suggestion(str(rule.feature), kinds)
        )
    if kinds[name] not in _KINDS_WITH.get(rule.metric, [kinds[name]]):
        raise InputError(
            f"A gate judges the {rule.metric} of {shown(name)}, and a {kinds[name]} has none.\n"
            "Gate its null_share instead."
        )


def watching_ids(models: ModelSet, feed: Frame, given: tuple[str, ...]) -> ModelSet:
    """Have the scan count the feed's ids: those that are `given`, or the models' own."""
    names.find_all(feed.columns, given, "id")
    ids = found_if_present(feed.columns, ids_of(models, given))
    if any(feed.family(name)[0] == "other" for name in ids):
        ids = ()
    return replace(models, ids=ids)


def of_frame(
    frame: Frame, models: ModelSet, *, gate: Sequence[str], ids: tuple[str, ...], checks: Checks
) -> dict[str, Any]:
    """The summary of a DataFrame of any kind."""
    refuse_stream(frame)
    rules = gates_for(models, gate)
    models = watching_ids(models, frame, ids)
    if isinstance(frame.table, pd.DataFrame):
        return summary(frame, models, _totals_of_local(frame.table, models), rules, checks, None)
    return summary(frame, models, _totals_on_spark(frame, models), rules, checks, "udf")


def _totals_on_spark(frame: Frame, models: ModelSet) -> Sequence[DriftTotals]:
    """Score a frame for each model's totals alone."""
    from calibration.routes import udf
    from calibration.routes.shipping import ship_scoring

    inputs, empty = udf.input_columns(frame.table, models), FeedTotals.empty(models)
    score_batch = ship_scoring(frame.table.sparkSession, models, list(inputs), None)
    count = FeedCounter(models)

    def state_of(batch: pa.Table) -> States[int, DriftTotals]:
        rows = score_batch.batch([*map(as_arrow, batch.columns)], len(batch))
        return States(enumerate(count(score_batch.score(rows))))

    # A forest with no split reads nothing, but each row must still be counted.
    summed = frame.fold(inputs or {"row": frame.number(None)}, state_of)
    return list(summed.values()) if summed else empty


def check_sample(sample: Sample, parent: ModelParts) -> list[FailedCheck]:
    """Run the check `feed` on the table that a sample stands for, as a night would."""
    weights, of_left_out = sample.feed_weights()
    weights = np.append(weights, np.full(len(sample.left_out), of_left_out))
    rows = evenly_by_weight(weights, _CHECKED_ROWS)
    models = model_set({ALONE: parent}, ColumnOptions())
    (totals,) = _totals_of_local(sample.with_left_out().take(rows), models)
    n_units = len(np.unique(unit_codes(sample.units))) + len(sample.left_out)
    return check_feed(list(FeatureDrift.each(parent, totals, None)), n_units)


def _totals_of_local(table: LocalTable, models: ModelSet) -> FeedTotals:
    readers, totals = models.readers(column_names(table)), FeedTotals.empty(models)
    arrays = [*map(as_arrow, take_columns(table, readers, "feature"))]
    function, count = BatchFunction.of(models, [*readers]), FeedCounter(models)
    for start in range(0, len(table), _ROWS_A_BATCH):
        size = min(_ROWS_A_BATCH, len(table) - start)
        batch = function.batch([array.slice(start, size) for array in arrays], size)
        totals.add(count(function.score(batch)))
    return totals


def summary(
    feed: Frame,
    models: ModelSet,
    totals: Sequence[DriftTotals],
    rules: Sequence[Gate],
    checks: Checks,
    route: str | None,
) -> dict[str, Any]:
    """Give a night's figures, gates and `checks`, to which it adds those on the feed's rows."""
    # Finding the units scans the feed again, so that waits until an alarm would be raised.
    units = cache(partial(feed_units, feed, models, totals[0]))
    by_name: dict[str, dict[str, Any]] = {}
    warnings = []
    for run, of_run in zip(models.runs, totals, strict=True):
        drift = ModelDrift(run.model, of_run)
        judging = [rule for rule in rules if rule.judges(run.name)]
        if of_run.rows and drift.raises_alarm(judging):
            drift = ModelDrift(run.model, of_run, units())
        by_name[run.name] = {
            "model_id": run.model.model_id,
            **_in_registry(run.model),
            **drift.figures,
            "gates": [drift.outcome(rule) for rule in judging],
        }
        whose = f"{run.name}: " if run.name else ""
        warnings += [whose + line for line in drift.warnings()]
        checks.record(drift.failed_checks)
    checks.record(check_ids(totals[0].ids, models.ids))
    warnings += _warnings_of_repeats(models, totals[0])
    for warning in warnings:
        _log.warning("%s", warning)
    about: dict[str, Any] = {
        "route": route,
        "checks": checks.entries(),
        "warnings": warnings,
        "run_date": None,
        "rows_lacking": {},
    }
    if ALONE in by_name:
        return by_name[ALONE] | about
    outcomes = [{"model": name, **one} for name in by_name for one in by_name[name]["gates"]]
    of_feed = {"rows": totals[0].rows, "repeated_id_share": totals[0].ids.repeated_share}
    return {"model_id": None, **of_feed, "gates": outcomes, "models": by_name} | about


def _warnings_of_repeats(models: ModelSet, totals: DriftTotals) -> list[str]:
    """Warn of repeated ids where a model's own were unique: a join may have doubled the rows."""
    share, record = totals.ids.repeated_share, models.runs[0].model.record
    has_same_ids = [*map(names.folded, models.ids)] == [*map(names.folded, record.ids)]
    if not share or not has_same_ids or record.baseline.repeated_id_share != 0:
        return []
    return [
        f"About {percent(share)} of the rows repeat an earlier row's id, and none did at training. "
        "Each is scored and published."
    ]


def feed_units(feed: Frame, models: ModelSet, totals: DriftTotals) -> FeedUnits | None:
    """Draw a sample of the feed's units, if its ids repeat or a model remembers coarser keys."""
    records = [run.model.record for run in models.runs]
    ids, keys = present_ids_and_keys(feed, models.ids, remembered_keys(records))
    if not keys and not totals.ids.repeated_share:
        return None
    units, n_rows = keys or ids, totals.rows
    _log.info("Ids repeat: looking at a sample of the feed, to measure chance")
    used = replace(models, ids=()).readers(feed.columns)
    places = {f"feature{n}": name for n, name in enumerate(used)}
    wanted = min(_SAMPLED_ROWS, _SAMPLED_VALUES // max(len(places), 1))
    columns = {"id": feed.key(units), **{key: feed.raw(places[key]) for key in places}}
    # A draw at a rate would shuffle a hash of every row, which takes longer than scoring them.
    table = feed.random_rows(columns, wanted / n_rows)
    read = table.select([*places]).rename_columns([*places.values()])
    return FeedUnits(unit_codes(np.asarray(table["id"], dtype=object)), read)


def _in_registry(model: ModelParts) -> dict[str, Any]:
    found = model.registered
    return {"model_uri": found.uri, "model_version": found.version} if found else {}
