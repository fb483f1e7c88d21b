"""`score`, the nightly job: read, score into a staging place, judge the gates, and commit.

The functions `publish` and `drift` run it too. The function `score` is in lazy_score.py.
"""

import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Literal

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from calibration import names, storage
from calibration.checks import Checks, FailedCheck
from calibration.classic.session import active
from calibration.display import Result
from calibration.engines import frame_of
from calibration.errors import InputError, counted, first_line, option, shown
from calibration.jobs import drift, reading, routing
from calibration.jobs.lazy_score import ids_of, kept_columns
from calibration.jobs.session import JobSession, on_callers_session
from calibration.measures import gates
from calibration.measures.drift.summary import summary_page
from calibration.measures.gates import Gate
from calibration.parts import ModelParts
from calibration.scoring import ALONE, Models, ModelSet, by_name
from calibration.scoring.requested import ColumnOptions, model_set
from calibration.settings.commands import InputOptions, ModelOptions, ReadingOptions, TableOptions
from calibration.settings.declaring import Flag, declare, fill, required, with_run_date
from calibration.settings.groups import RowOptions
from calibration.settings.types import Names
from calibration.spark.columns import holds_only
from calibration.spark.compat import is_classic
from calibration.spark.failures import unwrapping_input_errors
from calibration.tables import read
from calibration.tables.location import ExpectedColumns, Location
from calibration.tables.publish import open_output, summaries
from calibration.tables.publish.output import ReplacedScores, ScoredRows
from calibration.tables.read.source import InputTable

_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class OutputOptions(TableOptions):
    exact_text: bool = declare(False)


@dataclass(frozen=True)
class ScoreOptions(ColumnOptions, RowOptions, ModelOptions, ReadingOptions):
    """The options of the command `score`, and of the functions `publish` and `drift`."""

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
    reading.location_of(options.output, "output")  # these refuse at once what is missing
    paths = by_name(options.model_paths or required(options.model, "model"))
    reading.location_of(options.input, "input")
    return publish(session, paths, None, options)


def publish(
    session: JobSession,
    given_models: Mapping[str, ModelParts | str],
    frame: DataFrame | None,
    options: ScoreOptions,
) -> Result:
    """Score a DataFrame, or else the options' input, and commit unless a check or gate fails."""
    checks = Checks(options.accept)
    drift.parse_gates(options.gate, given_models)  # before the session starts
    target = reading.location_of(options.output, "output")

    # The output comes first, as opening it restores scores that a killed run left aside.
    with closing(open_output(session.spark, target, options.run_date)) as output:
        models = model_set(session.open_models(given_models), options, names_model=True)
        rules = drift.gates_for(models, options.gate)
        if frame is None:
            source = _read_feed(session, models, options)
        else:
            source = read.given(frame, options.where)
        model_uris = [
            storage.as_uri(path) for path in given_models.values() if isinstance(path, str)
        ]
        output.refuse_unless_free(
            [*model_uris, *source.places], replace=options.if_exists == "replace"
        )
        kept = kept_columns(source.frame.columns, ids_of(models, options.id), options.keep, models)
        if options.run_date:
            kept = _without_run_date(source, kept, options.run_date)
            _require_same_classes(session.spark, target, models, options.run_date)

        summary = _score(source, models, kept, rules, checks, options, output.stage)
        if not summary["rows"] and not options.allow_empty and not checks.stopping:
            raise InputError(
                "The input is empty, so nothing was published.\n"
                f"Check the feed and {option('where')}, "
                f"or publish no rows with {option('allow-empty', True)}."
            )
        replaced = output.replaced()
        checks.record(_too_few_rows(summary["rows"], replaced))
        _note_replaced_models(summary, replaced)
        summary |= {"checks": checks.entries(), "guarded_cells": output.count_guarded()}
        failed = [*checks.stopping, *gates.failures(summary["gates"], {})]
        if not failed:
            output.check(summary["rows"])
            output.commit(summary)

    if options.run_date:
        _record_night(output.root, summary, is_stopped=bool(failed))
    if failed:
        return Result(summary, summary_page(summary), [*failed, "The scores were not published."])
    _log.info("Published %s to %s", counted(summary["rows"]), output.root)
    return Result(summary, summary_page(summary))


