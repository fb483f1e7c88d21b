"""Rating grades: names for ranges of the probability."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self, TypeAlias

import numpy as np

from calibration import limits
from calibration.errors import InputError, option, shown
from calibration.spelling import NUMBER, from_percent

GivenGrades: TypeAlias = str | Mapping[str, float] | None
_EXAMPLE = "Write them as A=0.01,B=0.05,C=1, from the lowest bound up; or as deciles."


def word_for(given: object) -> str | None:
    """Give `deciles` or `model` if the grades are given as that word, and else None."""
    word = str(given).strip().lower()
    return word if word in ("deciles", "model") else None


@dataclass(frozen=True)
class Grades:
    """A grade holds the probabilities up to and including its upper bound. The last bound is 1."""

    names: tuple[str, ...]
    uppers: tuple[float, ...]

    def indices(self, probability: np.ndarray) -> np.ndarray:
        """Give the index of each probability's grade, in the same shape. A tie goes down."""
        return np.searchsorted(self.uppers[:-1], probability)

    def __post_init__(self) -> None:
        if not 0 < len(self.names) == len(self.uppers):
            raise ValueError("the grades do not match their bounds")

    @classmethod
    def of(cls, given: object, decile_edges: Sequence[float] | None) -> Self:
        """Read the grades that a user gave. `decile_edges` are a model's, where there is one.

        >>> Grades.of("A=0.01, B=5%, C=1", None)
        Grades(names=('A', 'B', 'C'), uppers=(0.01, 0.05, 1.0))
        """
        if not word_for(given):
            pairs = [(str(name).strip(), _bound(name, bound)) for name, bound in _pairs(given)]
            _check(pairs)
            return cls(*zip(*pairs, strict=True))
        if decile_edges is None:
            raise InputError(
                f"The grades {shown(given)} come from a model.\n"
                f"Give {option('model')}, or give the grades their bounds, as in A=0.01,B=0.05,C=1."
            )
        uppers = (*decile_edges, 1.0)
        return cls(tuple(map(str, range(len(uppers), 0, -1))), uppers)


def _pairs(given: object) -> list[tuple[object, object]]:
    """Give each grade's name and bound, from a dict, a list of NAME=BOUND, or one such text."""
    if isinstance(given, Mapping):
        return list(given.items())
    texts = given if isinstance(given, list | tuple) else str(given).strip().rstrip(",").split(",")
    parts = [str(text).rpartition("=") for text in texts]
    if not all(equals and "=" not in name.lstrip("<>=") for name, equals, _ in parts):
        raise InputError(f"Cannot read the grades {shown(given, 200)}.\n{_EXAMPLE}")
    return [(name, bound) for name, _, bound in parts]


def _bound(name: object, bound: object) -> float:
    """Read a grade's upper bound, which may be a percentage."""
    text = str(from_percent(bound)).strip()[:40].lower()
    if not re.fullmatch(NUMBER, text) or not 0 < float(text) <= 1:
        raise InputError(
            f"The bound of grade {shown(name)} is {shown(bound)}.\n"
            "Give a probability above 0 and at most 1, such as 0.05."
        )
    return float(text)


def _check(pairs: Sequence[tuple[str, float]]) -> None:
    """Refuse grades unless their names differ, and their bounds rise to 1."""
    limits.check(len(pairs), limits.GRADES, "grades", "Merge some.")
    names = [name for name, _ in pairs]
    if not names or not all(names):
        raise InputError(f"The grades lack a name.\n{_EXAMPLE}")
    twice = [name for name in names if names.count(name) > 1]
    if twice:
        raise InputError(f"The grade {shown(twice[0])} stands twice.\nGive each its own name.")
    for (lower, low), (upper, high) in pairwise(pairs):
        if high <= low:
            raise InputError(
                f"The grades' bounds must rise, but {shown(upper)} ends at {high:g}, after "
                f"{shown(lower)} at {low:g}.\n{_EXAMPLE}"
            )
    if pairs[-1][1] != 1:
        raise InputError(
            f"The last grade, {shown(names[-1])}, ends at {pairs[-1][1]:g}, so a higher "
            "probability would have none.\nLet it end at 1, or add a grade that does."
        )
