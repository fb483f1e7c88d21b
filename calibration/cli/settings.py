"""A command's settings. Flags beat `--set`, which beats the settings file."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from calibration.cli import settings_file
from calibration.engine.sample import MAX_ROWS
from calibration.errors import InputError, shown, suggestion

Names = Annotated[tuple[str, ...], BeforeValidator(settings_file.as_items)]
Params = dict[str, Annotated[Any, BeforeValidator(settings_file.as_typed)]]
_log = logging.getLogger("leafcal")


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class OutputSettings(_Section):
    path: str | None = None
    format: str | None = None
    options: dict[str, str] = {}


class InputSettings(OutputSettings):
    skip_rows: int | None = Field(default=None, ge=0, le=1000)
    decimal: Literal[".", ","] | None = None
    missing: Names = ()


class ForestSettings(_Section):
    kind: str = "lightgbm"
    params: Params = {}


class CalibratorSettings(_Section):
    kind: str = "auto"
    params: Params = {}


class SampleSettings(_Section):
    max_rows: int = MAX_ROWS


class Settings(_Section):
    """Every key of every command, so that commands can share a file."""

    input: InputSettings = InputSettings()
    label_input: InputSettings = InputSettings()
    output: OutputSettings = OutputSettings()
    forest: ForestSettings = ForestSettings()
    calibrator: CalibratorSettings = CalibratorSettings()
    sample: SampleSettings = SampleSettings()
    spark: dict[str, str] = {}
    seed: int = 0
    where: str | None = None
    run_date: str | None = None
    model: str | None = None
    report: str | None = None
    label: str | None = None
    positive: str | None = None
    weight: str | None = None
    id: Names = ()
    on: Names = ()
    unlabelled: Literal["exclude", "negative"] = "exclude"
    drop: Names = ()
    category: Names = ()
    overwrite: bool = False
    parent: str | None = Field(None, alias="from")
    forest_file: str | None = None
    score_column: str | None = None
    keep: Names = ()
    prefix: str = ""
    leaves: bool = False
    if_exists: Literal["replace", "fail"] = "replace"
    allow_empty: bool = False
    gate: Names = ()
    route: Literal["auto", "udf", "direct"] = "auto"
    probability: Names = ()
    by: Names = ()
    bins: int = 20
    binning: Literal["uniform", "quantile", "logit"] = "uniform"
    verbose: bool = False


def _keys(section: type[BaseModel], prefix: str = "") -> Iterable[str]:
    for name, field in section.model_fields.items():
        kind = field.annotation
        if isinstance(kind, type) and not get_args(kind) and issubclass(kind, BaseModel):
            yield from _keys(kind, f"{name}.")
        else:
            yield prefix + (field.alias or name) + (".*" if field.default == {} else "")


KEYS = tuple(_keys(Settings))
# What a section's own name means when it is given a single value.
_SHORT = {name: f"{name}.path" for name in ("input", "label_input", "output")} | {
    name: f"{name}.kind" for name in ("forest", "calibrator")
}
_DATED = (
    *(f"{name}.path" for name in ("input", "label_input", "output")),
    "where",
    "model",
    "report",
    "from",
    "forest_file",
)
# Flags that exclude each other: a stronger source's choice sets a weaker one's aside.
_RIVALS = (("from", "forest_file", "score_column"), ("model", "probability"))


def gather(
    file: Mapping[str, Any], assignments: Iterable[str], flags: Mapping[str, Any]
) -> Settings:
    """Merge a settings file's content, `key=value` assignments, and the flags that were given."""
    merged: dict[str, Any] = {}
    assigned = [dict(_flatten(_assignment(text))) for text in assignments]
    for key, count in Counter(key for flat in assigned for key in flat).items():
        if count > 1:
            _log.warning("--set gives %s %d times: only the last counts", key, count)
    for flat in (dict(_flatten(file)), *assigned, dict(_flatten(flags))):
        for rivals in (own for own in _RIVALS if flat.keys() & own):
            merged = {key: value for key, value in merged.items() if key not in rivals}
        merged |= flat
    _fill_run_date(merged)
    nested: dict[str, Any] = {}
    for key, value in merged.items():
        *sections, name = key.split(".", _open_section(key).count(".") or 1)
        place = nested
        for section in sections:
            place = place.setdefault(section, {})
        place[name] = value
    try:
        return Settings(**nested)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise InputError(f"Setting {key} is {shown(fault['input'])}.\n{fault['msg']}.") from None


def _assignment(text: str) -> dict[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"Cannot read --set {shown(text)}.\nWrite --set key.path=value.")
    return {key.strip(): value}


def _open_section(key: str) -> str:
    """The section that takes any name, such as `forest.params.`, that a key lies in; or ""."""
    sections = (known[:-1] for known in KEYS if known.endswith("*"))
    return next((own for own in sections if key.startswith(own) and key != own), "")


def _flatten(source: Mapping[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for name, value in source.items():
        key = prefix + name
        if not _open_section(key):
            key = key.replace("-", "_")
        is_section = any(known.startswith(f"{key}.") for known in KEYS)
        if isinstance(value, Mapping) and (is_section or _open_section(key) == "spark."):
            yield from _flatten(value, f"{key}.")
        elif (key := _SHORT.get(key, key)) in KEYS or _open_section(key):
            if value is not None or key.startswith(("forest.params.", "calibrator.params.")):
                yield key, value
        elif value is not None or not is_section:
            raise InputError(f"Unknown setting {shown(key)}.\n{suggestion(key, KEYS)}")


def _fill_run_date(merged: dict[str, Any]) -> None:
    if (given := merged.get("run_date")) is not None:
        try:
            valid = date.fromisoformat(given).isoformat() == given
        except (ValueError, TypeError):
            valid = False
        if not valid:
            raise InputError(f"The run date is {shown(given)}.\nWrite it as 2024-01-31.")
    for key in _DATED:
        if isinstance(text := merged.get(key), str) and "{run_date}" in text:
            if given is None:
                raise InputError(f"Setting {key} holds {{run_date}}.\nGive one with --run-date.")
            merged[key] = text.replace("{run_date}", given)


def required(value: str | None, flag: str) -> str:
    if not value:
        key = re.sub("-", "_", flag)
        raise InputError(f"--{flag} is missing.\nGive it as a flag, or as `{key}` in --config.")
    return value
