"""How options are declared, and how given values become checked options.

A set of options is a frozen dataclass whose fields come from `declare`. That one line gives an
option its setting key, its flag, its help, its default and, through its type, its range.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from calibration.errors import InputError, option, shown

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Options = TypeVar("Options", bound="DataclassInstance")

REQUIRED = ...  # the default of an option that has none, as typer spells it
RUN_DATE = "{run_date}"
_ADVICE_BY_FAULT = {
    "float_parsing": "Give a number such as 0.3, with a point for decimals; or 30%",
    "int_parsing": "Give a whole number, in digits alone",
    "bool_parsing": "Give true or false",
}


class Flag(NamedTuple):
    """How an option appears in a command's help. A flag with no `metavar` is a switch."""

    metavar: str | None
    help: str
    panel: str | None = None


@dataclass(frozen=True)
class Declaration:
    """All that is known of one option.

    Attributes:
        name: Its field, which is also its keyword in Python.
        key: Its key in a settings file. Its flag is the key's first word.
        dated: Whether its text may hold `{run_date}`.
        advice: What to tell a user whose value its type refuses.
    """

    name: str
    key: str
    type: object
    default: object
    flag: Flag | None
    dated: bool
    advice: str | None


def declare(
    default: object,
    flag: Flag | None = None,
    *,
    key: str | None = None,
    dated: bool = False,
    advice: str | None = None,
) -> Any:
    """Declare a field as an option. Its key is the field's name, unless `key` gives another."""
    details = {"default": default, "flag": flag, "dated": dated, "advice": advice}
    return field(default_factory=lambda: default, metadata={"key": key, "details": details})


def declarations(options_class: type["DataclassInstance"]) -> list[Declaration]:
    """List the options of a class, with those that it inherits."""
    return [
        Declaration(
            name=member.name,
            key=member.metadata["key"] or member.name,
            type=member.type,
            **member.metadata["details"],
        )
        for member in fields(options_class)
    ]


def validated(
    options_class: type[Options], values: Mapping[str, object], *, but: Collection[str] = ()
) -> Options:
    """Make checked options from values by field name. None means the default.

    The names in `but` are passed over. Text is turned into each field's type, and a value that does
    not fit raises an `InputError`.
    """
    by_name = {declaration.name: declaration for declaration in declarations(options_class)}
    given = {
        name: value
        for name, value in values.items()
        if name not in but and (value is not None or by_name[name].default is REQUIRED)
    }
    try:
        return _adapter(options_class).validate_python(given)
    except ValidationError as error:
        fault = error.errors()[0]
    raise _refusal(by_name[str(fault["loc"][0])], fault)


@cache
def _adapter(options_class: type[Options]) -> TypeAdapter[Options]:
    """Give pydantic's validator for a class of options, which is slow to build."""
    return TypeAdapter(options_class)


def _refusal(declaration: Declaration, fault: ErrorDetails) -> InputError:
    """Reword pydantic's complaint, so that it names the setting and offers a way out."""
    key = ".".join([declaration.key, *map(str, fault["loc"][1:])])
    value = shown(fault["input"]) if str(fault["input"]).strip() else "empty"
    if fault["type"] == "value_error":
        cause = fault["ctx"]["error"]
        if isinstance(cause, InputError):
            return cause
        advice = str(cause)
    else:
        advice = _ADVICE_BY_FAULT.get(fault["type"]) or declaration.advice or fault["msg"]
    return InputError(f"Setting {key} is {value}.\n{advice}.")


def with_run_date(options: Options, run_date: str | None) -> Options:
    """Fill `{run_date}` into each option that is declared as dated."""
    filled = {
        declaration.name: fill(getattr(options, declaration.name), run_date, declaration.key)
        for declaration in declarations(type(options))
        if declaration.dated
    }
    return replace(options, **filled)


def fill(value: Any, run_date: str | None, key: str) -> Any:
    """Fill `{run_date}` into a text, a dict of texts, or a table's path. Other values pass."""
    if isinstance(value, dict):
        return {name: fill(value[name], run_date, f"{key}.{name}") for name in value}
    if hasattr(value, "path"):
        return replace(value, path=fill(value.path, run_date, f"{key}.path"))
    if not isinstance(value, str) or RUN_DATE not in value:
        return value
    if run_date is None:
        raise InputError(f"Setting {key} holds {RUN_DATE}.\nGive one with {option('run-date')}.")
    return value.replace(RUN_DATE, run_date)


def required(value: str | None, flag: str) -> str:
    """Give the value of a flag that a command cannot do without."""
    if not value:
        key = flag.replace("-", "_")
        raise InputError(f"--{flag} is missing.\nGive it as a flag, or as `{key}` in --config.")
    return value
