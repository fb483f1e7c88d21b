"""Gather a command's settings. Flags beat `--set`, which beats the settings file.

Each source becomes a flat mapping of dotted keys, so that one key can override one key. pydantic
then turns each value's text into its declared type.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from functools import reduce
from typing import Any

from calibration import errors
from calibration.cli import yaml_file
from calibration.errors import InputError, shown, suggestion
from calibration.settings import secrets
from calibration.settings.commands import Settings
from calibration.settings.declaring import (
    Declared,
    Names,
    Params,
    all_options,
    validated,
)
from calibration.settings.groups import ReasonGroups
from calibration.spelling import from_percent

_ALL = [*all_options(Settings)]  # `grades` comes thrice: for a model, scores and a report
_OPTIONS = {option.key: option for option in _ALL}
KEYS = tuple(f"{key}.*" if option.takes_any_name else key for key, option in _OPTIONS.items())
# `input: PATH` is short for `input.path: PATH`, as the flag is.
_FULL_KEYS = {key.partition(".")[0]: key for key, option in _OPTIONS.items() if option.flag}
_LISTS_BY_NAME = {key for key, option in _OPTIONS.items() if option.takes_any_name and option.flag}
# Flags that exclude each other: a stronger source's choice sets a weaker one's aside.
_RIVALS = (
    ("from", "forest_file", "score_column", "score_columns"),
    ("model", "models", "probability"),
    ("holdout", "holdout_where"),
)
# Python may give these as any object, so their types would let a file's list or mapping through.
_ONE_TEXT = ("label", "positive", "weight", "over", "title", "forest.kind")
_CONDITIONS = ("where", "holdout_where")


def gather(
    file: Mapping[str, Any],
    assignments: Iterable[str],
    flags: Mapping[str, Any],
    command: str | None = None,
) -> Settings:
    """Merge a settings file's content, `key=value` assignments, and the flags that were given."""
    assigned = [dict(_flatten(_assignment(text))) for text in dict.fromkeys(assignments)]
    for key, count in Counter(key for flat in assigned for key in flat).items():
        if count > 1:
            raise InputError(given_again(f"--set {key}", count))
    merged: dict[str, Any] = {}
    for flat in (dict(_flatten(file)), *assigned):
        merged = _without(merged, _rivals_of(flat)) | flat
    flat = dict(_flatten(flags))
    # A flag such as --models gives the whole list, where --set changes one entry.
    merged = _without(merged, _rivals_of(flat) | flags.keys() & _LISTS_BY_NAME) | flat
    return settings_of({key: _typed(key, value) for key, value in merged.items()}, command)


def given_again(flag: str, count: int) -> str:
    """Say that a flag which takes one value has several, of which all but one would be lost."""
    way_out = "Give it once."
    if flag.endswith("where"):
        way_out = "Join the conditions with AND, in one."
    elif flag.startswith("--set"):
        way_out = "Give it once. A list is written as [a,b]."
    return f"{flag} is given {count} times.\n{way_out}"


def refuse_blank_condition(key: str, condition: object) -> None:
    """Refuse a condition with no text, as an unset variable leaves: it would choose every row."""
    if isinstance(condition, str) and not condition.strip():
        raise InputError(f"Setting {key} is empty.\nGive a condition in SQL, or leave it out.")


def readable(
    file: Mapping[str, Any], assignments: Iterable[str], flags: Mapping[str, Any]
) -> dict[str, str]:
    """The keys that are plain text, whatever is wrong with the others. `{run_date}` is filled."""
    sources = [{key: value} for key, value in file.items()]
    sources += [{text.partition("=")[0].strip(): text.partition("=")[2]} for text in assignments]
    found: dict[str, Any] = {}
    for source in [*sources, *({key: value} for key, value in flags.items())]:
        with suppress(InputError):
            found |= _flatten(source)
    texts = {key: value for key, value in found.items() if isinstance(value, str)}
    day = texts.get("run_date", "")
    return {
        key: text.replace("{run_date}", day) if _is_date(day) else text
        for key, text in texts.items()
    }


