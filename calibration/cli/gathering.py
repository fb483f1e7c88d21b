"""Gather a command's settings. Flags beat `--set`, which beats the settings file.

Each source becomes a flat mapping of dotted keys, so that one key can override one key. A key may
be any command's, so that several commands can share a file. Each then takes its own.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, NamedTuple, get_origin

from calibration.cli import yaml_file
from calibration.cli.commands import JOBS
from calibration.errors import InputError, shown, suggestion
from calibration.settings import secrets
from calibration.settings.declaring import (
    Declaration,
    Options,
    declarations,
    fill,
    validated,
    with_run_date,
)
from calibration.settings.run_dates import dates_in
from calibration.settings.types import AcceptedChecks, Condition, LibraryParams, Name, Names

# Options that exclude each other. A stronger source's choice sets a weaker one's aside.
_RIVALS = (
    {"from", "forest_file", "score_column", "score_columns"},
    {"model", "models", "probability"},
    {"holdout", "holdout_where"},
)


class _Setting(NamedTuple):
    """An option that has a key. `fields` lead to it from a command's options."""

    declaration: Declaration
    fields: tuple[str, ...]

    @property
    def has_entries(self) -> bool:
        """Whether its value is a mapping, whose entries are set one by one, as `models.NAME`."""
        return get_origin(self.declaration.type) is dict


def _settings_of(options_class: type) -> dict[str, _Setting]:
    """Give a command's settings by key. A table has several, such as `input.format`."""
    settings = {}
    for outer in declarations(options_class):
        if isinstance(outer.type, type) and is_dataclass(outer.type):
            for inner in declarations(outer.type):
                settings[f"{outer.key}.{inner.key}"] = _Setting(inner, (outer.name, inner.name))
        else:
            settings[outer.key] = _Setting(outer, (outer.name,))
    return settings


_SETTINGS = {
    key: known for job in JOBS.values() for key, known in _settings_of(job.options).items()
}
KEYS = [f"{key}.*" if known.has_entries else key for key, known in _SETTINGS.items()]


class Settings:
    """The merged settings of one run, as they were typed.

    Merging goes on past a fault, which `options` then raises. So a run whose settings are at fault
    can still write its `--result`, and hide its secrets.
    """

    def __init__(
        self, file: Mapping[str, object], assignments: Iterable[str], flags: Mapping[str, object]
    ) -> None:
        self.values: dict[str, object] = {}
        self._faults: list[InputError] = []
        self._override(self._flattened(file))
        self._override(self._assigned(assignments))
        # A flag such as --models gives the whole list, where --set changes one entry.
        self._forget({name for name in flags if f"{name}.*" in KEYS})
        self._override(self._flattened(flags))

    def text(self, key: str, run_date: str | None = None) -> str:
        """Give a key's text, or "" if it has none. It is filled with this date, or the run's."""
        with suppress(InputError):
            value = fill(self.values.get(key), run_date or self._run_date, key)
            if isinstance(value, str):
                return value
        return ""

    def texts_under(self, section: str) -> dict[str, str]:
        """Give the texts of a section such as `spark`, by their whole keys."""
        return {key: self.text(key) for key in self.values if key.startswith(f"{section}.")}

    def options(self, options_class: type[Options]) -> Options:
        """Give one command's checked options, or raise the first fault that was met."""
        if self._faults:
            raise self._faults[0]
        settings = _settings_of(options_class)
        nested: dict[str, Any] = {}
        for key, value in self.values.items():
            owner, entry = _split(key)
            if owner not in settings:
                continue
            path = settings[owner].fields
            if entry:
                path += (entry,)
            *sections, name = path
            level = nested
            for section in sections:
                level = level.setdefault(section, {})
            level[name] = _parsed(value, settings[owner].declaration)
        options = validated(options_class, nested)
        if self.dates:  # each of which fills them for itself
            return options
        return with_run_date(options, self._run_date)

    @property
    def dates(self) -> list[str]:
        """The dates of a range. There are none for a single run date, or for a bad range."""
        with suppress(ValueError):
            return dates_in(str(self.values.get("run_date")))
        return []

    @property
    def _run_date(self) -> str | None:
        """The run date or range, unless it could lead a path astray. Its own check comes later."""
        text = str(self.values.get("run_date"))
        return text if text.replace("-", "").isdigit() or self.dates else None

    def _assigned(self, assignments: Iterable[str]) -> dict[str, object]:
        """Read each `key=value` of `--set` into dotted keys. A key that is set twice is a fault."""
        pairs: list[tuple[str, object]] = []
        for text in dict.fromkeys(assignments):
            key, equals, value = text.partition("=")
            if equals and key.strip():
                pairs += self._flattened({key.strip(): value}).items()
            else:
                self._faults.append(_unreadable_assignment(text))
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                self._faults.append(InputError(given_again(f"--set {key}", count)))
        return dict(pairs)

    def _flattened(self, source: Mapping[str, object]) -> dict[str, object]:
        """Flatten one source into dotted keys, and keep any fault for `options` to raise."""
        flat: dict[str, object] = {}
        for key, value in source.items():
            try:
                flat |= _flatten(key, value)
            except InputError as fault:
                self._faults.append(fault)
        return flat

    def _override(self, stronger: Mapping[str, object]) -> None:
        """Lay a stronger source over the values, and drop those that its choices exclude."""
        chosen = {key.partition(".")[0] for key in stronger}
        for rivals in _RIVALS:
            if rivals & chosen:
                self._forget(rivals - chosen)
        self.values |= stronger

    def _forget(self, names: set[str]) -> None:
        """Drop every value whose key's first word is among `names`."""
        self.values = {
            key: value for key, value in self.values.items() if key.partition(".")[0] not in names
        }


