"""Labels as people type them: which values are positive, which negative, and which absent."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from calibration.errors import InputError, counted, option, shown
from calibration.spelling import MISSING_WORDS, SEPARATOR, as_number, spell

# What a label join puts where a row found no label. No file of labels holds these.
UNLABELLED = "\ue000unlabelled"
ASSUMED_NEGATIVE = "\ue000negative"

_YES_OR_NO = dict.fromkeys(("true", "t", "yes", "y"), "1") | dict.fromkeys(
    ("false", "f", "no", "n"), "0"
)
_log = logging.getLogger("leafcal")


class StrayLabelError(InputError):
    """A label with a third value in one row."""


@dataclass(frozen=True)
class Target:
    """The columns that say what happened to a row, how much it counts, and who it is."""

    label: str
    positive: str | None = None
    weight: str | None = None
    ids: tuple[str, ...] = ()
    # A model's positive value, for a label column that is not the model's own. Used if present.
    positive_hint: str | None = None
    # A column of another system's scores: a row that has none cannot be calibrated on.
    score_column: str | None = None
    # The keys of the labels' join, where they hold more rows together than the ids do.
    keys: tuple[str, ...] = ()

    @property
    def units(self) -> tuple[str, ...]:
        """The columns whose rows count as one."""
        return self.keys or self.ids

    @property
    def names(self) -> tuple[str, ...]:
        """The columns by which a model knows its training rows again."""
        return self.ids or self.keys


@dataclass(frozen=True)
class Classes:
    """What each distinct value of a label column means."""

    positive: str
    is_positive: Mapping[object, bool]
    left_out: Mapping[object, str]
    forms: frozenset[str]  # the classes that the column holds, as `meaning` gives them
    literal: bool

    @property
    def positives(self) -> list[object]:
        return [value for value, is_positive in self.is_positive.items() if is_positive]

    def means_positive(self, value: object) -> bool | None:
        """Which class a value from elsewhere names, such as a class weight's key; or neither."""
        form = meaning(value, literal=self.literal)
        if len(self.forms) == 2 and form not in self.forms:
            return None
        return form == meaning(self.positive, literal=self.literal)


def meaning(value: object, *, literal: bool = False) -> str | None:
    """The form in which labels are compared, or None where the label is missing.

    Unless `literal`, every way to say yes is "1", and every way to say no is "0".

    >>> [meaning(value) for value in (" Yes", True, 1.0, "1.0", "NO", "Churn", "NA", None)]
    ['1', '1', '1', '1', '0', 'churn', None, None]
    """
    text = _spelled(value).casefold()
    # "None" is a fair name for a class, so here only a real null is missing.
    if value is None or (text in MISSING_WORDS and text != "none"):
        return None
    return text if literal else _YES_OR_NO.get(text, text)


def _is_literal(values: Collection[object], target: Target) -> bool:
    """Whether words for yes and no are names of classes here, as F for fraud and N for normal."""
    labels = (value for value in values if value not in (UNLABELLED, ASSUMED_NEGATIVE))
    words = {word for value in labels if (word := meaning(value, literal=True))}
    answers = {meaning(word) for word in words}
    positive = meaning(target.positive or target.positive_hint, literal=True)
    if positive in ("f", "n") and {"f", "n"} <= words:
        return True
    lists_events = ASSUMED_NEGATIVE in values and answers == {"1"}
    if answers not in ({"0"}, {"1"}) or lists_events:
        return False
    # Every value gives the same answer. That is one class, unless they are different words.
    if {positive, *words} in ({"f", "n"}, {"t", "y"}):
        return True
    are_different_words = len({word[0] for word in words}) > 1
    has_letter = not words.isdisjoint("tfyn")
    return are_different_words and (has_letter if positive is None else positive in words)


def _spelled(value: object) -> str:
    number = as_number(spell(value))
    return spell(value if number is None else number)