def settings_of(flat: Mapping[str, Any], command: str | None) -> Settings:
    """From dotted keys and their values."""
    run_date, nested = flat.get("run_date"), dict[str, Any]()
    if run_date is not None and not _is_date(run_date):
        raise InputError(f"The run date is {shown(run_date)}.\nWrite it as 2024-01-31.")
    for key in _CONDITIONS:
        refuse_blank_condition(key, flat.get(key))
    for key, value in flat.items():
        option = _OPTIONS.get(key) or _holder_of(key)
        assert option
        # Another command's key, in a shared file, needs no date.
        if option.dated and not (command and option.flag and command not in option.flag.commands):
            value = with_run_date(value, run_date, key)
        if value is None and key in _OPTIONS:
            continue
        for path in (one.path for one in _ALL if one.key == option.key):
            *groups, name = (*path, *filter(None, [key[len(option.key) + 1 :]]))
            reduce(lambda level, group: level.setdefault(group, {}), groups, nested)[name] = value
    return validated(Settings, **nested)


def with_run_date(value: Any, run_date: str | None, key: str) -> Any:
    if not isinstance(value, str) or "{run_date}" not in value:
        return value
    if run_date is None:
        raise InputError(
            f"Setting {key} holds {{run_date}}.\nGive one with {errors.option('run-date')}."
        )
    return value.replace("{run_date}", run_date)


def _rivals_of(flat: Mapping[str, Any]) -> set[str]:
    given = {key.partition(".")[0] for key in flat}
    return {name for rivals in _RIVALS if given.intersection(rivals) for name in rivals} - given


def _without(merged: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {key: value for key, value in merged.items() if key.partition(".")[0] not in names}


def _by_name(key: str, texts: Any) -> dict[str, str]:
    """The values of a flag that is repeated as NAME=VALUE."""
    flag, found, typed = _OPTIONS[key].flag, {}, f"--{key.replace('_', '-')}"
    assert flag
    for text in map(str, texts if isinstance(texts, list) else [texts]):
        # A model's path may hold run_date=2024-01-31, and a column's name may hold anything.
        is_path = key == "models"
        name, equals, value = map(
            str.strip, text.partition("=") if is_path else text.rpartition("=")
        )
        if not (name and equals) or (is_path and "/" in name):
            raise InputError(
                f"Cannot read {typed} {shown(text, 200)}.\nWrite {flag.metavar}, once for each."
            )
        if name in found:
            raise InputError(f"{typed} names {shown(name)} twice.\nGive each name once.")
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
        if key in _CONDITIONS and value is None:
            value = ""  # which is refused, unless a stronger source gives the condition
        if isinstance(value, Mapping) and (is_section or key.startswith("spark.")):
            yield from _flatten(value, f"{key}.")
        elif holder or _FULL_KEYS.get(key, key) in KEYS:
            # To a library, null is a value like any other. A model with no path is a mistake.
            if value is not None or (holder and (holder.kind == Params or holder.flag)):
                yield _FULL_KEYS.get(key, key), value
        elif value is not None or not is_section:
            raise InputError(f"Unknown setting {shown(key)}.\n{suggestion(key, KEYS)}")


def _typed(key: str, value: Any) -> Any:
    """What pydantic would not make of a text: a list, a percentage, or a library's own setting."""
    option = _OPTIONS.get(key) or _holder_of(key)
    kind = option and option.kind
    if kind == Params:
        return yaml_file.as_typed(value)
    if kind in (Names, ReasonGroups):
        items = yaml_file.as_items(value)
        if key == "accept":
            items = _rejoined(items)
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise InputError(f"Setting {key} is {shown(value)}.\nGive a name, or a list of names.")
        return items
    if key in _ONE_TEXT and isinstance(value, list | dict):
        raise InputError(f"Setting {key} is {shown(value)}.\nGive one value.")
    if isinstance(value, str) and key.startswith("monotone."):  # pydantic 2.7 takes no plus sign
        return value.removeprefix("+")
    return from_percent(value) if "float" in str(kind) else value


def _rejoined(items: Any) -> Any:
    """Give CHECK:COLUMN for each `CHECK: COLUMN`, which YAML has taken for a mapping."""
    texts = []
    for item in items if isinstance(items, list) else [items]:
        if isinstance(item, dict) and all(isinstance(column, str) for column in item.values()):
            texts += [f"{check}:{column}" for check, column in item.items()]
        else:
            texts.append(item)
    return texts


def _is_date(text: Any) -> bool:
    with suppress(ValueError, TypeError):
        return date.fromisoformat(text).isoformat() == text
    return False


def required(value: str | None, flag: str) -> str:
    if not value:
        key = flag.replace("-", "_")
        raise InputError(f"--{flag} is missing.\nGive it as a flag, or as `{key}` in --config.")
    return value
