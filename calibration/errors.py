"""The one error that users are meant to catch, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad settings or input. The message names the cause and a way out."""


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


def first_line(error: BaseException) -> str:
    """The gist of another library's error, without its stack."""
    return str(error).strip().partition("\n")[0][:400] or type(error).__name__
