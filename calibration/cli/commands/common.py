"""What the commands share: the session, the model, and reading their tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from calibration import api, limits, storage
from calibration.errors import InputError
from calibration.model import Model, parts_of
from calibration.model.parts import ModelParts
from calibration.report import FILES
from calibration.settings import yaml_file
from calibration.settings.commands import OutputOptions, Settings
from calibration.settings.gathering import gather, required
from calibration.spark import session
from calibration.storage.disk import resolved
from calibration.storage.hadoop import is_hidden
from calibration.tables import read
from calibration.tables.location import ExpectedColumns, Location, table_name, usual_name
from calibration.tables.read.source import InputTable
from calibration.workflows import models
from calibration.workflows.label_columns import LabelColumns
from calibration.workflows.tables import Tables


def settings(
    config: str | None, assignments: Sequence[str], flags: Mapping[str, Any], command: str
) -> Settings:
    file = {}
    if config:
        if storage.is_remote(config):
            # The JVM must run before this file can be read, so its own settings cannot be there.
            launch = [text for text in assignments if text.startswith("spark.")]
            spark_settings = _spark_settings(gather({}, launch, {}))
            session.start_jvm(spark_settings, verbose=bool(flags.get("verbose")))
        content = storage.read(config, "settings file", limits.SETTINGS_BYTES)
        file = yaml_file.read(content, config)
    return gather(file, assignments, flags, command)


def refuse_report_without_holdout(settings: Settings, flags: Mapping[str, Any]) -> None:
    """`train` passes over these keys, which may be `evaluate`'s. As flags they ask for a report."""
    asked = [name for name in ("report", *vars(settings.reporting)) if name in flags]
    if asked and not (settings.holdout.is_asked_for and settings.report):
        raise InputError(
            f"--{asked[0]} is for a report on rows that the model has not seen.\n"
            "Give --report with --holdout 0.3, or with --holdout-where."
        )


def spark(settings: Settings) -> Any:
    paths = (settings.input.path, settings.label_input.path, settings.output.path)
    catalog = any(path and table_name(path) for path in paths)
    return session.start(_spark_settings(settings), catalog=catalog, verbose=settings.verbose)


def _spark_settings(settings: Settings) -> dict[str, str]:
    return {f"spark.{key}": value for key, value in settings.spark.items()}


def reach(path: str, settings: Settings) -> str:
    """Make Hadoop's file systems available if the path needs them. A local one waits for no JVM."""
    if storage.is_remote(path):
        spark(settings)
    return path


def load(path: str, settings: Settings) -> Model:
    return api.load(reach(path, settings))


def model_paths(settings: Settings) -> dict[str, str]:
    """By the models' names. There is none where neither flag is given."""
    if not settings.models:
        return {models.ALONE: settings.model} if settings.model else {}
    if settings.model:
        raise InputError("Give --model or --models, not both.")
    models.check_names(settings.models)
    return settings.models


def load_all(paths: Mapping[str, str], settings: Settings) -> models.Models:
    return {name: parts_of(load(path, settings)) for name, path in paths.items()}


def location(table: OutputOptions, flag: str) -> Location:
    # A source such as JDBC has options and no path.
    is_pathless = flag != "output" and table.format and table.options
    path = (table.path or "") if is_pathless else required(table.path, flag)
    if path.startswith("~"):
        path = f"file:{storage.local_path(path)}"
    kind = table.format and usual_name(table.format)
    return Location(**asdict(replace(table, path=path, format=kind)))


def read_input(settings: Settings, expected: ExpectedColumns) -> InputTable:
    return _read(spark(settings), location(settings.input, "input"), expected, settings.where)


def _read(
    running: Any, table: Location, expected: ExpectedColumns, where: str | None
) -> InputTable:
    """A command's session is its own, so it takes whatever settings the files need."""
    found = read.read(running, table, expected, where)
    for key, value in found.settings.items():
        running.conf.set(key, value)
    return found


def label_columns(settings: Settings, known: Iterable[ModelParts]) -> LabelColumns:
    has_label_table = bool(settings.label_input.path or settings.label_input.format)
    records = [model.record for model in known]
    return LabelColumns.of(settings.labels, records, has_label_table=has_label_table)


def tables(
    source: InputTable, labels: LabelColumns, needed: Iterable[str], settings: Settings
) -> Tables:
    """The input's rows, and the table of labels if there is one."""
    warnings = source.check([*needed, *labels.wanted], settings.where)
    if not labels.label_keys:
        return Tables(source.frame, None, warnings, source.places)
    expected = ExpectedColumns((labels.label, *labels.label_keys), labels.label_keys)
    later = _read(spark(settings), location(settings.label_input, "label-input"), expected, None)
    warnings += later.check([*labels.wanted, *labels.label_keys])
    return Tables(source.frame, later.frame, warnings, [*source.places, *later.places])


def report_files(folder: str) -> list[str]:
    return [storage.join(folder, name) for name in FILES]


def refuse_overlap(written: Iterable[str], read: Iterable[str], *, may_hide: bool = True) -> None:
    """Refuse to write a file over an input, or into one unless it hides from readers there."""
    inputs = {resolved(path) for path in read}
    for location in written:
        path = resolved(storage.as_uri(location))
        while "/" in path:
            if path in inputs:
                raise InputError(
                    f"{location} overlaps {path}, which this run reads.\nWrite it somewhere else."
                )
            path, _, name = path.rpartition("/")
            if may_hide and is_hidden(name) and path in inputs:
                break
