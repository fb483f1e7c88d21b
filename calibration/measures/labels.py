"""Labels as people type them: which class each value names, and which values are absent."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from calibration import limits
from calibration.errors import InputError, counted, listed, option, shown
from calibration.outcome import EXCLUDE, NEGATIVE, Outcome
from calibration.spelling import (
    as_label,
    as_number,
    class_of,
    find_class,
    meaning,
)

# What a label join puts where a row found no label. No file of labels holds these. The second
# stands for the `assumed_class`, where there is one.
UNLABELLED = "\ue000unlabelled"
ASSUMED_NEGATIVE = "\ue000negative"
# What stands for the label of a row whose window is not over, and of one that has no time.
IMMATURE, NULL_TIME = "\ue000immature", "\ue000null_time"
TRAINING_PERIOD = "\ue000training_period"  # and of one that a report's model was fitted on
LEFT_OUT: Mapping[object, str] = {
    UNLABELLED: "unlabelled",
    IMMATURE: "immature",
    NULL_TIME: "null_time",
    TRAINING_PERIOD: "training_period",
}
_FILLS = (*LEFT_OUT, ASSUMED_NEGATIVE)
Counts = Sequence[tuple[object, int]]  # the distinct values of a label, and their numbers of rows
_log = logging.getLogger("leafcal")


class ThirdLabelError(InputError):
    """A label with more than two classes, where none are listed."""


class StrayLabelError(ThirdLabelError):
    """A label with a third value in one row."""


@dataclass(frozen=True)
class LabelCodes:
    """What each distinct value of a label column means.

    Attributes:
        positive: The class that is the event, as the table spells it. None among several.
        code: For each value that counts, 1 if it is `positive` and else 0; or its index among
            several `names`.
        left_out: For each other value, why its rows are left out.
        forms: The two classes that the column holds, as `meaning` gives them.
        literal: Whether words for yes and no are only names here.
    """

    positive: str | None
    code: Mapping[object, int]
    left_out: Mapping[object, str]
    forms: frozenset[str]
    literal: bool
    names: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        """The number of classes."""
        return len(self.names) or 2

    @property
    def positives(self) -> list[object]:
        return [value for value, code in self.code.items() if code]

    def code_of(self, value: object) -> int | None:
        """Give the code of a value from elsewhere, or None if it names no class."""
        return class_of(value, self.names) if self.names else self.means_positive(value)

    def means_positive(self, value: object) -> bool | None:
        """Say which of two classes a value from elsewhere names, or give None for neither."""
        form = meaning(value, literal=self.literal)
        if len(self.forms) == 2 and form not in self.forms:
            return None
        return form == meaning(self.positive, literal=self.literal)


def _is_literal(values: Collection[object], outcome: Outcome) -> bool:
    """Say whether words for yes and no are names of classes, as F for fraud and N for normal."""
    words = {meaning(value, literal=True) or "" for value in values if value not in _FILLS} - {""}
    answers = {meaning(word) for word in words}
    positive = meaning(outcome.positive or outcome.model_positive, literal=True)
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
    if positive is None:
        return are_different_words and has_letter
    return are_different_words and positive in words


def classify(counts: Counts, outcome: Outcome) -> LabelCodes:
    """Read a label column from its distinct values and their numbers of rows."""
    read = _of_several if outcome.has_several else _of_two
    assumed = assumed_class(outcome)
    if assumed is None or ASSUMED_NEGATIVE not in dict(counts):
        return read(counts, outcome)
    if all(value in _FILLS or meaning(value) is None for value, _ in counts):
        raise _refuse_join(outcome)
    if outcome.classes:
        find_class(assumed, outcome.classes)
    codes = read(with_assumed_class(counts, outcome), outcome)
    return replace(codes, code={**codes.code, ASSUMED_NEGATIVE: codes.code[assumed]})


def fill_of(outcome: Outcome) -> str:
    """Give what a join puts where a row finds no label."""
    assert outcome.join
    return UNLABELLED if outcome.join.unlabelled == EXCLUDE else ASSUMED_NEGATIVE


def assumed_class(outcome: Outcome) -> str | None:
    """Give the class that was named for the rows that find no label, if one was."""
    if outcome.join is None or outcome.join.unlabelled == EXCLUDE:
        return None
    named = outcome.join.unlabelled
    is_class = outcome.has_several and class_of(named, outcome.classes) is not None
    if named == NEGATIVE and not is_class:
        return None
    return named


def class_index(value: object, outcome: Outcome) -> int:
    """Give the index of the class that a label names among several, or -1 if it names none."""
    if value == ASSUMED_NEGATIVE:
        value = assumed_class(outcome)
    if value is None or value in LEFT_OUT:
        return -1
    index = class_of(value, outcome.classes)
    return -1 if index is None else index


def is_absent(value: object, outcome: Outcome) -> bool:
    """Say whether a value stands for no label, as `classify` will find."""
    if outcome.has_several and class_index(value, outcome) >= 0:
        return False
    return value in LEFT_OUT or meaning(value) is None


def with_assumed_class(counts: Counts, outcome: Outcome) -> list[tuple[object, int]]:
    """Give the rows that found no label the name of their class, where one was named."""
    assumed = assumed_class(outcome) or ASSUMED_NEGATIVE
    return [(assumed if value == ASSUMED_NEGATIVE else value, rows) for value, rows in counts]


def _of_two(counts: Counts, outcome: Outcome) -> LabelCodes:
    """Read a label of two classes. Values that mean the same form one of the `groups`."""
    is_positive: dict[object, bool] = {}
    left_out: dict[object, str] = {}
    groups: dict[str, dict[object, int]] = {}
    literal = _is_literal([value for value, _ in counts], outcome)
    for value, rows in counts:
        key = meaning(value, literal=literal)
        if value in LEFT_OUT:
            left_out[value] = LEFT_OUT[value]
        elif value == ASSUMED_NEGATIVE:
            is_positive[value] = False
        elif key is None:
            left_out[value] = "null_label"
        else:
            group = groups.setdefault(key, {})
            group[value] = group.get(value, 0) + rows
    if outcome.classes:
        known = {meaning(name, literal=literal) for name in outcome.classes}
        strays: list[tuple[object, int]] = []
        for key, group in groups.items():
            if key not in known:
                strays += group.items()
        _refuse_unlisted(strays, outcome)
    if not groups and (is_positive or left_out.get(UNLABELLED)):
        raise _refuse_join(outcome)
    positive = _positive(
        groups, outcome, literal=literal, lists_events=ASSUMED_NEGATIVE in is_positive
    )
    for key, group in groups.items():
        is_positive |= dict.fromkeys(group, key == meaning(positive, literal=literal))
    return LabelCodes(positive, is_positive, left_out, frozenset(groups), literal)


def _refuse_join(outcome: Outcome) -> InputError:
    return InputError(
        f"No row found a label in {shown(outcome.label)} of the label table.\n"
        f"Check that {option('on')} (or {option('id')}) names keys that both tables spell alike."
    )


def _of_several(counts: Counts, outcome: Outcome) -> LabelCodes:
    """Read a label of several classes. A word such as NA is a class only if it is listed."""
    code: dict[object, int] = {}
    left_out: dict[object, str] = {}
    strays = []
    for value, rows in counts:
        index = class_index(value, outcome)
        if value in LEFT_OUT:
            left_out[value] = LEFT_OUT[value]
        elif value == ASSUMED_NEGATIVE or index >= 0:
            code[value] = index
        elif meaning(value) is None:
            left_out[value] = "null_label"
        else:
            strays.append((value, rows))
    _refuse_unlisted(strays, outcome)
    if max(code.values(), default=-1) < 0 and (code or UNLABELLED in left_out):
        raise _refuse_join(outcome)
    if outcome.positive is None:
        return LabelCodes(None, code, left_out, frozenset(), True, outcome.classes)
    positive = find_class(outcome.positive, outcome.classes)
    is_positive = {value: index == positive for value, index in code.items()}
    return LabelCodes(outcome.classes[positive], is_positive, left_out, frozenset(), True)


def _refuse_unlisted(strays: Counts, outcome: Outcome) -> None:
    if strays:
        raise InputError(
            f"Label column {shown(outcome.label)} holds {listed(dict(strays))} in "
            f"{counted(sum(rows for _, rows in strays))}, but the classes are "
            f"{listed(outcome.classes, 30)}.\n"
            f"Recode those rows or leave them out with {option('where')}, "
            f"or train with all of them in {option('classes')}."
        )


def all_classes(counts: Counts, label: str) -> tuple[str, ...]:
    """Give a label's classes in rising order, each in its commonest spelling."""
    spellings: dict[str, list[str]] = {}
    for value, _ in sorted(counts, key=lambda pair: (-pair[1], str(pair[0]))):
        key = meaning(value, literal=True)
        if key and value not in _FILLS:
            spellings.setdefault(key, []).append(str(value))
    way_out = f"Group the values, or point {option('label')} at another column."
    limits.check(len(spellings), limits.CLASSES, f"classes in {shown(label)}", way_out)
    for texts in spellings.values():
        if len(set(texts)) > 1:
            _log.warning(
                "The labels %s count as one class. To part them, list them with %s.",
                listed(dict.fromkeys(texts)),
                option("classes"),
            )
    classes = [texts[0] for texts in spellings.values()]
    if len(classes) == 2 and {*map(meaning, classes)} == {"0", "1"}:
        return tuple(sorted(classes, key=lambda name: str(meaning(name))))
    are_numbers = all(as_number(name) is not None for name in classes)
    return tuple(sorted(classes, key=Decimal) if are_numbers else sorted(classes))


