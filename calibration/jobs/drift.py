"""Summarise a feed: read its gates, count its ids, and turn the totals of its scan into a summary.

`of_frame` is the function `drift` on a DataFrame. jobs/score.py gets its totals while it scores.
"""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration import names
from calibration.checks import Checks
from calibration.engines import Frame, refuse_stream
from calibration.engines.owners import found_if_present, present_ids_and_keys
from calibration.errors import InputError, shown, suggestion
from calibration.features import Feature, as_arrow
from calibration.jobs.lazy_score import ids_of
from calibration.measures import gates
from calibration.measures.drift.features import FEATURE_METRICS, FeedUnits, rough_percent
from calibration.measures.drift.ids import check_ids
from calibration.measures.drift.model_drift import CLASS_METRICS, METRICS, NEED_SPREADS, ModelDrift
from calibration.measures.drift.summary import NightSummary
from calibration.measures.drift.totals import FeedCounter, FeedTotals
from calibration.measures.gates import Gate
from calibration.measures.units import unit_codes
from calibration.outcome import remembered_keys
from calibration.scoring import ModelSet
from calibration.scoring.batches import BatchFunction

_SAMPLED_ROWS, _SAMPLED_VALUES = 100_000, 5_000_000
# The figures that come from a feature's spread, and the kinds of feature that have each.
_KINDS_WITH = {
    "psi": ("number", "category"),
    "psi_beyond_chance": ("number", "category"),
    "outside_share": ("number",),
}
_log = logging.getLogger("leafcal")


def parse_gates(rules: Sequence[str], models: Collection[str]) -> list[Gate]:
    """Read a night's gates, knowing only the models' names."""
    return gates.parse(
        rules, METRICS, models, {"classes": CLASS_METRICS, "features": FEATURE_METRICS}
    )


def gates_for(models: ModelSet, rules: Sequence[str]) -> list[Gate]:
    """Read a night's gates, and refuse one that could never be judged for these models."""
    parsed = parse_gates(rules, [run.name for run in models.runs])
    for gate in parsed:
        features: list[Feature] = []
        for run in models.runs:
            if not gate.judges(run.name):
                continue
            features += run.model.scorer.features
            if gate.scope and not run.model.scorer.classes:
                raise InputError(
                    f"A gate judges the classes, and {run.name or 'the model'} has only two.\n"
                    "Leave out `classes.`, or put the name of another model before it."
                )
            if gate.metric in NEED_SPREADS or (gate.feature and gate.metric in _KINDS_WITH):
                run.model.spreads(f"a gate on {gate.metric}")
        if gate.feature:
            _require_figure(gate.feature, gate.metric, features)
    return parsed


def _require_figure(name: str, metric: str, features: Sequence[Feature]) -> None:
    """Refuse a gate on a feature that is not among these, or whose kind lacks the metric."""
    feature = {names.folded(feature.name): feature for feature in features}.get(names.folded(name))
    if feature is None:
        raise InputError(
            f"A gate judges the feature {shown(name)}, which no model has.\n"
            + suggestion(name, dict.fromkeys(feature.name for feature in features))
        )
    if metric in _KINDS_WITH and feature.kind not in _KINDS_WITH[metric]:
        raise InputError(
            f"A gate judges the {metric} of {shown(feature.name)}, and a {feature.kind} has none.\n"
            "Gate its null_share instead."
        )


def watching_ids(models: ModelSet, feed: Frame, named_ids: tuple[str, ...]) -> ModelSet:
    """Have the scan count the feed's ids: those that the user has named, or the models' own."""
    names.find_all(feed.columns, named_ids, "id")
    ids = found_if_present(feed.columns, ids_of(models, named_ids))
    if any(feed.family(name)[0] == "other" for name in ids):
        ids = ()
    return replace(models, ids=ids)


