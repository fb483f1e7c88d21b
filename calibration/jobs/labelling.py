"""Find an outcome's columns in a table, and join the labels that arrived later."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from calibration import limits, names
from calibration.checks import Checks
from calibration.engines import Frame, Join, Matches, frame_of, refuse_stream
from calibration.engines.matching import match
from calibration.engines.owners import present_ids_and_keys, warn_of_rounded
from calibration.errors import InputError, counted, option, shown
from calibration.features.arrow_columns import rounded_message
from calibration.jobs import missing_labels
from calibration.measures import labels
from calibration.outcome import ALL, EXCLUDE, NEGATIVE, NO_WEIGHT, Outcome
from calibration.parts.record import BaseRate
from calibration.spelling import class_of, meaning

_REBALANCED = "weight for the base rate"
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class LateLabels:
    """A table of labels, ready to be joined. `values` are the distinct ones of its label."""

    table: Frame
    join: Join
    matches: Matches
    values: Sequence[str]

    @classmethod
    def of(cls, rows: Frame, later: Frame, outcome: Outcome, checks: Checks) -> Self:
        """Match the keys of both tables, and refuse labels that are plainly incomplete."""
        if type(later) is not type(rows):
            raise InputError("The rows and label_input must both be Spark, or both pandas.")
        refuse_stream(later)
        _log.info("Matching the labels with the rows")
        join, matches = match(rows, later, _join_of(rows, later, outcome), checks)
        values = [str(value) for value, _ in later.tally(join.carried[0])]
        late = cls(later, join, matches, values)
        if late.leaves_rows_out:
            checks.enforce(missing_labels.events_alone(values, outcome, matches.unlabelled))
        elif join.fill != labels.UNLABELLED:
            late._refuse_bad_fill(outcome)
        for column in missing_labels.period_columns(rows, outcome):
            late.check_periods(rows, outcome, column, checks)
        return late

    def check_periods(self, rows: Frame, outcome: Outcome, column: str, checks: Checks) -> None:
        """Check that the labels of the last periods of a column have arrived."""
        if len(set(rows.first_rows([column], 2 * limits.SEGMENTS))) <= limits.SEGMENTS:
            labelled = rows.join_labels(self.table, self.join)
            outcome = replace(outcome, label=self.join.carried[0])
            checks.enforce(missing_labels.late_periods(labelled, outcome, column))

    @property
    def leaves_rows_out(self) -> bool:
        """Whether some rows find a label, and others are left out for want of one."""
        has_both = self.matches.matched > 0 and self.matches.unlabelled > 0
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


def _join_of(rows: Frame, later: Frame, outcome: Outcome) -> Join:
    """Find the join's columns in both tables, and refuse keys that have lost digits."""
    assert outcome.join
    carried = [outcome.label]
    is_among_rows = names.has(rows.columns, outcome.weight or "")
    if outcome.weight and not is_among_rows and _needs_weight(later.columns, outcome):
        carried.append(outcome.weight)
    label_keys = names.find_all(later.columns, outcome.join.label_keys, "key", "label table")
    carried = names.find_all(later.columns, carried, "label", "label table")
    row_keys = names.find_all(rows.columns, outcome.row_keys, "key")
    for table, keys in ((rows, row_keys), (later, label_keys)):
        for name in keys:
            if table.holds_rounded(name):
                raise InputError(rounded_message(name))
    as_times = []
    for row_key, label_key in zip(row_keys, label_keys, strict=True):
        types = {rows.family(row_key), later.family(label_key)}
        families = {family for family, _ in types}
        as_times.append(len(types) > 1 and families in ({"time"}, {"time", "text"}))
    fill = labels.UNLABELLED if outcome.join.unlabelled == EXCLUDE else labels.ASSUMED_NEGATIVE
    return Join(row_keys, label_keys, carried, fill, as_times, later.has_accents(label_keys))


