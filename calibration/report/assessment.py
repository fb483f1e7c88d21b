"""Assess each column in each group of rows: its metrics, its bins and its verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pandas as pd

from calibration.measures.reliability import bins, metrics
from calibration.measures.reliability.bands import Band
from calibration.measures.reliability.curve import Curve
from calibration.measures.reliability.measured import Group
from calibration.measures.reliability.metrics import Metrics
from calibration.measures.reliability.query import Query
from calibration.measures.reliability.verdict import Verdict, judge
from calibration.parts.seen import TOO_MANY
from calibration.report.charts.data import drawn_bins
from calibration.settings.groups import ReportOptions

_LOGIT_BINS = 14


@dataclass(frozen=True)
class Assessment:
    """What a report knows about one column in one group of rows.

    With several classes, a column's curve is that of each row's likeliest class.

    Attributes:
        verdict, gap, slope_is_off, band: As in `Judgement`.
        metrics: All of the curve's figures.
        reported: The figures that users see and gates judge. Several classes have fewer.
        drawn_bins: The bins of the pictures, in which the small ones are joined.
        rate_interval: The 95% interval of the group's observed rate.
        classes: In a period, each of several classes against the rest.
    """

    verdict: Verdict
    gap: float
    slope_is_off: bool
    band: Band | None
    rows: int
    positives: int
    metrics: Metrics
    reported: Metrics
    bins: pd.DataFrame
    drawn_bins: pd.DataFrame
    rate_interval: tuple[float, float]
    classes: Mapping[str, "Assessment"] = field(default_factory=dict)


class Segment(NamedTuple):
    """A group of rows, with an assessment of each column.

    A period is one too, and so is the whole table, which has neither `by` nor `value`. So is one
    of several classes against the rest, whose `rows` are those with its label.

    A period's `fitted_rows` count, for each column whose model knows the time, the rows that are no
    later than its last fit.
    """

    by: str | None
    value: str | None
    rows: int
    columns: dict[str, Assessment]
    fitted_rows: Mapping[str, int] = {}

    def is_fitted(self, column: str) -> bool:
        """Say whether so many rows are no later than a model's last fit that they flatter it."""
        return self.fitted_rows.get(column, 0) >= TOO_MANY * self.rows

    @property
    def shown_value(self) -> str:
        return "(null)" if self.value is None else self.value

    @property
    def title(self) -> str:
        return f"{self.by} = {self.shown_value}"


@dataclass(frozen=True)
class Assessor:
    """Makes a report's segments from their curves.

    `in_logits` is whether the pictures' axes are in log odds. The `seen` columns get no verdict,
    as their models were trained on these rows.
    """

    query: Query
    options: ReportOptions
    in_logits: bool
    seen: frozenset[str]

    def segment(self, group: Group, n_groups: int = 1) -> Segment:
        """Assess a group, as one of so many that share an allowance for false alarms."""
        columns = {}
        for name in self.query.columns:
            if self.query.outcome.judges_several:
                columns[name] = self._of_several(name, group, n_groups)
            else:
                columns[name] = self._of_curve(name, group.curves[name], n_groups)
        return Segment(group.by, group.value, columns[name].rows, columns)

    def classes(self, group: Group) -> list[Segment]:
        """Assess each of several classes against the rest. Two classes give none."""
        query, found = self.query, []
        for index, value in enumerate(
            query.outcome.classes if query.outcome.judges_several else ()
        ):
            curves = {name: group.curves[query.class_curves(name)[index]] for name in query.columns}
            found.append(self._of_class(value, curves))
        return found

    def _of_class(self, value: str, curves: dict[str, Curve]) -> Segment:
        """Assess one of several classes against the rest, from its curve in each column."""
        in_logits = replace(self, in_logits=True)
        columns = {
            name: in_logits._of_curve(name, curve, self._curves_a_column)
            for name, curve in curves.items()
        }
        labelled_rows = next(iter(columns.values())).positives
        return Segment(self.query.outcome.label, value, labelled_rows, columns)

    @property
    def _curves_a_column(self) -> int:
        """How many curves judge a column of several classes: one for each, and the likeliest's."""
        return len(self.query.outcome.classes) + 1

    def _of_curve(self, column: str, curve: Curve, n_curves: int) -> Assessment:
        """Assess one curve, as one of so many that share an allowance for false alarms."""
        options = self.options
        table = bins.bins(curve, options.bins, options.binning)
        to_draw = table
        if self.in_logits and options.binning == "uniform":
            to_draw = bins.bins(curve, _LOGIT_BINS, "logit")
        figures = metrics.metrics(curve, table)
        if self.query.outcome.weight:
            figures["expected_total"] = float(curve.expected.sum())
            figures["observed_total"] = float(curve.weight[1].sum())
        judgement = judge(curve, options.tolerance, n_curves)
        if column in self.seen:
            judgement = judgement._replace(verdict=Verdict.SEEN)
        return Assessment(
            *judgement,
            rows=int(curve.rows.sum()),
            positives=int(curve.rows[1].sum()),
            metrics=figures,
            reported=figures,
            bins=table,
            drawn_bins=drawn_bins(curve, to_draw),
            rate_interval=bins.rate_interval(curve),
        )

    def _of_several(self, column: str, group: Group, n_groups: int) -> Assessment:
        """Assess a column of several classes.

        A class that is off decides the verdict. One with too few rows does not.
        """
        n_curves = n_groups * self._curves_a_column
        likeliest = self._of_curve(column, group.curves[column], n_curves)
        class_curves = [group.curves[name] for name in self.query.class_curves(column)]
        by_class = {}
        if group.columns == (self.query.over,) and column in self.query.judged:
            for value, curve in zip(self.query.outcome.classes, class_curves, strict=True):
                by_class[value] = self._of_curve(column, curve, n_curves)
            worst = max(assessment.verdict for assessment in by_class.values())
        else:
            tolerance = self.options.tolerance
            worst = max(judge(curve, tolerance, n_curves).verdict for curve in class_curves)
        verdict = likeliest.verdict
        if worst > Verdict.UNSURE:
            verdict = max(verdict, worst)
        own_class = group.curves[self.query.own_class_curve(column)]
        joint = metrics.of_classes(likeliest.metrics, own_class, class_curves)
        return replace(
            likeliest,
            verdict=verdict,
            metrics=likeliest.metrics | joint,
            reported=joint,
            classes=by_class,
        )
