"""What the commands share: the session, the model, and reading their tables."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from calibration import api, limits, storage
from calibration.cli import settings_file
from calibration.cli.settings import OutputSettings, Settings, gather, required
from calibration.model import Model
from calibration.spark import session
from calibration.spark.input import read
from calibration.spark.input.source import Source
from calibration.spark.location import Expected, Location, table_name
from calibration.values.names import has
from calibration.workflows.labelled_table import Labelling


def settings(config: str | None, assignments: Sequence[str], flags: Mapping[str, Any]) -> Settings:
    file = {}
    if config:
        if storage.is_remote(config):
            # The JVM must run before this file can be read, so its own settings cannot be there.
            launch = [own for own in assignments if own.startswith("spark.")]
            own = _spark_settings(gather({}, launch, {}))
            session.start_jvm(own, verbose=bool(flags.get("verbose")))
        content = storage.read(config, "settings file", limits.SETTINGS_BYTES)
        file = settings_file.read(content, config)
    return gather(file, assignments, flags)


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


def location(table: OutputSettings, flag: str) -> Location:
    # A source such as JDBC has options and no path.
    is_pathless = flag != "output" and table.format and table.options
    path = (table.path or "") if is_pathless else required(table.path, flag)
    if path.startswith("~"):
        path = f"file:{storage.local_path(path)}"
    kind = table.format and table.format.lower()
    kind = {"jsonl": "json", "ndjson": "json"}.get(kind or "", kind)
    return Location(path, kind, **table.model_dump(exclude={"path", "format"}))


def read_input(
    settings: Settings, model: Model | None, named: Iterable[str | None], *, reads_all: bool = False
) -> Source:
    """`named` are the columns, other than the model's and the ids, that the command asks for."""
    where = location(settings.input, "input")
    ids = settings.id or (model._record.ids if model else ())
    features = model._scorer.features if model else ()
    keys = [own.partition("=")[0] for own in settings.on]
    categories = [feature.name for feature in features if feature.kind == "category"]
    by = [name for text in settings.by for name in (text, *text.split(","))]
    # What a model reads as a number is one, whatever other role it has.
    parsed = [feature.name for feature in features if feature.kind != "category"]
    texts = (*ids, *keys, *settings.drop, *settings.category, *by, *categories)
    verbatim = tuple(name for name in texts if not has(parsed, name))
    names = (*filter(None, named), *texts, *parsed)
    return read.read(spark(settings), where, Expected(names, verbatim, reads_all), settings.where)


def check_columns(source: Source, needed: Iterable[str | None], settings: Settings) -> list[str]:
    """Refuse a needed column that the files do not allow, and give the input's warnings."""
    words = re.findall(r"`([^`]+)`|(\w+)", settings.where or "")
    return source.flaws.check([*filter(None, needed), *(quoted or bare for quoted, bare in words)])


def labelling(settings: Settings, model: Model | None, *, read_labels: bool = True) -> Labelling:
    """The label arguments. Without `read_labels` they are only checked, with no Spark."""
    has_labels = bool(settings.label_input.path or settings.label_input.format)
    own = Labelling(
        settings.label,
        settings.positive,
        settings.weight,
        settings.id,
        True if has_labels else None,
        settings.on,
        settings.unlabelled,
    )
    label, keys = own.label_name(model), tuple(key for _, key in own.keys(model))
    if not (has_labels and read_labels):
        return own
    where = location(settings.label_input, "label-input")
    labels = read.read(spark(settings), where, Expected((label, *keys), keys), None)
    labels.flaws.check([label, *keys, settings.weight or label])
    return replace(own, label_input=labels.frame)
