"""The steps of `score`: which columns stand beside the scores, and the summary of a run."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from calibration import names
from calibration.errors import InputError, option
from calibration.frames.units import unit_codes
from calibration.model.parts import ModelParts
from calibration.monitoring.features import FeedUnits
from calibration.monitoring.summary import ModelDrift
from calibration.monitoring.totals import DriftTotals
from calibration.scoring import ModelSet
from calibration.settings.gates import Gate
from calibration.settings.groups import LabelOptions
from calibration.workflows.label_columns import id_columns, present_ids_and_keys, remembered_keys
from calibration.workflows.models import ALONE
from calibration.workflows.tables import engine_of

_SAMPLED_ROWS, _SAMPLED_VALUES = 100_000, 5_000_000
_log = logging.getLogger("leafcal")


def with_scores(table: Any, scoring: ModelSet) -> Any:
    """A table's own columns, and the models'."""
    engine = engine_of(table)
    names.refuse_clashes(engine.column_names(table), scoring.added)
    return engine.score(table, scoring)


def ids_of(scoring: ModelSet, labels: LabelOptions) -> tuple[str, ...]:
    return id_columns(labels, [run.model.record for run in scoring.runs])


def kept_columns(
    columns: Sequence[str], ids: Sequence[str], keep: Sequence[str], scoring: ModelSet
) -> list[str]:
    """The ids and the columns to keep, in the table's spelling; with neither, every column."""
    try:
        found_ids = names.find_all(columns, ids, "id")
    except InputError as error:
        raise InputError(f"{error}\nName this table's id with {option('id')}.") from None
    kept = list(dict.fromkeys([*found_ids, *names.find_all(columns, keep, "kept")])) or list(
        columns
    )
    names.refuse_clashes(kept, scoring.added)
    return kept


def check_gates(scoring: ModelSet, rules: Sequence[Gate]) -> None:
    """Refuse, before any scan, a gate that could never be judged."""
    for rule in rules:
        if rule.on_segments:
            raise InputError(
                "score has no segments for a gate to judge.\nGive that gate to evaluate."
            )
        for run in scoring.runs:
            if rule.metric == "max_feature_psi" and rule.judges(run.name):
                run.model.spreads("a gate on max_feature_psi")


def feed_units(table: Any, scoring: ModelSet, ids: Sequence[str], n_rows: int) -> FeedUnits | None:
    """Where the feed's ids, or the keys that a model remembers, repeat."""
    engine = engine_of(table)
    records = [run.model.record for run in scoring.runs]
    ids, keys = present_ids_and_keys(table, ids, remembered_keys(records))
    units = keys or ids
    if not units or not engine.ids_repeat(table, units, n_rows):
        return None
    _log.info("Ids repeat: looking at a sample of the feed, to measure chance")
    read = list(scoring.readers(engine.column_names(table)))
    wanted = min(_SAMPLED_ROWS, _SAMPLED_VALUES // max(len(read), 1))
    texts, rows = engine.some_rows(table, units, read, min(wanted / n_rows, 1.0))
    return FeedUnits(unit_codes(texts), rows)


def _in_registry(model: ModelParts) -> dict[str, Any]:
    found = model.registered
    return {"model_uri": found.uri, "model_version": found.version} if found else {}


def summary(
    scoring: ModelSet,
    route: str,
    totals: Sequence[DriftTotals],
    rules: Sequence[Gate],
    find_units: Callable[[], FeedUnits | None],
) -> dict[str, Any]:
    """`find_units` scans the feed again, so it is called only before an alarm is raised."""
    units = cache(find_units)
    models: dict[str, dict[str, Any]] = {}
    warnings = []
    for run, of_run in zip(scoring.runs, totals, strict=True):
        drift = ModelDrift(run.model, of_run)
        judging = [rule for rule in rules if rule.judges(run.name)]
        if of_run.rows and drift.raises_alarm(judging):
            drift = ModelDrift(run.model, of_run, units())
        outcomes = [drift.outcome(rule) for rule in judging]
        models[run.name] = {
            "model_id": run.model.model_id,
            **_in_registry(run.model),
            **drift.figures,
            "gates": outcomes,
        }
        warnings += [f"{run.name}: {line}" if run.name else line for line in drift.warnings()]
    if ALONE in models:
        return {**models[ALONE], "route": route, "warnings": warnings}
    return {
        "model_id": None,
        "route": route,
        "rows": totals[0].rows,
        "gates": [
            {"model": name, **outcome} for name in models for outcome in models[name]["gates"]
        ],
        "models": models,
        "warnings": warnings,
    }
