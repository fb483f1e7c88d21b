"""A report's periods, and how each model does on the rows that came after its last fit.

A model fits the rows up to then better than it will any others. They stay in the report, but where
there are later rows, only those decide the headline and the gates on periods.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from calibration.measures.gates import Gate, GateOutcome
from calibration.measures.reliability import periods
from calibration.measures.reliability.measured import Group, Measured
from calibration.measures.reliability.segments import Values
from calibration.measures.reliability.timed import PERIOD
from calibration.measures.reliability.verdict import Verdict
from calibration.parts.record import Later
from calibration.parts.seen import TOO_MANY
from calibration.report.assessment import Assessment, Assessor, Segment
from calibration.timing import time_text


@dataclass(frozen=True)
class Fit:
    """How a model that knows the time stands to a report's rows.

    Attributes:
        until: The time of the last row that it was fitted on.
        stated: What it expected of later rows.
        by_period: The number of rows up to then, in each period. A holdout has none.
        has_later: Whether there are later rows, which are not its training rows under new dates.
    """

    until: float
    stated: Later | None
    by_period: Mapping[Values, int]
    has_later: bool

    @property
    def rows(self) -> int:
        return sum(self.by_period.values())

    @property
    def parts_the_rows(self) -> bool:
        """Whether the report has rows that the model was fitted on, and later ones too."""
        return self.has_later and self.rows > 0

    @property
    def until_text(self) -> str:
        return time_text(self.until)


class LaterRows(NamedTuple):
    """One column on all the rows after its model's last fit, and each of several classes there."""

    whole: Assessment
    classes: list[Segment]


class OverTime:
    """A report's findings about time.

    Attributes:
        column: The column of times, if the rows have one.
        fits: By the name of each column whose model knows the time.
        periods: In their order in time. Each has rows.
        later: For each judged column whose `Fit` has later rows.
    """

    def __init__(self, measured: Measured, assessor: Assessor, fits: Mapping[str, Fit]) -> None:
        query = measured.query
        self.column = query.timing.column if query.timing else None
        self.horizon = query.outcome.horizon if query.outcome.time else None
        self.as_of = query.outcome.as_of if query.outcome.time else None
        self.fits = fits
        self.are_named_by_time = query.over == PERIOD

        groups = [group for group in measured.groups if group.columns == (query.over,)]
        groups.sort(key=lambda group: periods.sort_key(group.value))
        self.periods = [self._period(group, len(groups), assessor) for group in groups]

        self.later: dict[str, LaterRows] = {}
        for name in query.judged:
            if name in fits and fits[name].has_later:
                group = measured.later_than(fits[name].until)
                of_one = replace(query, columns={name: query.columns[name]})
                unseen = replace(assessor, query=of_one, seen=frozenset())
                whole = unseen.segment(group).columns[name]
                self.later[name] = LaterRows(whole, unseen.classes(group))

    def _period(self, group: Group, n_periods: int, assessor: Assessor) -> Segment:
        """Assess a period. One that fails changes the headline, so all share one's false alarms."""
        seen, fitted_rows = set(assessor.seen), {}
        for name, fit in self.fits.items():
            fitted_rows[name] = fit.by_period.get(group.values, 0)
            if fit.parts_the_rows:
                seen.discard(name)
                if fitted_rows[name] >= TOO_MANY * group.rows:
                    seen.add(name)
        period = replace(assessor, seen=frozenset(seen)).segment(group, n_periods)
        period = period._replace(fitted_rows=fitted_rows)
        timing = assessor.query.timing
        if timing is None or timing.periods is None:
            return period
        value = None if group.value is None else timing.periods.names[int(group.value)]
        return period._replace(by=timing.column, value=value)

    def parts_the_rows(self, column: str) -> bool:
        """Say whether a column is judged on only some of the rows: those after its last fit."""
        return column in self.fits and self.fits[column].parts_the_rows

    def lacks_later(self, column: str) -> bool:
        """Say whether a column's model was fitted on all of the time that the rows cover."""
        fit = self.fits.get(column)
        return fit is not None and fit.rows > 0 and not fit.has_later

    def judge(self, gate: Gate, column: str) -> GateOutcome:
        """Judge a gate on each period that can tell, and name the others as skipped.

        Those that the model was fitted on cannot. Nor can one that lacks the figure by chance, as
        a few rows of one class lack an AUC. Where no period has the figure, the gate fails.
        Where later rows share a period with fitted ones, all later rows are judged as one more.
        """
        values, skipped = [], []
        for period in self.periods:
            assessment = period.columns[column]
            value = _figure(assessment, gate.metric)
            is_fitted = assessment.verdict == Verdict.SEEN and gate.metric != "rows"
            if is_fitted or (value is None and assessment.verdict <= Verdict.UNSURE):
                skipped.append(period)
            else:
                values.append((period.title, value))
        if self.parts_the_rows(column) and (not values or _has_later_rows(skipped, column)):
            name = f"{self.column} after {self.fits[column].until_text}"
            values.append((name, _figure(self.later[column].whole, gate.metric)))
        if values:
            return replace(gate.check_each(values), skipped=[period.title for period in skipped])
        return gate.check_each((period.title, None) for period in skipped)


def _has_later_rows(periods: Sequence[Segment], column: str) -> bool:
    """Say whether one of some periods was fitted on, but not all of it."""
    return any(0 < period.fitted_rows[column] < period.rows for period in periods)


def _figure(assessment: Assessment, metric: str) -> float | None:
    return assessment.rows if metric == "rows" else assessment.reported[metric]
