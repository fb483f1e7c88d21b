"""`leafcal score`."""

import logging
from contextlib import closing
from functools import partial
from typing import Any

import pandas as pd

from calibration import storage
from calibration.cli.commands import common
from calibration.cli.settings import Settings, required
from calibration.display import Page, Result, figure, figures
from calibration.errors import InputError, counted
from calibration.model import Model
from calibration.spark.columns import holds_only, with_constant
from calibration.spark.input.source import Source
from calibration.spark.output import open_output
from calibration.spark.output.publish import Output, Scores
from calibration.spark.scoring import routes
from calibration.values import gates, names
from calibration.worker import drift
from calibration.worker.batches import added_columns

_log = logging.getLogger("leafcal")


def score(settings: Settings) -> Result:
    rules = gates.parse(settings.gate, drift.METRICS)
    target = common.location(settings.output, "output")
    model_path = required(settings.model, "model")
    common.location(settings.input, "input")
    # The output comes first, as opening it restores scores that a killed run left aside.
    with closing(open_output(common.spark(settings), target, settings.run_date)) as output:
        model = common.load(model_path, settings)
        model._scorer.check_leaves(settings.leaves)
        source = common.read_input(settings, model, settings.keep)
        if not storage.is_remote(model_path):
            model_path = f"file:{storage.local_path(model_path)}"
        output.refuse_unless_free(
            [model_path, *source.places], replace=settings.if_exists == "replace"
        )

        summary = _stage(source, model, settings, output)
        summary["gates"] = [rule.check(summary) for rule in rules]
        _refuse_unless_passed(summary, settings)
        output.check(summary["rows"])
        output.commit(summary)
    _log.info("Published %s to %s", counted(summary["rows"]), target.path)
    return _result(summary)


def _stage(source: Source, model: Model, settings: Settings, output: Output) -> dict[str, Any]:
    """Score the rows into the output's staging place, and give their summary."""
    kept, used = _kept(source, model, settings), [feature.name for feature in model._scorer.used]
    warnings = common.check_columns(source, [*used, *kept], settings)
    watch = routes.new_watch(source.frame.sparkSession, model)
    scored, route, job = routes.score(
        source,
        model,
        kept,
        route=settings.route,
        prefix=settings.prefix,
        leaves=settings.leaves,
        watch=watch,
    )
    _log.info("Scoring by the %s route", route)
    last = (f"{settings.prefix}model_id", model.model_id)
    # pyarrow cannot write Spark's own kind of timestamp beside the other kind.
    has_timestamp = "timestamp" in dict(scored.dtypes).values()
    on_workers = partial(job.write, last) if job and not has_timestamp else None
    with routes.explaining_stray_text(source, model):
        output.stage(Scores(with_constant(scored, *last), on_workers))
    lacking = source.flaws.rows_lacking
    return {
        "model_id": model.model_id,
        "route": route,
        **watch.value.summary(used, model._record.baseline),
        "rows_lacking": {
            name: lacking[name] for name in lacking if names.has([*used, *kept], name)
        },
        "warnings": warnings,
    }


def _refuse_unless_passed(summary: dict[str, Any], settings: Settings) -> None:
    if not summary["rows"] and not settings.allow_empty:
        raise InputError(
            "The input is empty, so nothing was published.\n"
            "Check the feed and --where, or publish no rows with --allow-empty."
        )
    if failed := gates.failures(summary["gates"]):
        raise gates.GateError(
            "\n".join([*failed, "The scores were not published."]), _result(summary)
        )


def _kept(source: Source, model: Model, settings: Settings) -> list[str]:
    """The ids and the `--keep` columns; with neither, every column."""
    columns = source.frame.columns
    try:
        ids = names.find_all(columns, settings.id or model._record.ids, "id")
    except InputError as error:
        raise InputError(f"{error}\nName this table's id with --id.") from None
    kept = list(dict.fromkeys([*ids, *names.find_all(columns, settings.keep, "kept")])) or columns
    added = [*added_columns(settings.leaves), "model_id"]
    names.refuse_clashes(kept, [settings.prefix + name for name in added])
    if settings.run_date and names.has(kept, "run_date"):
        own = names.find(kept, "run_date", "kept")
        if not holds_only(source.frame, own, settings.run_date):
            raise InputError(
                f"The input's column {own} holds other dates than the partition that this run "
                "writes.\nSelect the day with --where, or do not keep that column."
            )
        kept = [name for name in kept if name != own]  # the partition gives it back
    return kept


def _result(summary: dict[str, Any]) -> Result:
    title = f"Scored {counted(summary['rows'])} with model {summary['model_id']}"
    parts: list[str | pd.DataFrame] = [
        "\n".join(f"{name:<17} {figure(summary[name])}" for name in drift.METRICS[1:]),
        f"Route: {summary['route']}.",
        *summary["warnings"],
    ]
    changed = {
        name: own
        for name, own in summary["features"].items()
        if own["null_share"] or own["training_null_share"] or own["unseen_share"]
    }
    return Result(summary, Page(title, [*parts, figures(changed).T] if changed else parts))