def of_frame(
    feed: Frame, models: ModelSet, *, gate: Sequence[str], ids: tuple[str, ...], checks: Checks
) -> NightSummary:
    """Scan and score a whole DataFrame, of any engine, and give only its summary."""
    refuse_stream(feed)
    rules = gates_for(models, gate)
    models = watching_ids(models, feed, ids)
    inputs = list(models.readers(feed.columns))
    if isinstance(feed.table, pd.DataFrame):
        route, score_batch = None, BatchFunction.of(models, inputs)
    else:
        from calibration.routes import scorers, udf

        udf.checked_readers(feed.table, models)
        route, score_batch = (
            "udf",
            scorers.ship_scoring(feed.table.sparkSession, models, inputs, None),
        )
    count = FeedCounter(models)

    def totals_of(batch: pa.Table) -> FeedTotals:
        rows = score_batch.batch(list(map(as_arrow, batch.columns)), len(batch))
        return count(score_batch.with_each_model(rows))

    # A forest with no split reads nothing, but each row must still be counted.
    columns = {name: feed.raw(name) for name in inputs} or {"row": feed.number(None)}
    totals = feed.fold(columns, totals_of) or FeedTotals.empty(models)
    return summarise(feed, models, totals, rules, checks, route)


def summarise(
    feed: Frame,
    models: ModelSet,
    totals: FeedTotals,
    rules: Sequence[Gate],
    checks: Checks,
    route: str | None,
) -> NightSummary:
    """Judge a scanned feed by its gates, add what `feed` and `ids` find to `checks`, and warn."""
    # Drawing the units scans the feed again, so that waits until an alarm would be raised.
    units = cache(partial(_draw_units, feed, models, totals))
    by_name, warnings = {}, []
    for run, of_model in zip(models.runs, totals.models, strict=True):
        own_gates = [gate for gate in rules if gate.judges(run.name)]
        drift = ModelDrift(run.model, of_model, totals.ids, own_gates)
        if drift.rows and drift.raises_alarm:
            drift = ModelDrift(run.model, of_model, totals.ids, own_gates, units())
        by_name[run.name] = drift
        whose = f"{run.name}: " if run.name else ""
        warnings += [whose + line for line in drift.warnings()]
        checks.record(drift.failed_checks)
    checks.record(check_ids(totals.ids, models.ids))
    if totals.ids.repeated_share and _were_unique(models):  # a join may have doubled the rows
        warnings.append(
            f"About {rough_percent(totals.ids.repeated_share)} of the rows repeat an earlier row's "
            "id, and none did at training. Each is scored and published."
        )
    for warning in warnings:
        _log.warning("%s", warning)
    return NightSummary(by_name, checks, warnings, route)


def _were_unique(models: ModelSet) -> bool:
    """Say whether the counted ids are the first model's own, and never repeated at training."""
    record = models.runs[0].model.record
    are_the_same = list(map(names.folded, models.ids)) == list(map(names.folded, record.ids))
    return are_the_same and record.baseline.repeated_id_share == 0


def _draw_units(feed: Frame, models: ModelSet, totals: FeedTotals) -> FeedUnits | None:
    """Scan the feed again, and collect up to about 100,000 random rows with their customers.

    Rows share a customer (a *unit*) where ids repeat, or where a model remembers coarser keys.
    If neither holds, there is no scan and the result is None.
    """
    records = [run.model.record for run in models.runs]
    ids, keys = present_ids_and_keys(feed, models.ids, remembered_keys(records))
    if not keys and not totals.ids.repeated_share:
        return None
    _log.info("Ids repeat: looking at a sample of the feed, to measure chance")
    used = list(replace(models, ids=()).readers(feed.columns))
    columns = {f"feature{index}": feed.raw(name) for index, name in enumerate(used)}
    n_wanted = min(_SAMPLED_ROWS, _SAMPLED_VALUES // max(len(used), 1))
    # A draw at a rate would shuffle a hash of every row, which takes longer than scoring them.
    share = n_wanted / totals.models[0].features.rows
    table = feed.random_rows({"id": feed.key(keys or ids), **columns}, share)
    unit = unit_codes(np.asarray(table["id"], dtype=object))
    return FeedUnits(unit, table.drop_columns("id").rename_columns(used))