def in_callers_session(
    table: object, given_models: Mapping[str, ModelParts | str], options: ScoreOptions
) -> Result:
    """Publish the scores of a DataFrame, a path or a table's name, on the caller's session."""
    if isinstance(table, str | os.PathLike):
        options = replace(options, input=InputOptions(path=os.fspath(table)))
        frame, spark = None, active("publish")
    else:
        frame = _classic_frame(table)
        spark = frame.sparkSession
    options = with_run_date(options, options.run_date)
    given_models = fill(dict(given_models), options.run_date, "model")
    with on_callers_session(spark) as session:
        return publish(session, given_models, frame, options)


def _classic_frame(table: object) -> DataFrame:
    """Give the table, which must be a DataFrame of a classic Spark session."""
    frame = frame_of(table).table
    if isinstance(frame, pd.DataFrame):
        raise InputError(
            "publish writes through Spark, and this is a pandas frame.\n"
            "Pass spark.createDataFrame(table); or use calibration.drift for the gates, and write "
            "calibration.score's result yourself."
        )
    if not is_classic(frame.sparkSession):
        raise InputError(
            "publish needs a classic Spark session, and this DataFrame is on Spark Connect.\n"
            "Use calibration.drift for the gates, and write calibration.score's result yourself."
        )
    return frame


def rehearse(table: object, opened: Models, options: ScoreOptions) -> dict[str, Any]:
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
        rows.frame.write.format("noop").mode("overwrite").save()

    options = with_run_date(replace(options, input=InputOptions(path=os.fspath(table))), None)
    rules = drift.gates_for(models, options.gate)
    with on_callers_session(active("Reading a path or a table's name")) as session:
        source = _read_feed(session, models, options)
        return _score(source, models, [], rules, checks, options, discard)


def _read_feed(session: JobSession, models: ModelSet, options: ScoreOptions) -> InputTable:
    """Read the input. A file may lack a feature, which the check `feed` then judges."""
    ids = ids_of(models, options.id)
    texts = [*options.drop, *options.category, *options.on, *options.by]
    expected = ExpectedColumns.for_scores(models.features, ids, options.keep, *texts)
    features = tuple(feature.name for feature in models.features)
    return reading.read_input(session, options, replace(expected, may_lack=features))


def _score(
    source: InputTable,
    models: ModelSet,
    kept: Sequence[str],
    rules: Sequence[Gate],
    checks: Checks,
    options: ScoreOptions,
    consume: Callable[[ScoredRows], None],
) -> dict[str, Any]:
    """Have `consume` run the scoring of the input, and give the summary of the scored rows."""
    feed = frame_of(source.frame)
    used = [feature.name for feature in models.used]
    needed = [*used, *kept]
    failures = source.lacking_features(used)
    if source.flaws.partial:
        failures.insert(0, source.flaws.partial)
    warnings = source.check(needed, options.where, judged=failures)
    checks.record(failures)

    models = drift.watching_ids(models, feed, options.id)
    totals = routing.new_totals(source.frame.sparkSession, models)
    with routing.running(source, models):
        rows = routing.score(source, models, kept, options.route, totals)
        _log.info("Scoring by the %s route", rows.route)
        consume(rows)

    summary = drift.summary(feed, models, totals.value, rules, checks, rows.route)
    rows_lacking = {
        name: sum(by_file.values())
        for name, by_file in source.flaws.rows_lacking.items()
        if names.has(needed, name)
    }
    return summary | {
        "run_date": options.run_date,
        "rows_lacking": rows_lacking,
        "warnings": [*warnings, *summary["warnings"]],
    }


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


def _require_same_classes(
    spark: SparkSession, target: Location, models: ModelSet, run_date: str
) -> None:
    """Refuse a date whose column would be another class's than on the output's other dates.

    That can happen only to classes such as A+ and A-, whose names a column cannot spell.
    """
    classes = {run.name: [entry.value for entry in run.model.record.classes] for run in models.runs}
    if all(re.fullmatch(r"\w*", "".join(values)) for values in classes.values()):
        return
    for date, summary in summaries.published(spark, target).items():
        if not summary or date == run_date:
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
    """Give the class that each column of probabilities is about."""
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


def _without_run_date(source: InputTable, kept: list[str], run_date: str) -> list[str]:
    """Leave a column `run_date` out of those kept, as the output's partition gives it back."""
    if not names.has(kept, "run_date"):
        return kept
    column = names.find(kept, "run_date", "kept")
    if not holds_only(source.frame, column, run_date):
        raise InputError(
            f"The input's column {column} holds other dates than the partition that this run "
            f"writes.\nSelect the day with {option('where')}, or do not keep that column."
        )
    return [name for name in kept if name != column]
