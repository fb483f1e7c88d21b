"""Read the tables that a command's options name: its rows, and any labels that arrived later."""

from collections.abc import Iterable
from dataclasses import asdict, replace

from calibration import names, storage
from calibration.checks import Checks
from calibration.engines import frame_of
from calibration.jobs.labelling import Tables
from calibration.jobs.labelling.maturity import with_time
from calibration.jobs.session import JobSession
from calibration.outcome import EXCLUDE, LabelJoin, Outcome
from calibration.settings.declaring import required
from calibration.settings.job_options import LabelledReadingOptions, ReadingOptions, TableOptions
from calibration.settings.secrets import Secrets
from calibration.tables import read
from calibration.tables.location import ExpectedColumns, Location, usual_name
from calibration.tables.read.source import InputTable


def location_of(table: TableOptions, flag: str) -> Location:
    """Say where a table is. It needs a path, unless it is a source such as JDBC."""
    needs_path = flag == "output" or not (table.format and table.options)
    path = required(table.path, flag) if needs_path else table.path or ""
    if path.startswith("~"):
        path = f"file:{storage.local_path(path)}"
    if table.format:
        table = replace(table, format=usual_name(table.format))
    return Location(**asdict(replace(table, path=path)))


def read_input(
    session: JobSession, options: ReadingOptions, expected: ExpectedColumns
) -> InputTable:
    """Read the rows of `--input` that pass `--where`."""
    location = location_of(options.input, "input")
    source = read.read(session.spark, location, expected, options.where)
    session.override(source.settings)
    return source


def with_labels(
    session: JobSession,
    options: LabelledReadingOptions,
    source: InputTable,
    needed: Iterable[str],
    outcome: Outcome,
    checks: Checks,
) -> Tables:
    """Check the input's `needed` columns, and read and match any table of labels."""
    timed = with_time(frame_of(source.frame), outcome)
    warnings = source.check([*needed, *timed.columns], options.where)
    paths = list(source.paths)
    later = None
    if outcome.join:
        label_table = _read_labels(session, options.label_input, outcome.label, outcome.join)
        incomplete = label_table.flaws.partial
        if incomplete and (outcome.join.unlabelled != EXCLUDE or outcome.event_time):
            # The rows whose labels are not read would count as having had no event.
            checks.enforce([replace(incomplete, check="labels")])
        event_times = names.as_list(outcome.event_time)
        warnings += label_table.check([*outcome.columns, *outcome.join.label_keys, *event_times])
        paths += label_table.paths
        later = label_table.frame
    return replace(
        Tables.of(source.frame, later, outcome, checks),
        warnings=warnings,
        paths=[storage.resolved(path).removeprefix("file:") for path in paths],
        input=_without_secrets(options.input.path),
        where=_without_secrets(options.where),
    )


def _read_labels(
    session: JobSession, table: TableOptions, label: str, join: LabelJoin
) -> InputTable:
    event_times = names.as_list(join.event_time)
    expected = ExpectedColumns((label, *join.label_keys, *event_times), join.label_keys)
    source = read.read(session.spark, location_of(table, "label-input"), expected, None)
    session.override(source.settings)
    return source


def _without_secrets(text: str | None) -> str | None:
    return None if text is None else Secrets({}).hidden_in(text)
