"""`drift`, and the summary that it shares with `publish`."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from calibration import names
from calibration.checks import Checks
from calibration.errors import InputError
from calibration.features import as_arrow, take_columns
from calibration.features.columns import family
from calibration.frames import Frame, frame_of
from calibration.frames.units import unit_codes
from calibration.jobs.labelling import found_if_present, present_ids_and_keys
from calibration.jobs.score import ids_of
from calibration.model.parts import ModelParts
from calibration.monitoring.features import FeedUnits
from calibration.monitoring.summary import CLASS_METRICS, METRICS, ModelDrift
from calibration.monitoring.totals import DriftTotals
from calibration.outcome import remembered_keys
from calibration.scoring import ALONE, ModelSet
from calibration.scoring.batches import BatchFunction, FeedTotals
from calibration.settings import gates
from calibration.settings.commands import Settings
from calibration.settings.gates import Gate

_SAMPLED_ROWS, _SAMPLED_VALUES = 100_000, 5_000_000
_ROWS_A_BATCH = 2**16
_log = logging.getLogger("leafcal")


def parse_gates(texts: Sequence[str], models: Collection[str]) -> list[Gate]:
    return gates.parse(texts, METRICS, models, {"classes": CLASS_METRICS})


def gates_for(models: ModelSet, texts: Sequence[str]) -> list[Gate]:
    """Refuse, before any scan, a gate that could never be judged."""
    rules = parse_gates(texts, [run.name for run in models.runs])
    for rule in rules:
        for run in models.runs:
            if rule.scope and rule.judges(run.name) and not run.model.scorer.classes:
                raise InputError(
                    f"A gate judges the classes, and {run.name or 'the model'} has only two.\n"
                    "Leave out `classes.`, or put the name of another model before it."
                )
            if rule.metric == "max_feature_psi" and rule.judges(run.name):
                run.model.spreads("a gate on max_feature_psi")
    return rules


def watching_ids(models: ModelSet, feed: Frame, given: tuple[str, ...]) -> ModelSet:
    """Have the scan count the feed's ids: those that are `given`, or the models' own."""
    names.find_all(feed.columns, given, "id")
    ids = found_if_present(feed.columns, ids_of(models, given))
    if any(feed.family(name)[0] == "other" for name in ids):
        return models
    return replace(models, ids=ids)


def of_frame(frame: Frame, models: ModelSet, settings: Settings) -> dict[str, Any]:
    """The summary of a DataFrame of any kind."""
    rules, checks = gates_for(models, settings.reporting.gate), Checks(settings.accept)
    models = watching_ids(models, frame, settings.labels.id)
    if isinstance(frame.table, pd.DataFrame):
        return summary(frame, models, _totals_on_pandas(frame.table, models), rules, checks, None)
    from calibration.routes import udf

    return summary(frame, models, udf.totals_of(frame.table, models), rules, checks, "udf")


def _totals_on_pandas(table: pd.DataFrame, models: ModelSet) -> FeedTotals:
    readers, totals = models.readers(frame_of(table).columns), FeedTotals.empty(models)
    arrays = [*map(as_arrow, take_columns(table, readers, "feature"))]
    for array, features in zip(arrays, readers.values(), strict=True):
        for feature in features if array.null_count < len(array) else ():
            feature.check(family(array.type), array.type)
    score_batch = BatchFunction.of(models, [*readers], lambda model: lambda: model.scorer, totals)
    for start in range(0, len(table), _ROWS_A_BATCH):
        size = min(_ROWS_A_BATCH, len(table) - start)
        score_batch([array.slice(start, size) for array in arrays], size)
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
    units = cache(partial(feed_units, feed, models, totals[0].rows))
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
        if note := drift.new_categories():
            _log.info("%s%s", whose, note)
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
    return {"model_id": None, "rows": totals[0].rows, "gates": outcomes, "models": by_name} | about


def feed_units(feed: Frame, models: ModelSet, n_rows: int) -> FeedUnits | None:
    """Where the feed's ids, or the keys that a model remembers, repeat."""
    records = [run.model.record for run in models.runs]
    ids, keys = present_ids_and_keys(feed, models.ids, remembered_keys(records))
    if not (units := keys or ids) or not feed.ids_repeat(units, n_rows):
        return None
    _log.info("Ids repeat: looking at a sample of the feed, to measure chance")
    used = replace(models, ids=()).readers(feed.columns)
    places = {f"feature{n}": name for n, name in enumerate(used)}
    wanted = min(_SAMPLED_ROWS, _SAMPLED_VALUES // max(len(places), 1))
    rows = feed.select({"id": feed.key(units), **{key: feed.raw(places[key]) for key in places}})
    # A draw at a rate would shuffle a hash of every row, which takes longer than scoring them.
    table = rows.where(rows.random() < wanted / n_rows).draw().table
    read = table.select([*places]).rename_columns([*places.values()])
    return FeedUnits(unit_codes(np.asarray(table["id"], dtype=object)), read)


def _in_registry(model: ModelParts) -> dict[str, Any]:
    found = model.registered
    return {"model_uri": found.uri, "model_version": found.version} if found else {}
