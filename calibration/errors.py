"""The errors that users are meant to catch, and the wording that their messages share."""

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from typing import Any

_in_command = ContextVar("in_command", default=False)
# The options that Python spells in another way than as a keyword of the same name.
_IN_PYTHON = {"where": "a filter", "from": "forest=", "sample.max_rows": "max_rows="}
# Each pattern's group is what comes before a secret. None takes a quote, so JSON stays whole.
_VALUE = r'(?:\{[^}"\n]*\}|[^\s;&"\\]+)'
_IN_A_URI = (
    r'(://)[^/\s:@"]+:[^\s@"]+(?=@)',
    r'(jdbc:oracle:\w+:)[^/\s@"]+/[^\s@"]+(?=@)',
    rf"((?:password|passwd|pwd)=){_VALUE}",
    rf"([?&;](?:sig|pass|key|[\w.-]*(?:signature|secret|token|credential)"
    rf"|[\w.-]*(?:access|account|secret|private|api).?key(?:.?id)?)=){_VALUE}",
)


class InputError(ValueError):
    """Bad settings or input. The message names the cause and a way out."""

    def __init__(self, message: str) -> None:
        super().__init__(hidden_in_uris(message))


class GateError(Exception):
    """A gate stopped `publish`. `summary` is what it would have given, with each gate's outcome."""

    def __init__(self, message: str, summary: dict[str, Any]) -> None:
        super().__init__(message)
        self.summary = summary

    def __reduce__(self) -> tuple[Any, ...]:
        return GateError, (str(self), self.summary)


@contextmanager
def naming_flags() -> Iterator[None]:
    """Within this block, messages speak of a command's flags and not of Python's arguments."""
    token = _in_command.set(True)
    try:
        yield
    finally:
        _in_command.reset(token)


def option(name: str, value: object = None) -> str:
    """An option as its user would type it. A name with a dot is a setting that has no flag.

    >>> option("label-input"), option("unlabelled", "negative")
    ('label_input=', "unlabelled='negative'")
    >>> with naming_flags():
    ...     option("label-input"), option("unlabelled", "negative")
    ('--label-input', '--unlabelled negative')
    """
    if _in_command.get():
        flag = name if "." in name else f"--{name}"
        return flag if value in (None, True) else f"{flag} {shlex.quote(str(value))}"
    keyword = _IN_PYTHON.get(name, name.replace("-", "_").replace(".", "_") + "=")
    return keyword if value is None else f"{keyword}{value!r}"


def shown(value: object, width: int = 60) -> str:
    """Quote a user's value for a message, on one short line."""
    text = str(value)
    return repr(text if len(text) <= width else text[:width] + "...")


def listed(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message.

    >>> listed("abc", most=2)
    "'a', 'b' and 1 more"
    """
    everything = list(values)
    text = ", ".join(shown(value) for value in everything[:most])
    return text if len(everything) <= most else f"{text} and {len(everything) - most:,} more"


def counted(count: int, noun: str = "row") -> str:
    """Give a count with its noun.

    >>> counted(1), counted(1200)
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Offer the nearest known name, or list the names when none is near."""
    names = list(known)
    near = get_close_matches(name[:200], names, n=1, cutoff=0.7)
    return f"Did you mean {shown(near[0])}?" if near else f"Choose from {listed(names, 30)}."


def hidden_in_uris(text: str) -> str:
    """Hide the keys and passwords that stand in URIs and connection strings.

    >>> hidden_in_uris("abfss://feed@shop.example/a?sp=r&sig=a1%2B and jdbc:x://db;PWD={a;b};ssl=1")
    'abfss://feed@shop.example/a?sp=r&sig=*** and jdbc:x://db;PWD=***;ssl=1'
    """
    for pattern in _IN_A_URI:
        text = re.sub(pattern, r"\1***", text, flags=re.IGNORECASE)
    return text


def first_line(error: BaseException | str) -> str:
    """The first line of another library's error, without its stack."""
    return str(error).strip().partition("\n")[0][:400] or type(error).__name__


class StrayTextError(InputError):
    """Text in a column of numbers. Spark can then count it over the whole table."""
