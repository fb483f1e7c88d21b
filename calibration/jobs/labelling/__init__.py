"""Find an outcome's columns in a table, and join the labels that arrived later."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

from calibration import limits, names
from calibration.checks import Checks
from calibration.engines import Frame, frame_of, refuse_stream
from calibration.engines.owners import present_ids_and_keys, warn_of_rounded
from calibration.jobs.labelling import arrival, missing_labels
from calibration.jobs.labelling.late_labels import LateLabels, needs_weight
from calibration.jobs.labelling.maturity import Maturity, require_time, with_time
from calibration.measures import labels
from calibration.outcome import ALL, Outcome
from calibration.parts.record import BaseRate

_REBALANCED = "weight for the base rate"


@dataclass(frozen=True)
class Tables:
    """The rows of a run, and any labels that arrived later.

    `warnings` are about the files at `paths`. `input`, `where`, `holdout` and `as_of` are a
    report's provenance. A subset may take the place of the rows, and keeps their `maturity`.
    """

    rows: Frame
    labels: LateLabels | None = None
    warnings: Sequence[str] = ()
    paths: Sequence[str] = ()
    input: str | None = None
    where: str | None = None
    holdout: Mapping[str, object] | None = None
    maturity: Maturity | None = None
    label: str | None = None

    @classmethod
    def of(cls, rows: object, later: object, outcome: Outcome, checks: Checks) -> Self:
        """Take the user's DataFrames, and check their labels. `later` is their table, or None."""
        frame = frame_of(rows)
        refuse_stream(frame)
        asked, outcome = outcome, with_time(frame, outcome)
        require_time(asked, outcome)
        late = None if later is None else LateLabels.of(frame, frame_of(later), outcome, checks)
        log = late.log if late else None
        maturity = None
        if log:
            outcome = replace(outcome, as_of=outcome.as_of or log.last_day)
        if outcome.time:
            maturity = Maturity.of(frame, outcome, log.zone if log else None)
        tables = cls(frame, late, maturity=maturity, label=outcome.label)
        if late and maturity:
            arrival.check(frame, late, maturity, outcome, checks)
        elif late:
            for column in missing_labels.period_columns(frame, outcome):
                tables._check_periods(outcome, column, checks)
        return tables

    @property
    def as_of(self) -> date | None:
        """The last day whose outcomes were taken as complete. None where no row was too young."""
        return self.maturity.as_of if self.maturity else None

    @property
    def unmatched_labels(self) -> int:
        return self.labels.matches.unmatched if self.labels else 0

    def after(self, column: str, time: float) -> Self:
        """Leave out the rows up to a time in a column, as those of a model's training period."""
        maturity = self.maturity or Maturity(self.rows, column, horizon=None, as_of=None)
        return replace(self, maturity=replace(maturity, after=time))

    def check_periods(self, outcome: Outcome, column: str, checks: Checks) -> None:
        """Check joined labels over the periods that the user has named, unless that is done."""
        if self.labels is None or self.labels.log:
            return
        if self.maturity:
            is_done = column == self.maturity.time
        else:
            is_done = column in missing_labels.period_columns(self.rows, outcome)
        if not is_done:
            self._check_periods(outcome, column, checks)

    def _check_periods(self, outcome: Outcome, column: str, checks: Checks) -> None:
        """Check that the labels of the last periods of a column have arrived."""
        assert self.labels
        if len(set(self.rows.first_rows([column], 2 * limits.SEGMENTS))) <= limits.SEGMENTS:
            outcome = replace(outcome, label=self.labels.columns[0])
            checks.enforce(missing_labels.late_periods(self.labelled(), outcome, column))

    def check_classes(self, shares: Mapping[str, float], checks: Checks) -> None:
        """Check that joined labels hold each of several classes, given their expected shares."""
        if self.labels and self.labels.leaves_rows_out:
            label, matched = self.labels.columns[0], self.labels.matches.matched
            checks.enforce(
                missing_labels.absent_classes(self.labels.values, shares, label, matched)
            )

    def labelled(self, scored: Frame | None = None) -> Frame:
        """Give the rows with their labels. `scored` takes their place where models have run.

        With a time, the label is text, and is a marker in a row that can have no outcome.
        """
        rows = self.rows if scored is None else scored
        if self.maturity:
            rows.take_times_from(self.maturity.whole)
        if self.labels:
            rows = self.labels.joined_to(rows)
        if self.maturity:
            rows = self.maturity.applied(rows, str(self.label))
        return rows

    def resolve(self, outcome: Outcome, *, needs_mature_rows: bool = True) -> Outcome:
        """Give the outcome in these tables' own spelling, without what they lack.

        The classes that `all` stands for are counted, which takes a scan of the label. Rows that
        are all immature are refused, but for a job that can do without any.
        """
        if self.maturity and needs_mature_rows:
            self.maturity.require_mature_rows(self.rows)
        outcome = replace(with_time(self.rows, outcome), as_of=self.as_of)
        columns = self.rows.columns
        if self.labels:
            carried = self.labels.columns
            columns = [*carried, *(name for name in columns if not names.has(carried, name))]
        given_ids = [name for name in outcome.ids if name not in outcome.remembered]
        names.find_all(self.rows.columns, given_ids, "id")
        ids, keys = present_ids_and_keys(self.rows, outcome.ids, outcome.keys, outcome.time)
        warn_of_rounded(self.rows, ids)
        label, weight = names.find(columns, outcome.label, "label"), None
        if outcome.weight and needs_weight(columns, outcome):
            weight = names.find(columns, outcome.weight, "weight")
        resolved = replace(outcome, label=label, weight=weight, ids=ids, keys=keys)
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
