"""A table of labels that arrived later, or of events, and how it meets the rows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from calibration import names
from calibration.checks import Checks
from calibration.engines import Frame, refuse_stream
from calibration.engines.joins import Join, Matches
from calibration.engines.matching import match
from calibration.errors import InputError, counted, option, shown
from calibration.features.arrow_columns import rounded_message
from calibration.jobs.labelling import missing_labels
from calibration.jobs.labelling.events import EventLog
from calibration.measures import labels
from calibration.outcome import EXCLUDE, NEGATIVE, NO_WEIGHT, Outcome
from calibration.spelling import class_of, meaning

_SPARK_INTEGERS = ("tinyint", "smallint", "int", "bigint")
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class LateLabels:
    """A table of labels or of events, ready to be joined. `values` are the labels that it gives."""

    table: Frame
    join: Join
    matches: Matches
    values: Sequence[str]
    log: EventLog | None = None

    @classmethod
    def of(cls, rows: Frame, later: Frame, outcome: Outcome, checks: Checks) -> Self:
        """Match the keys of both tables, and refuse labels that are plainly incomplete."""
        if type(later) is not type(rows):
            raise InputError("The rows and label_input must both be Spark, or both pandas.")
        refuse_stream(later)
        _log.info("Matching the labels with the rows")
        if outcome.event_time:
            return cls._of_events(rows, later, outcome, checks)
        join = _join_of(rows, later, outcome, _carried(rows, later, outcome))
        join, matches = match(rows, later, join, checks, outcome.time)
        counts = later.tally(join.carried[0])
        late = cls(later, join, matches, [str(value) for value, _ in counts])
        if late.leaves_rows_out:
            checks.enforce(missing_labels.events_alone(counts, outcome, matches.unlabelled))
        elif join.fill != labels.UNLABELLED:
            late._refuse_bad_fill(outcome)
        return late

    @classmethod
    def _of_events(cls, rows: Frame, later: Frame, outcome: Outcome, checks: Checks) -> Self:
        weight = outcome.weight
        is_given = weight and weight not in outcome.remembered
        if is_given and not names.has(rows.columns, str(weight)):
            raise InputError(
                f"The rows lack the weight {shown(weight)}, and events cannot give one to a row "
                f"that has none of them.\nPut it among the rows, or leave out {option('weight')}."
            )
        if names.has([*outcome.ids, *outcome.row_keys, *names.as_list(weight)], outcome.label):
            raise InputError(
                f"The label from the events would replace {shown(outcome.label)}, which is a key "
                f"or the weight.\nGive the outcome a name of its own, with {option('label')}."
            )
        join = _join_of(rows, later, outcome, [])
        log = EventLog.of(rows, later, outcome)
        join, matches = match(rows, log.events, join._replace(fill=log.fill), checks)
        matches = matches._replace(unmatched=matches.unmatched + log.timeless)
        late = cls(log.events, join, matches, log.values, log)
        if meaning(labels.assumed_class(outcome)) is None:  # any real word may name the rest
            late._refuse_bad_fill(outcome)
        return late

    @property
    def columns(self) -> Sequence[str]:
        """The columns that the rows are given: the label, and perhaps the weight."""
        return [self.log.windows.label] if self.log else self.join.carried

    def joined_to(self, rows: Frame) -> Frame:
        """Give each of some rows its label."""
        if self.log:
            return self.log.label(rows, self.join)
        return rows.join_labels(self.table, self.join)

    @property
    def leaves_rows_out(self) -> bool:
        """Whether some rows find a label, and others are left out for want of one."""
        has_both = self.matches.matched > 0 and (self.matches.unlabelled > 0 or bool(self.log))
        return has_both and self.join.fill == labels.UNLABELLED

    def _refuse_bad_fill(self, outcome: Outcome) -> None:
        """Refuse to give the rows that find no label a class by mistake, or no weight."""
        if len(self.join.carried) > 1 and self.matches.unlabelled:
            raise InputError(
                f"Only the label table has the weight {shown(self.join.carried[1])}, so the "
                f"{counted(self.matches.unlabelled)} that it lacks have none.\n"
                f"Put the weight among the rows, or go without: {option('weight', NO_WEIGHT)}."
            )
        assumed = labels.assumed_class(outcome)
        if assumed is None:
            return
        known = {meaning(value) for value in self.values} - {None}
        named = {"0", "1", *known, *map(meaning, (*outcome.classes, outcome.positive))} - {None}
        # Beside one class, a mistyped word would pass for the other.
        is_unknown = len(known) < 2 and meaning(assumed) not in named
        is_listed = class_of(assumed, outcome.classes) is not None
        if (is_unknown or meaning(assumed) is None) and not is_listed:
            raise InputError(
                f"{option('unlabelled', assumed)} names no class that is known.\n"
                f"Give {EXCLUDE} or {NEGATIVE}, or list that class in {option('classes')}."
            )


def _carried(rows: Frame, later: Frame, outcome: Outcome) -> list[str]:
    """Find the label in a table of labels, and the weight unless the rows have it."""
    carried = [outcome.label]
    is_among_rows = names.has(rows.columns, outcome.weight or "")
    if outcome.weight and not is_among_rows and needs_weight(later.columns, outcome):
        carried.append(outcome.weight)
    return carried


def _join_of(rows: Frame, later: Frame, outcome: Outcome, carried: Sequence[str]) -> Join:
    """Find the join's columns in both tables, and refuse keys that have lost digits."""
    assert outcome.join
    asked = outcome.join.without(str(outcome.time)) if outcome.event_time else outcome.join
    label_keys = names.find_all(later.columns, asked.label_keys, "key", "label table")
    carried = names.find_all(later.columns, carried, "label", "label table")
    row_keys = names.find_all(rows.columns, asked.row_keys, "key")
    for table, keys in ((rows, row_keys), (later, label_keys)):
        for name in keys:
            if table.holds_rounded(name):
                raise InputError(rounded_message(name))
    as_times = []
    for row_key, label_key in zip(row_keys, label_keys, strict=True):
        types = {rows.family(row_key), later.family(label_key)}
        families = {family for family, _ in types}
        as_times.append(len(types) > 1 and families in ({"time"}, {"time", "text"}))
    is_integer = len(row_keys) == 1 and all(
        str(table.family(name)[1]) in _SPARK_INTEGERS
        for table, name in ((rows, row_keys[0]), (later, label_keys[0]))
    )
    fill, has_accents = labels.fill_of(outcome), later.has_accents(label_keys)
    return Join(row_keys, label_keys, carried, fill, as_times, has_accents, is_integer=is_integer)


def needs_weight(columns: Sequence[str], outcome: Outcome) -> bool:
    """Say whether to look for the weight. A table may lack one that only a model has named."""
    if outcome.weight is None:
        return False
    return outcome.weight not in outcome.remembered or names.has(columns, outcome.weight)