def classify(counts: Sequence[tuple[object, int]], target: Target) -> Classes:
    """Read a label column from its distinct values and their numbers of rows."""
    is_positive: dict[object, bool] = {}
    left_out: dict[object, str] = {}
    groups: dict[str, dict[object, int]] = {}
    literal = _is_literal([value for value, _ in counts], target)
    for value, rows in counts:
        if value == UNLABELLED:
            left_out[value] = "unlabelled"
        elif value == ASSUMED_NEGATIVE:
            is_positive[value] = False
        elif (key := meaning(value, literal=literal)) is None:
            left_out[value] = "null_label"
        else:
            group = groups.setdefault(key, {})
            group[value] = group.get(value, 0) + rows
    if not groups and (is_positive or "unlabelled" in left_out.values()):
        raise InputError(
            f"No row found a label in {shown(target.label)} of the label table.\n"
            f"Check that {option('on')} (or {option('id')}) names "
            "keys that both tables spell alike."
        )
    positive = _positive(
        groups, target, literal=literal, lists_events=ASSUMED_NEGATIVE in is_positive
    )
    for key, group in groups.items():
        is_positive |= dict.fromkeys(group, key == meaning(positive, literal=literal))
    return Classes(positive, is_positive, left_out, frozenset(groups), literal)


def _positive(
    groups: Mapping[str, Mapping[object, int]], target: Target, *, literal: bool, lists_events: bool
) -> str:
    names = {key: min(map(_spelled, group)) for key, group in groups.items()}
    sizes = sorted((-sum(group.values()), names[key]) for key, group in groups.items())
    seen = ", ".join(f"{shown(name)} ({counted(-size)})" for size, name in sizes[:6])
    holds = f"Label column {shown(target.label)} holds {seen}{', ...' if len(sizes) > 6 else '.'}"
    if len(groups) > 2:
        raise (StrayLabelError if len(groups) == 3 and sizes[-1][0] == -1 else InputError)(
            f"{holds}\n"
            f"A label must have two classes, not {len(groups):,}. Recode the values, "
            f"leave some out with {option('where')}, or point {option('label')} at another column."
        )
    if target.positive is not None:
        # A table may hold one class only, but a table of events must hold the event.
        must_be_seen = len(groups) == 2 or (lists_events and "0" not in groups)
        key = meaning(target.positive, literal=literal)
        if key is None or (must_be_seen and key not in groups):
            raise InputError(
                f"{holds}\n"
                f"The positive value {shown(target.positive)} is not among them. "
                f"Give the right one with {option('positive')}."
            )
        return names.get(key, target.positive)
    if (
        target.positive_hint is not None
        and meaning(target.positive_hint, literal=literal) in groups
    ):
        return target.positive_hint
    if set(groups) <= {"0", "1"}:
        return names.get("1", "1")
    raise InputError(f"{holds}\nSay which value is the event with {option('positive')}.")


def is_bad_weight(weight: Any) -> Any:
    return (weight < 0) | (weight == float("inf"))


def refuse_weights(column: str, rows: int, example: float) -> InputError:
    """The error for weights that are negative or infinite."""
    return InputError(
        f"Weight column {shown(column)} is negative or infinite in {counted(rows)}, "
        f"such as {example:g}.\nCorrect those rows, or leave them out with {option('where')}."
    )


def refuse_repeated_keys(keys: Iterable[str], count: int, example: str) -> InputError:
    """The error for a label table in which a key stands twice."""
    return InputError(
        f"A key of ({', '.join(keys)}) stands twice or more among the labels: "
        f"{counted(count, 'key')}, such as {shown(example.replace(SEPARATOR, ', '))}.\n"
        "A join would multiply rows. Add the column that tells them apart, such as the month, "
        f"with another {option('on')}."
    )


def note_keyless(rows: int) -> None:
    if rows:
        _log.warning("Left out %s of the label table with a null key", counted(rows))
