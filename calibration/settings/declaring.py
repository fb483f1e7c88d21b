"""How an option is declared, as a field of a frozen dataclass."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, TypeAlias, TypeVar, get_origin

from calibration import names

Names: TypeAlias = tuple[str, ...]  # one or several, and a repeatable flag
Params: TypeAlias = dict[str, Any]  # a library's own settings
Group = TypeVar("Group")

FITTING = ("train", "calibrate")
LABELLED = (*FITTING, "evaluate")
REPORTING = ("train", "evaluate")
READING = (*LABELLED, "score")
COMMANDS = (*READING, "history")


@dataclass(frozen=True)
class Flag:
    """A flag, named after its key's first word. One with no `metavar` is a switch."""

    commands: tuple[str, ...]
    metavar: str | None
    help: str | Mapping[str, str]  # perhaps one for each command
    panel: str | None = None


@dataclass(frozen=True)
class Declared:
    """`kind` is the type that a setting's text becomes. A `dated` one may hold `{run_date}`."""

    key: str
    kind: Any
    flag: Flag | None = None
    dated: bool = False
    default: Any = None

    @property
    def takes_any_name(self) -> bool:
        return get_origin(self.kind) is dict


def declare(
    default: Any, flag: Flag | None = None, *, key: str = "", kind: Any = None, dated: bool = False
) -> Any:
    """The key and the kind default to the field's name and type."""
    declared = Declared(key, kind, flag, dated, default)
    return field(default_factory=lambda: default, metadata={"declared": declared})


def declarations(group: Any, section: str = "") -> Iterator[tuple[str, Declared]]:
    """Each field's name and declaration. A field that holds a group has that group as its kind."""
    for member in fields(group):
        given = member.metadata["declared"]
        key = section + (given.key or member.name)
        yield member.name, replace(given, key=key, kind=given.kind or member.type)


def section_of(holder: Declared) -> str:
    """What comes before the keys of a group. Only a table's do not stand at the top."""
    return f"{holder.key}." if holder.flag else ""


def all_options(group: Any, section: str = "") -> Iterator[Declared]:
    """The options of a group and of the groups in it. A table's flag gives its path."""
    for _, declared in declarations(group, section):
        if not is_dataclass(declared.kind):
            yield declared
            continue
        for inner in all_options(declared.kind, section_of(declared)):
            is_path = inner.key == f"{declared.key}.path"
            yield replace(inner, flag=declared.flag) if is_path else inner


def from_arguments(group: type[Group], arguments: Mapping[str, Any]) -> Group:
    """A group of options from a public function's arguments, among which None means the default."""
    given = {}
    for name, declared in declarations(group):
        if (value := arguments[name]) is not None:
            given[name] = tuple(names.as_list(value)) if declared.kind == Names else value
    return group(**given)