@dataclass(frozen=True)
class Tables:
    """The rows of a run, and any labels that arrived later.

    `warnings` are about the files at `paths`. The last three are a report's provenance.
    """

    rows: Frame
    labels: LateLabels | None = None
    warnings: Sequence[str] = ()
    paths: Sequence[str] = ()
    input: str | None = None
    where: str | None = None
    holdout: Mapping[str, object] | None = None

    @classmethod
    def of(cls, rows: object, later: object, outcome: Outcome, checks: Checks) -> Self:
        """Take the user's DataFrames. `later` is the table of labels, or None."""
        frame = frame_of(rows)
        refuse_stream(frame)
        if later is None:
            return cls(frame)
        return cls(frame, LateLabels.of(frame, frame_of(later), outcome, checks))

    @property
    def unmatched_labels(self) -> int:
        return self.labels.matches.unmatched if self.labels else 0

    def check_periods(self, outcome: Outcome, column: str, checks: Checks) -> None:
        """Check joined labels over the periods that the user has named, unless that is done."""
        if self.labels and column not in missing_labels.period_columns(self.rows, outcome):
            self.labels.check_periods(self.rows, outcome, column, checks)

    def check_classes(self, shares: Mapping[str, float], checks: Checks) -> None:
        """Check that joined labels hold each of several classes, given their expected shares."""
        if self.labels and self.labels.leaves_rows_out:
            label, matched = self.labels.join.carried[0], self.labels.matches.matched
            checks.enforce(
                missing_labels.absent_classes(self.labels.values, shares, label, matched)
            )

    def labelled(self, scored: Frame | None = None) -> Frame:
        """Give the rows with their labels. `scored` takes their place where models have run."""
        rows = self.rows if scored is None else scored
        if self.labels is None:
            return rows
        return rows.join_labels(self.labels.table, self.labels.join)

    def resolve(self, outcome: Outcome) -> Outcome:
        """Give the outcome in these tables' own spelling, without what they lack.

        The classes that `all` stands for are counted, which takes a scan of the label.
        """
        columns = self.rows.columns
        if self.labels:
            carried = self.labels.join.carried
            columns = [*carried, *(name for name in columns if not names.has(carried, name))]
        given_ids = [name for name in outcome.ids if name not in outcome.remembered]
        names.find_all(self.rows.columns, given_ids, "id")
        ids, keys = present_ids_and_keys(self.rows, outcome.ids, outcome.keys)
        warn_of_rounded(self.rows, ids)
        label, weight = names.find(columns, outcome.label, "label"), None
        if outcome.weight and _needs_weight(columns, outcome):
            weight = names.find(columns, outcome.weight, "weight")
        time = None
        if outcome.time and (
            outcome.time not in outcome.remembered or names.has(columns, outcome.time)
        ):
            time = names.find(columns, outcome.time, "time")
        resolved = replace(outcome, label=label, weight=weight, ids=ids, keys=keys, time=time)
        if resolved.classes != ALL:
            return resolved
        counts = labels.with_assumed_class(self.labelled().tally(label), resolved)
        classes = labels.all_classes(counts, label)
        # Two values need no list, and their rising order says nothing about a forest's outputs.
        return replace(resolved, classes=classes if len(classes) > 2 else ())


def at_base_rate(held: Tables, outcome: Outcome, base_rate: BaseRate) -> tuple[Tables, Outcome]:
    """Weigh a Spark holdout's classes as the calibrator's were, or the model would seem far off."""
    from pyspark.sql import functions as F

    rows = held.labelled()
    positives = labels.classify(rows.tally(outcome.label), outcome).positives
    of_negatives = (1 - base_rate.stated) / (1 - base_rate.in_table)
    of_positives = base_rate.stated / base_rate.in_table
    is_positive = rows.key([outcome.label]).isin(positives)
    of_class = F.when(is_positive, of_positives).otherwise(of_negatives)
    rows = frame_of(rows.table.withColumn(_REBALANCED, rows.number(outcome.weight) * of_class))
    return replace(held, rows=rows, labels=None), replace(outcome, weight=_REBALANCED)


def _needs_weight(columns: Sequence[str], outcome: Outcome) -> bool:
    """Say whether to look for the weight. A table may lack one that only a model has named."""
    if outcome.weight is None:
        return False
    return outcome.weight not in outcome.remembered or names.has(columns, outcome.weight)
