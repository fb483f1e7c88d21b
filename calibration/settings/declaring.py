"""How an option is declared, as a field of a frozen dataclass."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from typing import Annotated, Any, TypeAlias, TypeVar, get_origin

from pydantic import BeforeValidator, TypeAdapter, ValidationError

from calibration import names
from calibration.errors import InputError, shown

Name = Annotated[str, BeforeValidator(str)]  # pandas allows a column any label
Names = Annotated[tuple[str, ...], BeforeValidator(names.as_list)]  # and a repeatable flag
Params: TypeAlias = dict[str, Any]  # a library's own settings
Group = TypeVar("Group")

FITTING = ("train", "calibrate")
LABELLED = (*FITTING, "evaluate")
REPORTING = ("train", "evaluate")
READING = (*LABELLED, "score")
COMMANDS = (*READING, "history")
_ADVICE = {
    "float_parsing": "Give a number such as 0.3, with a point for decimals; or 30%",
    "int_parsing": "Give a whole number, in digits alone",
    "bool_parsing": "Give true or false",
}


@dataclass(frozen=True)
class Flag:
    """A flag, named after its key's first word. One with no `metavar` is a switch."""

    commands: tuple[str, ...]
    metavar: str | None
    help: str | Mapping[str, str]  # perhaps one for each command
    panel: str | None = None


@dataclass(frozen=True)
class Declared:
    """A `dated` one may hold `{run_date}`. `advice` is for a value that its type refuses.

    `path` has the names of the fields that lead to it, through the groups that it lies in.
    """

    key: str
    kind: Any
    flag: Flag | None = None
    dated: bool = False
    default: Any = None
    advice: str | None = None
    path: tuple[str, ...] = ()

    @property
    def takes_any_name(self) -> bool:
        return get_origin(self.kind) is dict


def declare(
    default: Any,
    flag: Flag | None = None,
    *,
    key: str = "",
    dated: bool = False,
    advice: str | None = None,
) -> Any:
    """The key defaults to the field's name."""
    declared = Declared(key, None, flag, dated, default, advice)
    return field(default_factory=lambda: default, metadata={"declared": declared})


def all_options(group: Any, section: str = "", path: tuple[str, ...] = ()) -> Iterator[Declared]:
    """The options of a group and of the groups in it.

    Keys stand at the top, but for a table's: they lie under its name, and its flag is its path.
    """
    for member in fields(group):
        given = member.metadata["declared"]
        key = section + (given.key or member.name)
        if not is_dataclass(member.type):
            yield replace(given, key=key, kind=member.type, path=(*path, member.name))
            continue
        for inner in all_options(
            member.type, f"{key}." if given.flag else "", (*path, member.name)
        ):
            yield replace(inner, flag=given.flag) if inner.key == f"{key}.path" else inner


def validated(group: type[Group], /, **values: Any) -> Group:
    """A group of options, by pydantic's validation. None means the default."""
    given = {name: value for name, value in values.items() if value is not None}
    try:
        return _adapter(group).validate_python(given)
    except ValidationError as error:
        fault = error.errors()[0]
    place = fault["loc"]
    found = next(one for one in all_options(group) if one.path == place[: len(one.path)])
    key = ".".join([found.key, *map(str, place[len(found.path) :])])
    advice = _ADVICE.get(fault["type"]) or found.advice or fault["msg"]
    raise InputError(f"Setting {key} is {shown(fault['input'])}.\n{advice}.")


_adapter: Any = cache(TypeAdapter)
