"""`score`, the nightly job: read, score into a staging place, judge the gates, and commit.

The functions `publish` and `drift` run it too. The function `score` is in lazy_score.py.
"""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from calibration import names, storage
from calibration.checks import Checks
from calibration.display import Result
from calibration.engines import frame_of
from calibration.errors import InputError, counted, listed, option
from calibration.jobs import drift, nights, reading, routing
from calibration.jobs.lazy_score import ids_of, kept_columns
from calibration.jobs.session import JobSession, on_callers_session
from calibration.measures.drift.summary import NightSummary, Staged
from calibration.measures.gates import Gate
from calibration.parts import ModelParts
from calibration.scoring import Models, ModelSet, by_name
from calibration.scoring.requested import ColumnOptions, model_set
from calibration.sessions import active
from calibration.settings.declaring import Flag, declare, fill, required, with_run_date
from calibration.settings.groups import RowOptions
from calibration.settings.job_options import (
    InputOptions,
    ModelOptions,
    ReadingOptions,
    TableOptions,
)
from calibration.settings.run_dates import RunDates
from calibration.settings.types import Names, PathText
from calibration.spark.failures import unwrapping_input_errors
from calibration.spark.settings import against_skipping
from calibration.tables import read
from calibration.tables.location import ExpectedColumns
from calibration.tables.publish import open_output
from calibration.tables.publish.output import Output, ReplacedScores, ScoredRows
from calibration.tables.read.source import InputTable

_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class OutputOptions(TableOptions):
    exact_text: bool = declare(False)
    staging: PathText | None = declare(None)


@dataclass(frozen=True)
class ScoreOptions(ColumnOptions, RowOptions, ModelOptions, ReadingOptions):
    """The options of the command `score`, and of the functions `publish` and `drift`."""

    run_date: RunDates | None = declare(
        None,
        Flag(
            "DATE",
            "Write only this date's partition, and fill {{run_date}} in paths and --where. A range "
            "such as 2025-01-01..2025-01-31 runs each date in turn.",
            "Settings",
        ),
    )
    output: OutputOptions = declare(
        OutputOptions(),
        Flag(
            "TABLE",
            "A folder or URI, in the format of its ending (else Parquet); or table:db.name. Set "
            "output.format=delta or iceberg for a new table of that kind.",
        ),
        dated=True,
    )
    keep: Names = declare(
        (),
        Flag(
            "COL", "An input column to write beside the ids. With no id and none of these, all are."
        ),
    )
    if_exists: Literal["replace", "fail"] = declare(
        "replace", Flag("replace|fail", "What to do about earlier scores.")
    )
    allow_empty: bool = declare(False, Flag(None, "Publish even if the input has no rows."))
    gate: Names = declare(
        (),
        Flag(
            "RULE",
            "Publish only if this holds, such as 'max_feature_psi<0.1'. Metrics: rows, "
            "mean_probability, expected_auc, psi, max_feature_psi, max_null_shift, "
            "max_unseen_share, max_outside_share, repeated_id_share. 'features.COL.psi<0.1' judges "
            "one feature, and 'NAME.psi<0.2' one of --models.",
            "Gates",
        ),
    )
    # These are other commands'. In a shared file, they say which columns of CSV are not numbers.
    drop: Names = declare(())
    category: Names = declare(())
    on: Names = declare(())
    by: Names = declare(())


def run(options: ScoreOptions, session: JobSession) -> Result:
    """Score `--input` with saved models, and publish the scores."""
    return publish(session, model_paths(options), None, options)


def model_paths(options: ScoreOptions) -> dict[str, str]:
    """Give the models' paths by name. Refuse a command that lacks an output, model or input."""
    reading.location_of(options.output, "output")
    paths = by_name(options.model_paths or required(options.model, "model"))
    reading.location_of(options.input, "input")
    return paths


def publish(
    session: JobSession,
    given_models: Mapping[str, ModelParts | str],
    frame: DataFrame | None,
    options: ScoreOptions,
    before_commit: Callable[[], None] = lambda: None,
) -> Result:
    """Score a DataFrame, or else the options' input, and commit unless a check or gate fails."""
    checks, run_date = Checks(options.accept), options.run_date
    drift.parse_gates(options.gate, given_models)  # before the session starts
    target = reading.location_of(options.output, "output")

    # The output comes first, as opening it restores scores that a killed run left aside.
    with closing(open_output(session.spark, target, run_date)) as output:
        models = model_set(session.open_models(given_models), options, adds_model_id=True)
        gates = drift.gates_for(models, options.gate)
        source = _read_feed(session, frame, models, options)
        uris = [storage.as_uri(path) for path in given_models.values() if isinstance(path, str)]
        output.refuse_unless_free([*uris, *source.paths], replace=options.if_exists == "replace")
        kept = kept_columns(source.frame.columns, ids_of(models, options.id), options.keep, models)
        if run_date:
            kept = nights.without_run_date(source, kept, run_date)
            nights.require_same_classes(session.spark, target, models, run_date)

        summary = _score(source, models, kept, gates, checks, options, output.stage)
        summary = _check_staged(summary, output, allow_empty=options.allow_empty)
        failures = summary.failures()
        if not failures:
            output.check(summary.rows)
            before_commit()
            output.commit(summary.as_json())

    if run_date:
        nights.record(output.stopped_nights, run_date, summary)
    if failures:
        failures.append("The scores were not published.")
    else:
        _log.info("Published %s to %s", counted(summary.rows), output.root)
    return Result(summary.as_json(), summary.as_page(), failures)


