"""The steps of `score`: which columns stand beside the scores, and the summary of a run."""

from collections.abc import Sequence
from typing import Any

from calibration.engine.scoring import Scoring
from calibration.errors import InputError, option
from calibration.options.shared import LabelOptions
from calibration.values import names
from calibration.worker.drift import DriftTotals
from calibration.workflows.label_columns import id_columns
from calibration.workflows.tables import engine_of


def with_scores(table: Any, scoring: Scoring) -> Any:
    """A table's own columns, and the models'."""
    engine = engine_of(table)
    names.refuse_clashes(engine.column_names(table), scoring.added)
    return engine.score(table, scoring)


def ids_of(scoring: Scoring, labels: LabelOptions) -> tuple[str, ...]:
    return id_columns(labels, scoring.runs[0].model.record)


def kept_columns(
    columns: Sequence[str], ids: Sequence[str], keep: Sequence[str], scoring: Scoring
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


def summary(scoring: Scoring, route: str, totals: Sequence[DriftTotals]) -> dict[str, Any]:
    ((run, drift),) = zip(scoring.runs, totals, strict=True)
    used = [feature.name for feature in run.model.scorer.used]
    figures = drift.summary(used, run.model.record.baseline)
    return {"model_id": run.model.model_id, "route": route, **figures}
