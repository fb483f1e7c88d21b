"""The nightly job: read, score into a staging place, judge the gates, and commit."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike
from typing import Any

from pyspark.sql import DataFrame

from calibration import names, storage
from calibration.checks import FailedCheck
from calibration.cli.gathering import required
from calibration.display import Result
from calibration.engines import frame_of
from calibration.errors import InputError, counted, first_line, option, shown
from calibration.jobs import drift, routing
from calibration.jobs.lazy_score import ids_of, kept_columns
from calibration.jobs.reading import Job, location_of
from calibration.measures.drift.summary import summary_page
from calibration.scoring import ALONE, ModelSet
from calibration.settings import gates
from calibration.settings.gates import Gate
from calibration.spark.columns import holds_only
from calibration.tables import read
from calibration.tables.location import ExpectedColumns, Location
from calibration.tables.publish import open_output, summaries
from calibration.tables.publish.output import ReplacedScores, ScoredRows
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
        if table is None:
            source = _read_feed(job, models, ids, settings.keep)
        else:
            source = read.given(table, settings.where)
        paths = (storage.as_uri(one) for one in given.values() if isinstance(one, str | PathLike))
        output.refuse_unless_free([*paths, *source.places], replace=settings.if_exists == "replace")
        kept = kept_columns(source.frame.columns, ids, settings.keep, models)
        kept = _without_run_date(source, kept, settings.run_date)
        if settings.run_date:
            _require_same_classes(job, target, models)
        summary = _scored(job, source, models, kept, rules, output.stage)
        if not summary["rows"] and not settings.allow_empty and not job.checks.stopping:
            raise InputError(
                "The input is empty, so nothing was published.\n"
                f"Check the feed and {option('where')}, "
                f"or publish no rows with {option('allow-empty', True)}."
            )
        replaced = output.replaced()
        job.checks.record(_too_few_rows(summary["rows"], replaced))
        _note_replaced_models(summary, replaced)
        summary |= {"checks": job.checks.entries(), "guarded_cells": output.count_guarded()}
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


def _read_feed(job: Job, models: ModelSet, ids: Sequence[str], keep: Sequence[str]) -> InputTable:
    settings = job.settings
    # A file that is shared with other commands may say which columns are not numbers.
    texts = [
        *settings.fitting.drop,
        *settings.forest.category,
        *settings.labels.on,
        *settings.reporting.by,
    ]
    expected = ExpectedColumns.for_scores(models.features, ids, keep, *texts)
    features = tuple(feature.name for feature in models.features)
    return job.read_expected(replace(expected, may_lack=features))  # which the check `feed` judges


def _too_few_rows(rows: int, replaced: ReplacedScores | None) -> list[FailedCheck]:
    """Give the check `partial` if under half as many rows would replace earlier scores.

    An empty input has an option of its own.
    """
    if not rows or replaced is None or 2 * rows >= replaced.rows:
        return []
    evidence = (
        f"This run has {counted(rows)}, and would replace the scores of {counted(replaced.rows)}."
    )
    cure = f"Check that the feed is whole, and that {option('where')} chooses all that it should."
    return [FailedCheck("partial", None, evidence, cure)]


def _note_replaced_models(summary: dict[str, Any], replaced: ReplacedScores | None) -> None:
    """Give each model's figures a `replaced_model_id`, which is null unless it is another's."""
    summary["replaced_model_id"] = None
    for name, figures in summary.get("models", {ALONE: summary}).items():
        earlier = replaced.model_ids.get(name) if replaced else None
        figures["replaced_model_id"] = None if earlier == figures["model_id"] else earlier


def _require_same_classes(job: Job, target: Location, models: ModelSet) -> None:
    """Refuse a date whose column would be another class's than on the output's other dates.

    That can happen only to classes such as A+ and A-, whose names a column cannot spell.
    """
    classes = {run.name: [one.value for one in run.model.record.classes] for run in models.runs}
    if all(re.fullmatch(r"\w*", "".join(values)) for values in classes.values()):
        return
    for date, summary in summaries.published(job.spark, target).items():
        if not summary or date == job.settings.run_date:
            continue
        for name, figures in summary.get("models", {ALONE: summary}).items():
            now, then = _by_column(classes.get(name, [])), _by_column(figures.get("classes", []))
            for column in now.keys() & then.keys():
                if now[column] != then[column]:
                    raise InputError(
                        f"The column {column} is about the class {shown(now[column])} in this run, "
                        f"and about {shown(then[column])} on {date}.\nTrain the model with the "
                        f"earlier one's order in {option('classes')}, or start a new output."
                    )


def _by_column(classes: Iterable[str]) -> dict[str, str]:
    values = list(classes)
    return dict(zip(names.class_columns(values), values, strict=True))


def _record_night(folder: str, summary: dict[str, Any], *, is_stopped: bool) -> None:
    """Record or clear a stopped night. A failure to do so does not change the exit status."""
    try:
        if is_stopped:
            summaries.keep_stopped(folder, summary)
        else:
            summaries.forget_stopped(folder, summary["run_date"])
    except (InputError, OSError) as error:
        if is_stopped:
            _log.warning("The history will lack this night: %s", first_line(error))


def rehearse(job: Job, models: ModelSet) -> dict[str, Any]:
    """Give the summary of the job's input, with its checks, and write nothing."""
    rules = drift.gates_for(models, job.settings.reporting.gate)
    source = _read_feed(job, models, ids_of(models, job.settings.labels.id), ())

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
    settings, feed = job.settings, frame_of(source.frame)
    used = [feature.name for feature in models.used]
    needed = [*used, *kept]
    failures = [*filter(None, [source.flaws.partial]), *source.lacking_features(used)]
    warnings = source.check(needed, settings.where, judged=failures)
    job.checks.record(failures)
    models = drift.watching_ids(models, feed, settings.labels.id)
    totals = routing.new_totals(job.spark, models)
    with routing.running(source, models):
        rows = routing.score(source, models, kept, settings.route, totals)
        _log.info("Scoring by the %s route", rows.route)
        consume(rows)
    lacking = {name: sum(rows.values()) for name, rows in source.flaws.rows_lacking.items()}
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
