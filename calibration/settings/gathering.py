"""Gather a command's settings. Flags beat `--set`, which beats the settings file.

Each source becomes a flat mapping of dotted keys, so that one key can override one key. pydantic
then turns each value's text into its declared type.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from datetime import date
from typing import Any

from pydantic import TypeAdapter, ValidationError

from calibration.errors import InputError, shown, suggestion
from calibration.settings import secrets, yaml_file
from calibration.settings.commands import Settings
from calibration.settings.declaring import (
    Declared,
    Names,
    Params,
    all_options,
    declarations,
    section_of,
)
from calibration.spelling import from_percent

_OPTIONS = {option.key: option for option in all_options(Settings)}
KEYS = tuple(f"{key}.*" if option.takes_any_name else key for key, option in _OPTIONS.items())
# `input: PATH` is short for `input.path: PATH`, as the flag is.
_FULL_KEYS = {key.partition(".")[0]: key for key, option in _OPTIONS.items() if option.flag}
_LISTS_BY_NAME = {key for key, option in _OPTIONS.items() if option.takes_any_name and option.flag}
# Flags that exclude each other: a stronger source's choice sets a weaker one's aside.
_RIVALS = (
    ("from", "forest_file", "score_column"),
    ("model", "models", "probability"),
    ("holdout", "holdout_where"),
)
_ADVICE = {
    "float_parsing": "Give a number such as 0.3, with a point for decimals; or 30%",
    "int_parsing": "Give a whole number, in digits alone",
    "bool_parsing": "Give true or false",
}
_log = logging.getLogger("leafcal")


def gather(
    file: Mapping[str, Any],
    assignments: Iterable[str],
    flags: Mapping[str, Any],
    command: str | None = None,
) -> Settings:
    """Merge a settings file's content, `key=value` assignments, and the flags that were given."""
    assigned = [dict(_flatten(_assignment(text))) for text in assignments]
    for key, count in Counter(key for flat in assigned for key in flat).items():
        if count > 1:
            _log.warning("--set gives %s %d times: only the last counts", key, count)
    merged: dict[str, Any] = {}
    for flat in (dict(_flatten(file)), *assigned):
        merged = _without(merged, _rivals_of(flat)) | flat
    flat = dict(_flatten(flags))
    # A flag such as --models gives the whole list, where --set changes one entry.
    merged = _without(merged, _rivals_of(flat) | flags.keys() & _LISTS_BY_NAME) | flat
    secrets.remember_among(merged)
    _fill_run_date(merged, command)
    return _build(Settings, merged, "")


def _rivals_of(flat: Mapping[str, Any]) -> set[str]:
    given = {key.partition(".")[0] for key in flat}
    return {name for rivals in _RIVALS if given.intersection(rivals) for name in rivals} - given


def _without(merged: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {key: value for key, value in merged.items() if key.partition(".")[0] not in names}


def _by_name(key: str, texts: Any) -> dict[str, str]:
    """The values of a flag that is repeated as NAME=VALUE."""
    flag, found = _OPTIONS[key].flag, {}
    assert flag
    for text in map(str, texts if isinstance(texts, list) else [texts]):
        # A model's path may hold run_date=2024-01-31, and a column's name may hold anything.
        is_path = key == "models"
        name, equals, value = map(
            str.strip, text.partition("=") if is_path else text.rpartition("=")
        )
        if not (name and equals) or (is_path and "/" in name):
            raise InputError(
                f"Cannot read --{key} {shown(text, 200)}.\nWrite {flag.metavar}, once for each."
            )
        if name in found:
            raise InputError(f"--{key} names {shown(name)} twice.\nGive each name once.")
        found[name] = value
    return found


def _assignment(text: str) -> dict[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        start = re.split(r"[\s:]", text)[0] if secrets.is_secret(text) else text
        raise InputError(f"Cannot read --set {shown(start)}.\nWrite --set key.path=value.")
    return {key.strip(): value}


def _holder_of(key: str) -> Declared | None:
    """The option that takes any name, such as `forest.params`, if a key lies in one."""
    for option in _OPTIONS.values():
        name = key.removeprefix(f"{option.key}.")
        if option.takes_any_name and name not in (key, ""):
            return option
    return None


def _flatten(source: Mapping[str, Any], section: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in source.items():
        is_leafcals_name = _holder_of(section + name) is None
        key = (section + name).replace("-", "_") if is_leafcals_name else section + name
        holder = _holder_of(key)
        is_section = any(known.startswith(f"{key}.") for known in KEYS)
        if key in _LISTS_BY_NAME and value is not None and not isinstance(value, Mapping):
            value = _by_name(key, value)
        if isinstance(value, Mapping) and (is_section or key.startswith("spark.")):
            yield from _flatten(value, f"{key}.")
        elif holder or _FULL_KEYS.get(key, key) in KEYS:
            # To a library, null is a value like any other. A model with no path is a mistake.
            if value is not None or (holder and (holder.kind == Params or holder.flag)):
                yield _FULL_KEYS.get(key, key), value
        elif value is not None or not is_section:
            raise InputError(f"Unknown setting {shown(key)}.\n{suggestion(key, KEYS)}")


def _build(group: Any, merged: Mapping[str, Any], section: str) -> Any:
    given = {}
    for name, option in declarations(group, section):
        if is_dataclass(option.kind):
            given[name] = _build(option.kind, merged, section_of(option))
        elif option.takes_any_name:
            start = f"{option.key}."
            inside = {
                key.removeprefix(start): merged[key] for key in merged if key.startswith(start)
            }
            given[name] = _typed(option, inside) if inside else {}
        elif option.key in merged:
            given[name] = _typed(option, merged[option.key])
    return group(**given)


def _typed(option: Declared, value: Any) -> Any:
    if option.kind == Params:
        return {name: yaml_file.as_typed(text) for name, text in value.items()}
    if option.kind == Names:
        value = yaml_file.as_items(value)
    if option.kind == dict[str, Names]:
        value = {name: yaml_file.as_items(items) for name, items in value.items()}
    if option.kind == dict[str, int]:  # pydantic 2.7 takes no plus sign
        value = {name: str(text).removeprefix("+") for name, text in value.items()}
    if option.kind in (float, float | None):
        value = from_percent(value)
    try:
        return TypeAdapter(option.kind).validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join([option.key, *map(str, fault["loc"])])
        advice = _ADVICE.get(fault["type"], fault["msg"])
        raise InputError(f"Setting {key} is {shown(fault['input'])}.\n{advice}.") from None


def _fill_run_date(merged: dict[str, Any], command: str | None) -> None:
    if (given := merged.get("run_date")) is not None:
        try:
            valid = date.fromisoformat(given).isoformat() == given
        except (ValueError, TypeError):
            valid = False
        if not valid:
            raise InputError(f"The run date is {shown(given)}.\nWrite it as 2024-01-31.")
    for key, text in merged.items():
        option = _OPTIONS.get(key) or _holder_of(key)
        if option and option.dated and isinstance(text, str) and "{run_date}" in text:
            if command and option.flag and command not in option.flag.commands:
                continue  # another command's key, in a shared file
            if given is None:
                raise InputError(f"Setting {key} holds {{run_date}}.\nGive one with --run-date.")
            merged[key] = text.replace("{run_date}", given)


def required(value: str | None, flag: str) -> str:
    if not value:
        key = flag.replace("-", "_")
        raise InputError(f"--{flag} is missing.\nGive it as a flag, or as `{key}` in --config.")
    return value