def _positive(
    groups: Mapping[str, Mapping[object, int]],
    outcome: Outcome,
    *,
    literal: bool,
    lists_events: bool,
) -> str:
    """Choose the event among the groups of a label's values, and refuse a third group.

    `lists_events` says that the rows which found no label count as negative.
    """
    names = {key: min(map(as_label, group)) for key, group in groups.items()}
    sizes = sorted((-sum(group.values()), names[key]) for key, group in groups.items())
    seen = ", ".join(f"{shown(name)} ({counted(-size)})" for size, name in sizes[:6])
    holds = f"Label column {shown(outcome.label)} holds {seen}{', ...' if len(sizes) > 6 else '.'}"
    if len(groups) > 2:
        has_one_stray_row = len(groups) == 3 and sizes[-1][0] == -1
        error = StrayLabelError if has_one_stray_row else ThirdLabelError
        raise error(
            f"{holds}\n"
            f"A label must have two classes, not {len(groups):,}, unless you ask for several with "
            f"{option('classes', 'all')}. Or recode the values, leave some out with "
            f"{option('where')}, or point {option('label')} at another column."
        )
    if outcome.positive is not None:
        # A table may hold one class only, but a table of events must hold the event.
        must_be_seen = len(groups) == 2 or (lists_events and "0" not in groups)
        key = meaning(outcome.positive, literal=literal)
        if key is None or (must_be_seen and key not in groups):
            raise InputError(
                f"{holds}\n"
                f"The positive value {shown(outcome.positive)} is not among them. "
                f"Give the right one with {option('positive')}."
            )
        return names.get(key, outcome.positive)
    if (
        outcome.model_positive is not None
        and meaning(outcome.model_positive, literal=literal) in groups
    ):
        return outcome.model_positive
    if set(groups) <= {"0", "1"}:
        return names.get("1", "1")
    raise InputError(f"{holds}\nSay which value is the event with {option('positive')}.")


def is_bad_weight(weight: Any) -> Any:
    """Say which weights are negative or infinite, of an array or of Spark's column."""
    return (weight < 0) | (weight == float("inf"))


def refuse_weights(column: str, rows: int, example: float) -> InputError:
    """Make the error for weights that are negative or infinite."""
    return InputError(
        f"Weight column {shown(column)} is negative or infinite in {counted(rows)}, "
        f"such as {example:g}.\nCorrect those rows, or leave them out with {option('where')}."
    )
