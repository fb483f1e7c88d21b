"""`leafcal score`."""

import logging
from contextlib import closing
from functools import partial
from typing import Any

import pandas as pd

from calibration import names, routes, storage
from calibration.cli.commands import common
from calibration.display import Page, Result, figure, figures
from calibration.errors import InputError, counted
from calibration.monitoring.summary import EXPECTED_AUC_LIMIT, METRICS
from calibration.routes import trip
from calibration.scoring import ModelSet
from calibration.settings import gates
from calibration.settings.commands import Settings
from calibration.settings.gathering import required
from calibration.spark.columns import holds_only
from calibration.tables.location import ExpectedColumns
from calibration.tables.publish import open_output
from calibration.tables.publish.output import Output
from calibration.tables.read.source import InputTable
from calibration.workflows import score as workflow
from calibration.workflows.models import ALONE

_log = logging.getLogger("leafcal")


def score(settings: Settings) -> Result:
    rules = gates.parse(settings.gate, METRICS, settings.models)
    target = common.location(settings.output, "output")
    paths = common.model_paths(settings) or {ALONE: required(None, "model")}
    common.location(settings.input, "input")
    # The output comes first, as opening it restores scores that a killed run left aside.
    with closing(open_output(common.spark(settings), target, settings.run_date)) as output:
        scoring = ModelSet.of(common.load_all(paths, settings), settings.columns, names_model=True)
        workflow.check_gates(scoring, rules)
        ids = workflow.ids_of(scoring, settings.labels)
        # A file that is shared with other commands may say which columns are not numbers.
        texts = [
            *ids,
            *settings.fitting.drop,
            *settings.forest.category,
            *settings.labels.on,
            *settings.reporting.by,
        ]
        source = common.read_input(
            settings, ExpectedColumns.of(scoring.features, texts, settings.keep)
        )
        output.refuse_unless_free(
            [*map(storage.as_uri, paths.values()), *source.places],
            replace=settings.if_exists == "replace",
        )

        kept = workflow.kept_columns(source.frame.columns, ids, settings.keep, scoring)
        kept = _without_run_date(source, kept, settings.run_date)
        summary = _stage(source, scoring, ids, kept, rules, settings, output)
        _refuse_unless_passed(summary, settings)
        output.check(summary["rows"])
        output.commit(summary)
    _log.info("Published %s to %s", counted(summary["rows"]), target.path)
    return _result(summary)


def _stage(
    source: InputTable,
    scoring: ModelSet,
    ids: tuple[str, ...],
    kept: list[str],
    rules: list[gates.Gate],
    settings: Settings,
    output: Output,
) -> dict[str, Any]:
    """Score the rows into the output's staging place, and give their summary."""
    needed = [*(feature.name for feature in scoring.used), *kept]
    warnings = source.check(needed, settings.where)
    totals = routes.new_accumulator(source.frame.sparkSession, scoring)
    with trip.quickened(source.frame, scoring), routes.explaining_stray_text(source, scoring):
        scores = routes.score(source, scoring, kept, settings.route, totals)
        _log.info("Scoring by the %s route", scores.route)
        output.stage(scores)
    lacking = source.flaws.rows_lacking
    units = partial(workflow.feed_units, source.frame, scoring, ids, totals.value[0].rows)
    summary = workflow.summary(scoring, scores.route, totals.value, rules, units)
    for warning in summary["warnings"]:
        _log.warning("%s", warning)
    return {
        **summary,
        "run_date": settings.run_date,
        "rows_lacking": {name: lacking[name] for name in lacking if names.has(needed, name)},
        "warnings": [*warnings, *summary["warnings"]],
    }


def _refuse_unless_passed(summary: dict[str, Any], settings: Settings) -> None:
    if not summary["rows"] and not settings.allow_empty:
        raise InputError(
            "The input is empty, so nothing was published.\n"
            "Check the feed and --where, or publish no rows with --allow-empty."
        )
    if failed := gates.failures(summary["gates"], {}):
        raise gates.GateError(
            "\n".join([*failed, "The scores were not published."]), _result(summary)
        )


def _without_run_date(source: InputTable, kept: list[str], run_date: str | None) -> list[str]:
    """The output's partition gives that column back."""
    if not run_date or not names.has(kept, "run_date"):
        return kept
    column = names.find(kept, "run_date", "kept")
    if not holds_only(source.frame, column, run_date):
        raise InputError(
            f"The input's column {column} holds other dates than the partition that this run "
            "writes.\nSelect the day with --where, or do not keep that column."
        )
    return [name for name in kept if name != column]


def _result(summary: dict[str, Any]) -> Result:
    if "models" in summary:
        return _result_of_several(summary)
    title = f"Scored {counted(summary['rows'])} with model {summary['model_id']}"
    parts: list[str | pd.DataFrame] = [
        "\n".join(f"{name:<17} {figure(summary[name])}" for name in METRICS[1:]),
        EXPECTED_AUC_LIMIT,
        f"Route: {summary['route']}.",
        *summary["warnings"],
    ]
    features = summary["features"]
    most_changed = sorted(features, key=lambda name: -(features[name]["psi"] or 0))[:10]
    keys = ("psi", "outside_share", "null_share", "training_null_share", "unseen_share")
    table = figures({name: {key: features[name][key] for key in keys} for name in most_changed})
    return Result(summary, Page(title, [*parts, table.T] if features else parts))


def _result_of_several(summary: dict[str, Any]) -> Result:
    models = summary["models"]
    title = f"Scored {counted(summary['rows'])} with {counted(len(models), 'model')}"
    table = figures({name: {key: models[name][key] for key in METRICS[1:]} for name in models})
    return Result(
        summary,
        Page(
            title, [table, EXPECTED_AUC_LIMIT, f"Route: {summary['route']}.", *summary["warnings"]]
        ),
    )
