"""The nightly job: read, score into a staging place, judge the gates, and commit."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from os import PathLike
from typing import Any

from pyspark.sql import DataFrame

from calibration import names, routes, storage
from calibration.display import Result
from calibration.errors import InputError, counted, first_line, option
from calibration.frames import frame_of
from calibration.jobs import drift
from calibration.jobs.job import Job, location_of
from calibration.jobs.score import ids_of, kept_columns
from calibration.monitoring.summary import summary_page
from calibration.scoring import ALONE, ModelSet
from calibration.settings import gates
from calibration.settings.gates import Gate
from calibration.settings.gathering import required
from calibration.spark.columns import holds_only
from calibration.tables.publish import open_output, summaries
from calibration.tables.publish.output import ScoredRows
from calibration.tables.read.source import InputTable

_log = logging.getLogger("leafcal")


def run(job: Job, given: dict[str, Any] | None = None, table: DataFrame | None = None) -> Result:
    """The `given` models or their paths, and the `table`, take the place of the settings' own."""
    settings, target = job.settings, location_of(job.settings.output, "output")
    given = given or job.model_paths or {ALONE: required(None, "model")}
    drift.parse_gates(settings.reporting.gate, given)  # before the session starts
    if table is None:
        location_of(settings.input, "input")
    # The output comes first, as opening it restores scores that a killed run left aside.
    with closing(open_output(job.spark, target, settings.run_date)) as output:
        models = ModelSet.of(
            job.models(given), settings.columns, positive=settings.labels.positive, names_model=True
        )
        rules, ids = (
            drift.gates_for(models, settings.reporting.gate),
            ids_of(models, settings.labels.id),
        )
        # A file that is shared with other commands may say which columns are not numbers.
        texts = [
            *ids,
            *settings.fitting.drop,
            *settings.forest.category,
            *settings.labels.on,
            *settings.reporting.by,
        ]
        if table is None:
            routes.look_ahead(job.spark, location_of(settings.input, "input"), settings.route)
        source = job.read_input(models.features, texts, settings.keep, given=table)
        paths = (storage.as_uri(one) for one in given.values() if isinstance(one, str | PathLike))
        output.refuse_unless_free([*paths, *source.places], replace=settings.if_exists == "replace")
        kept = kept_columns(source.frame.columns, ids, settings.keep, models)
        kept = _without_run_date(source, kept, settings.run_date)
        summary = _scored(job, source, models, kept, rules, output.stage)
        if not summary["rows"] and not settings.allow_empty:
            raise InputError(
                "The input is empty, so nothing was published.\n"
                f"Check the feed and {option('where')}, "
                f"or publish no rows with {option('allow-empty', True)}."
            )
        failed = [*job.checks.stopping, *gates.failures(summary["gates"], {})]
        if not failed:
            output.check(summary["rows"])
            output.commit(summary)
    if settings.run_date:
        _record_night(output.root, summary, is_stopped=bool(failed))
    if failed:
        return Result(summary, summary_page(summary), [*failed, "The scores were not published."])
    _log.info("Published %s to %s", counted(summary["rows"]), output.root)
    return Result(summary, summary_page(summary))


def _record_night(folder: str, summary: dict[str, Any], *, is_stopped: bool) -> None:
    """The history is no reason for another outcome."""
    try:
        if is_stopped:
            summaries.keep_stopped(folder, summary)
        else:
            summaries.forget_stopped(folder, summary["run_date"])
    except (InputError, OSError) as error:
        if is_stopped:
            _log.warning("The history will lack this night: %s", first_line(error))


def rehearse(job: Job, models: ModelSet) -> dict[str, Any]:
    """The summary of the job's input, with nothing written."""
    rules = drift.gates_for(models, job.settings.reporting.gate)
    source = job.read_input(models.features, ids_of(models, job.settings.labels.id), ())

    def discard(rows: ScoredRows) -> None:
        rows.frame.write.format("noop").mode("overwrite").save()

    return _scored(job, source, models, [], rules, discard)


def _scored(
    job: Job,
    source: InputTable,
    models: ModelSet,
    kept: Sequence[str],
    rules: Sequence[Gate],
    consume: Callable[[ScoredRows], None],
) -> dict[str, Any]:
    """Hand the scored rows on, and give their summary."""
    settings, needed = job.settings, [*(feature.name for feature in models.used), *kept]
    warnings, feed = source.check(needed, settings.where), frame_of(source.frame)
    models = drift.watching_ids(models, feed, settings.labels.id)
    totals = routes.new_totals(job.spark, models)
    with routes.running(source, models):
        rows = routes.score(source, models, kept, settings.route, totals)
        _log.info("Scoring by the %s route", rows.route)
        consume(rows)
    lacking = source.flaws.rows_lacking
    summary = drift.summary(feed, models, totals.value, rules, job.checks, rows.route)
    return summary | {
        "run_date": settings.run_date,
        "rows_lacking": {name: lacking[name] for name in lacking if names.has(needed, name)},
        "warnings": [*warnings, *summary["warnings"]],
    }


def _without_run_date(source: InputTable, kept: list[str], run_date: str | None) -> list[str]:
    """The output's partition gives that column back."""
    if not run_date or not names.has(kept, "run_date"):
        return kept
    column = names.find(kept, "run_date", "kept")
    if not holds_only(source.frame, column, run_date):
        raise InputError(
            f"The input's column {column} holds other dates than the partition that this run "
            f"writes.\nSelect the day with {option('where')}, or do not keep that column."
        )
    return [name for name in kept if name != column]
