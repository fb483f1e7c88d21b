"""The nightly job, as public functions."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from calibration.checks import Checks
from calibration.cli.gathering import settings_of, with_run_date
from calibration.engines import frame_of
from calibration.errors import GateError, InputError
from calibration.model import GivenModels, opened_by_name, parts_of
from calibration.names import OneOrMany
from calibration.outages import is_sparks
from calibration.scoring import ModelSet, by_name
from calibration.settings.grades import GivenGrades
from calibration.storage import PathOrUri

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from calibration.jobs.reading import Job
    from calibration.settings.commands import Settings


def publish(
    table: "DataFrame | PathOrUri",
    model: GivenModels,
    output: PathOrUri,
    *,
    run_date: str | date | None = None,
    gate: OneOrMany = None,
    format: str | None = None,
    id: OneOrMany = None,
    keep: OneOrMany = None,
    where: str | None = None,
    positive: object = None,
    prefix: str = "",
    leaves: bool = False,
    reasons: int = 0,
    reasons_above: float | None = None,
    reasons_min_effect: float = 0.0,
    reason_values: bool = False,
    reason_groups: Mapping[str, OneOrMany] | None = None,
    grades: GivenGrades = None,
    if_exists: Literal["replace", "fail"] = "replace",
    allow_empty: bool = False,
    exact_text: bool = False,
    route: Literal["auto", "udf", "direct"] = "auto",
    accept: OneOrMany = None,
) -> dict[str, Any]:
    """Do what `leafcal score` does: write a table's scores whole or not at all, and give a summary.

    It runs on the active classic session, and leaves its settings as they were. The arguments that
    are not listed below are those of `score`.

    Args:
        table: A Spark DataFrame, a path or `table:NAME`; not a pandas frame.
        output: A folder, a URI or `table:NAME`.
        run_date: Replace only this date's partition. It fills `{run_date}` in paths and `where`.
        gate: Rules such as `max_feature_psi<0.1`. A failed one raises `GateError`, and the old
            scores stay in place.
        format: `parquet`, `orc`, `csv`, `tsv`, `json`, `delta` or `iceberg`, for a new output.
        if_exists: What to do about earlier scores.
        allow_empty: Publish even if the table has no rows.
        exact_text: In CSV, put no apostrophe before text that a spreadsheet would run.
        route: `direct` has workers read Parquet themselves, and `auto` does where that is safe.
        accept: Checks that may fail without stopping the run, each `CHECK` or `CHECK:COLUMN`. Any
            other that fails raises `GateError`, as a gate does.

    >>> import os
    >>> feed = spark.createDataFrame(this_year)
    >>> calibration.publish(feed, model, os.path.abspath("scores"), gate="psi<0.2")["rows"]
    2000
    """
    day = run_date.isoformat().removesuffix("T00:00:00") if isinstance(run_date, date) else run_date
    given = {
        "output.path": _text(output),
        "output.format": format,
        "output.exact_text": exact_text,
        "run_date": day,
        "gate": gate,
        "id": id,
        "keep": keep,
        "where": where,
        "route": route,
        "positive": positive,
        "prefix": prefix,
        "leaves": leaves,
        "grades": grades,
        "if_exists": if_exists,
        "reasons": reasons,
        "reasons_above": reasons_above,
        "reasons_min_effect": reasons_min_effect,
        "reason_values": reason_values,
        "reason_groups": reason_groups,
        "allow_empty": allow_empty,
        "accept": accept,
    }
    is_named = isinstance(table, str | os.PathLike)
    settings = settings_of(given | {"input.path": _text(table) if is_named else None}, "score")
    models = {name: with_run_date(_text(one), day, "model") for name, one in by_name(model).items()}
    models = {name: one if isinstance(one, str) else parts_of(one) for name, one in models.items()}
    frame = None if is_named else _classic(table)
    from calibration.jobs import score as nightly

    with _job(settings, "publish", frame) as job:
        result = nightly.run(job, models, frame)
    if result.failed_gates:
        raise GateError("\n".join(result.failed_gates), result.data)
    return result.data


def drift(
    table: Any,
    model: GivenModels,
    *,
    gate: OneOrMany = None,
    id: OneOrMany = None,
    where: str | None = None,
    positive: object = None,
    accept: OneOrMany = None,
) -> dict[str, Any]:
    """Say how a table differs from a model's training rows, as `publish` does, but write nothing.

    Args:
        table: A pandas or Spark DataFrame, classic or Connect; or a path or `table:NAME`.
        gate: Rules such as `max_feature_psi<0.1`. A failed one raises nothing: see `gates`.
        id: The columns that identify a customer, if they are not the model's.
        where: For a path or name: a condition in SQL that the rows must meet.
        positive: Of several classes, the one whose figures to give.
        accept: Checks to mark as accepted in `checks`. A failed one raises nothing.

    >>> in_cents = this_year.assign(monthly_fee=100 * this_year["monthly_fee"])
    >>> calibration.drift(in_cents, model)["drifted"]
    ['monthly_fee']
    """
    from calibration.jobs import drift as watching

    path = _text(table) if isinstance(table, str | os.PathLike) else None
    given = {"input.path": path, "gate": gate, "id": id, "where": where, "accept": accept}
    settings = settings_of(given, "score")
    models = ModelSet.of(opened_by_name(model), settings.columns, positive=positive)
    if path is not None:
        from calibration.jobs.score import rehearse

        with _job(settings, "Reading a path or a table's name") as job:
            return rehearse(job, models)
    if where:
        raise InputError("where is for a path or a table's name.\nFilter a DataFrame yourself.")
    with _naming_the_cause():
        return watching.of_frame(
            frame_of(table),
            models,
            gate=settings.reporting.gate,
            ids=settings.labels.id,
            checks=Checks(settings.accept),
        )


def history(output: PathOrUri) -> pd.DataFrame:
    """Give what history.csv holds: a row for each night and model of an output that has run dates.

    A folder on this machine needs no session. Any other output needs an active classic one.
    """
    from calibration.classic import jvm, session
    from calibration.jobs.history import nights_of
    from calibration.jobs.reading import Job
    from calibration.report.history import flat

    settings = settings_of({"input.path": _text(output)}, "history")
    with Job(settings, lambda: session.active(f"Reading {output}")) as job:
        return flat(nights_of(job, may_be_local=not jvm.context())[0])


def _text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def _classic(table: Any) -> "DataFrame":
    from calibration.spark.compat import is_classic

    if isinstance(frame_of(table).table, pd.DataFrame):
        raise InputError(
            "publish writes through Spark, and this is a pandas frame.\n"
            "Pass spark.createDataFrame(table); or use calibration.drift for the gates, and write "
            "calibration.score's result yourself."
        )
    if not is_classic(table.sparkSession):
        raise InputError(
            "publish needs a classic Spark session, and this DataFrame is on Spark Connect.\n"
            "Use calibration.drift for the gates, and write calibration.score's result yourself."
        )
    return table


@contextmanager
def _job(settings: "Settings", purpose: str, frame: "DataFrame | None" = None) -> Iterator["Job"]:
    from calibration.classic import session
    from calibration.jobs.reading import Job

    running = session.active(purpose) if frame is None else frame.sparkSession
    with _naming_the_cause(), session.borrowed(running, {}), Job(settings, lambda: running) as job:
        yield job


@contextmanager
def _naming_the_cause() -> Iterator[None]:
    """Bad input that a worker finds arrives wrapped in an error of Spark's."""
    try:
        yield
    except Exception as error:
        if is_sparks(error):
            from calibration.spark.failures import as_input_error

            if cause := as_input_error(error):
                raise cause from error
        raise