def given_again(flag: str, count: int) -> str:
    """Say that a flag which takes one value has several, of which all but one would be lost."""
    way_out = "Give it once."
    if flag.endswith("where"):
        way_out = "Join the conditions with AND, in one."
    elif flag.startswith("--set"):
        way_out = "Give it once. A list is written as [a,b]."
    return f"{flag} is given {count} times.\n{way_out}"


def _unreadable_assignment(text: str) -> InputError:
    """Give the error for a `--set` that is not `key=value`, without quoting a secret."""
    if secrets.is_secret(text):
        text = text.replace(":", " ").split()[0]
    return InputError(f"Cannot read --set {shown(text)}.\nWrite --set key.path=value.")


def _split(key: str) -> tuple[str, str]:
    """Part a key such as `forest.params.eta` into its setting and its entry, which may be ""."""
    for owner, known in _SETTINGS.items():
        if known.has_entries and key.startswith(f"{owner}."):
            return owner, key.removeprefix(f"{owner}.")
    return key, ""


def _full_key(key: str) -> str:
    """Give a setting's whole key. `input` is short for `input.path`, as the flag is."""
    return next((full for full in (f"{key}.path", f"{key}.kind") if full in _SETTINGS), key)


def _flatten(key: str, value: object) -> dict[str, object]:
    """Give the dotted keys and values that one key of a source stands for."""
    owner, entry = _split(key)
    if not entry:
        key = key.replace("-", "_")
        owner, entry = _split(key)
    is_section = any(known.startswith(f"{key}.") for known in KEYS)
    if isinstance(value, Mapping) and (is_section or owner == "spark"):
        flat: dict[str, object] = {}
        for name, inner in value.items():
            flat |= _flatten(f"{key}.{name}", inner)
        return flat
    if value is None and is_section:
        return {}
    if entry:
        declaration = _SETTINGS[owner].declaration
        # To a library, null is a value like any other. A model with no path is a mistake.
        is_kept = value is not None or declaration.type == LibraryParams or declaration.flag
        return {key: value} if is_kept else {}
    return _flatten_setting(_full_key(key), value)


def _flatten_setting(key: str, value: object) -> dict[str, object]:
    """Give the dotted keys and values for one whole setting. Raise if its key is unknown."""
    known = _SETTINGS.get(key)
    if known is None or (known.has_entries and not known.declaration.flag):
        raise InputError(f"Unknown setting {shown(key)}.\n{suggestion(key, KEYS)}")
    if known.has_entries:
        return _entries(known.declaration, value)
    if value is not None:
        return {key: value}
    if known.declaration.type == Condition | None:
        return {key: ""}  # which is refused, unless a stronger source gives the condition
    return {}


def _entries(declaration: Declaration, value: object) -> dict[str, object]:
    """Read the values of a flag that is repeated as NAME=VALUE."""
    assert declaration.flag
    flag, key = "--" + declaration.key.replace("_", "-"), declaration.key
    entries: dict[str, object] = {}
    for text in map(str, value if isinstance(value, list) else [value]):
        # A model's path may hold run_date=2024-01-31, and a column's name may hold anything.
        holds_path = key == "models"
        parts = text.partition("=") if holds_path else text.rpartition("=")
        name, equals, entry = map(str.strip, parts)
        if not name or not equals or (holds_path and "/" in name):
            raise InputError(
                f"Cannot read {flag} {shown(text, 200)}.\n"
                f"Write {declaration.flag.metavar}, once for each."
            )
        if f"{key}.{name}" in entries:
            raise InputError(f"{flag} names {shown(name)} twice.\nGive each name once.")
        entries[f"{key}.{name}"] = entry
    return entries


def _parsed(value: object, declaration: Declaration) -> object:
    """Read what only its spelling can tell: a library's own setting, or a list such as [a,b]."""
    if declaration.type == LibraryParams:
        return yaml_file.as_typed(value)
    if declaration.type in (Names, AcceptedChecks, dict[Name, Names]):
        return yaml_file.as_items(value)
    return value