def in_callers_session(
    table: object, given_models: Mapping[str, ModelParts | str], options: ScoreOptions
) -> Result:
    """Publish the scores of a DataFrame, a path or a table's name, on the caller's session."""
    spark, frame, options = callers_input(table, options)
    options = with_run_date(options, options.run_date)
    given_models = fill(dict(given_models), options.run_date, "model")
    with on_callers_session(spark) as session:
        return publish(session, given_models, frame, options)


def callers_input(
    table: object, options: ScoreOptions
) -> tuple[SparkSession, DataFrame | None, ScoreOptions]:
    """Give the caller's session, and their DataFrame or else options that name their input."""
    if isinstance(table, str | os.PathLike):
        options = replace(options, input=InputOptions(path=os.fspath(table)))
        return active("publish"), None, options
    frame = _spark_frame(table)
    return frame.sparkSession, frame, options


def _spark_frame(table: object) -> DataFrame:
    """Give the table, which must be a Spark DataFrame."""
    frame = frame_of(table).table
    if isinstance(frame, pd.DataFrame):
        raise InputError(
            "publish writes through Spark, and this is a pandas frame.\n"
            "Pass spark.createDataFrame(table); or use calibration.drift for the gates, and write "
            "calibration.score's result yourself."
        )
    return frame


def rehearse(table: object, opened: Models, options: ScoreOptions) -> NightSummary:
    """Give the summary that publishing a table would, with its checks, and write nothing."""
    checks = Checks(options.accept)
    models = model_set(opened, options)
    if not isinstance(table, str | os.PathLike):
        if options.where:
            raise InputError("where is for a path or a table's name.\nFilter a DataFrame yourself.")
        with unwrapping_input_errors():
            frame = frame_of(table)
            return drift.of_frame(frame, models, gate=options.gate, ids=options.id, checks=checks)

    def discard(rows: ScoredRows) -> None:
        if not rows.carry_totals:  # or they are scored when their totals are added up
            rows.frame.write.format("noop").mode("overwrite").save()

    options = with_run_date(replace(options, input=InputOptions(path=os.fspath(table))), None)
    gates = drift.gates_for(models, options.gate)
    with on_callers_session(active("Reading a path or a table's name")) as session:
        source = _read_feed(session, None, models, options)
        return _score(source, models, [], gates, checks, options, discard)


def _read_feed(
    session: JobSession, frame: DataFrame | None, models: ModelSet, options: ScoreOptions
) -> InputTable:
    """Take the DataFrame, or else read the input.

    A file may lack a feature, which the check `feed` then judges.
    """
    if frame is not None:
        _refuse_if_skipping(session.spark)
        return read.from_frame(frame, options.where)
    ids = ids_of(models, options.id)
    texts = [*options.drop, *options.category, *options.on, *options.by]
    expected = ExpectedColumns.for_scores(models.features, ids, options.keep, *texts)
    features = tuple(feature.name for feature in models.features)
    return reading.read_input(session, options, replace(expected, may_lack=features))


def _refuse_if_skipping(spark: SparkSession) -> None:
    """Refuse a server that still skips unreadable files, though the job has asked it not to."""
    still_on = against_skipping(spark)
    if still_on:
        raise InputError(
            f"The server refuses to turn off {listed(still_on)}, so it could leave out some of "
            "this DataFrame's rows in silence.\n"
            "Have that turned off on the server, or give the path of plain files."
        )


def _score(
    source: InputTable,
    models: ModelSet,
    kept: Sequence[str],
    gates: Sequence[Gate],
    checks: Checks,
    options: ScoreOptions,
    write: Callable[[ScoredRows], DataFrame | None],
) -> NightSummary:
    """Score the whole input in one Spark job, and give the night's summary.

    The scored rows are lazy until `write` runs them: to a staging place, or to nowhere for `drift`.
    It gives back any that carry totals. Failed checks are added to `checks`.
    """
    feed = frame_of(source.frame)
    used = [feature.name for feature in models.used]
    needed = [*used, *kept]
    failures = source.lacking_features(used)
    if source.flaws.partial:
        failures.insert(0, source.flaws.partial)
    warnings = source.check(needed, options.where, judged=failures)
    checks.record(failures)

    models = drift.watching_ids(models, feed, options.id)
    tally = routing.new_tally(source.frame.sparkSession, models)
    with routing.running(source, models):
        rows = routing.score(source, models, kept, options.route, tally)
        _log.info("Scoring by the %s route", rows.route)
        stored = write(rows)  # the Spark job that reads and scores the input
        totals = routing.totals_of(rows, tally, stored)

    summary = drift.summarise(feed, models, totals, gates, checks, rows.route)
    rows_lacking = {
        name: sum(by_file.values())
        for name, by_file in source.flaws.rows_lacking.items()
        if names.has(needed, name)
    }
    warnings = [*warnings, *summary.warnings]
    return replace(summary, run_date=options.run_date, rows_lacking=rows_lacking, warnings=warnings)


def _check_staged(summary: NightSummary, output: Output, *, allow_empty: bool) -> NightSummary:
    """Refuse an empty input, run the check `partial`, and give the summary with its `staged`."""
    if not summary.rows and not allow_empty and not summary.checks.stopping:
        raise InputError(
            "The input is empty, so nothing was published.\n"
            f"Check the feed and {option('where')}, "
            f"or publish no rows with {option('allow-empty', True)}."
        )
    replaced = output.replaced() or ReplacedScores(0, {})
    summary.checks.record(nights.check_row_count(summary.rows, replaced.rows))
    return replace(summary, staged=Staged(replaced.model_ids, output.count_escaped_formulas()))
