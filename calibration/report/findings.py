"""All that a report knows. The public `Report`, its pages and its JSON draw on this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from calibration.checks import Checks
from calibration.errors import listed, shown
from calibration.measures.gates import Gate, GateOutcome
from calibration.measures.labels import assumed_class
from calibration.measures.reliability import bins, periods, ranking
from calibration.measures.reliability.comparing import Comparison
from calibration.measures.reliability.measured import MIGRATION_COLUMNS, Group, Measured
from calibration.measures.reliability.metrics import METRICS
from calibration.measures.reliability.verdict import Verdict
from calibration.measures.reliability.weak_spots import WeakSpot
from calibration.parts import ModelParts
from calibration.report.assessment import Assessor, Segment
from calibration.report.charts.data import PlotData, is_skewed
from calibration.report.metrics_json import (
    ReportMetrics,
    later_entries,
    period_entry,
    segment_entry,
)
from calibration.report.over_time import Fit, OverTime
from calibration.settings.grades import Grades
from calibration.settings.groups import BINS, ReportOptions

_CONFUSION_COLUMNS = ("column", "label", "prediction", "rows")
_ROUNDING = 0.002  # by which several classes' mean probabilities may miss a sum of 1


@dataclass(frozen=True)
class Subject:
    """What a report is about.

    Attributes:
        judged: The columns that gates and verdicts apply to, each with its model's name. That is
            empty unless the models have names, and None for a column of the table's own.
        grades: Those of each judged column, if grades were asked for.
        seen: The columns of the models that were trained on these rows.
        fits: For the columns of the models that know the time, where the rows have one.
    """

    judged: Mapping[str, str | None]
    models: Mapping[str, ModelParts]
    model_ids: Sequence[str]
    table_warnings: Sequence[str]
    segmented_by: Sequence[str]
    grades: Mapping[str, Grades]
    provenance: Mapping[str, object]
    unmatched_labels: int
    checks: Checks
    seen: frozenset[str] = frozenset()
    fits: Mapping[str, Fit] = field(default_factory=dict)


class Findings:
    """A report's figures and tables. They are small: the scan's totals are not kept.

    Attributes:
        overall: The whole table, as a segment. `whole` is its assessment of each column.
        segments: The groups of `by`.
        over_time: The periods, and the rows after each model's last fit.
        classes: Each of several classes against the rest. It is empty for two classes.
        gains, grades: A table for each column. `class_gains` has the gains for each class.
        migration, confusion: Counts of rows, which are empty where they do not apply.
        gates: Each outcome, after the column that was judged.
        metrics: What metrics.json holds.
    """

    def __init__(
        self,
        measured: Measured,
        subject: Subject,
        options: ReportOptions,
        gates: Sequence[Gate],
        comparisons: Sequence[Comparison],
        weak_spots: list[WeakSpot] | None = None,
    ) -> None:
        query = measured.query
        curves = {name: measured.whole[name] for name in query.columns}
        self.subject, self.options = subject, options
        self.assumed_class = assumed_class(query.outcome)
        in_logits = options.binning == "logit"
        if options.binning == "uniform" and options.bins == BINS:
            in_logits = any(is_skewed(curves[name]) for name in subject.judged)

        assessor = Assessor(query, options, in_logits, subject.seen)
        self.overall = assessor.segment(measured.groups[0])
        self.whole = self.overall.columns
        self.segments = [
            assessor.segment(group, self._n_alike(measured, group))
            for group in measured.groups
            if group.by in subject.segmented_by
        ]
        self.over_time = OverTime(measured, assessor, subject.fits)
        self.classes = assessor.classes(measured.groups[0])
        self.class_gains = {
            str(group.value): {
                name: ranking.gains(measured.whole[query.class_curves(name)[index]])
                for name in curves
            }
            for index, group in enumerate(self.classes)
        }

        self.gains = {name: ranking.gains(curve) for name, curve in curves.items()}
        self.grades = {name: self._grade_table(measured, name) for name in subject.grades}
        self.migration = _or_empty(measured.migration(subject.grades), MIGRATION_COLUMNS)
        self.confusion = _or_empty(measured.confusion(), _CONFUSION_COLUMNS)
        self.plot_data = PlotData.of(curves, in_logits=in_logits)
        self.comparisons = [pair.copy() for pair in comparisons]
        for pair in self.comparisons:
            if not self.is_fair(pair):
                pair["better"] = None
        self.gates = self._judge(gates)
        self.metrics = self._metrics(measured, weak_spots)

    @staticmethod
    def _n_alike(measured: Measured, group: Group) -> int:
        """Count the segments that share one allowance for false alarms, as periods do."""
        timing = measured.query.timing
        if group.by not in (measured.query.over, timing.column if timing else None):
            return 1
        return sum(other.by == group.by for other in measured.groups)

    def _grade_table(self, measured: Measured, column: str) -> pd.DataFrame:
        grades = self.subject.grades[column]
        table = bins.of_grades(measured.whole[column], grades, self.options.tolerance)
        if column in self.subject.seen:
            table.loc[table["rows"] > 0, "verdict"] = Verdict.SEEN.words
        if measured.query.outcome.weight:
            return table
        return table.drop(columns=list(bins.TOTALS))

    def is_fair(self, pair: Comparison) -> bool:
        """Say whether neither column of a comparison is on its model's training rows."""
        return self.subject.seen.isdisjoint([pair["first"], pair["second"]])

    @property
    def in_view(self) -> list[str]:
        """The columns that are shown first. Beside several models, raw scores would be a tangle."""
        return list(self.subject.judged if len(self.subject.judged) > 1 else self.whole)

    def worst_first(self, column: str, by: str | None = None) -> list[Segment]:
        """Sort the segments of one segmentation, or of all, by one column's verdict and gap."""
        return sorted(
            (segment for segment in self.segments if by in (None, segment.by)),
            key=lambda segment: (-segment.columns[column].verdict, -segment.columns[column].gap),
        )

    def _judge(self, gates: Sequence[Gate]) -> list[tuple[str, GateOutcome]]:
        """Judge each gate on each column. On training rows every figure but `rows` is undefined."""
        outcomes = []
        for gate in gates:
            for column, model in self.subject.judged.items():
                if not gate.judges(model or ""):
                    continue
                if gate.scope == "periods":
                    outcomes.append((column, self.over_time.judge(gate, column)))
                    continue
                values = self._values(gate, column)
                if gate.metric != "rows" and self._rests_on_seen(gate, column):
                    values = [(name, None) for name, _ in values]
                if not gate.scope:
                    outcomes.append((column, gate.check(values[0][1])))
                elif values:  # the first column is compared with no other
                    outcomes.append((column, gate.check_each(values)))
        return outcomes

    def _values(self, gate: Gate, column: str) -> list[tuple[str, float | None]]:
        """Give the name of each group that a gate judges, and the column's figure in it."""
        if gate.scope == "grades":
            filled = self.grades[column].query("rows > 0")
            return list(zip(filled["grade"], filled[gate.metric].tolist(), strict=True))
        if gate.scope == "comparisons":
            return [
                (f"against {pair['first']}", pair[gate.metric])  # type: ignore[literal-required]
                for pair in self.comparisons
                if pair["second"] == column
            ]
        groups = {
            None: [self.overall],
            "segments": self.segments,
            "classes": self.classes,
        }
        values = []
        for group in groups[gate.scope]:
            name = group.shown_value if gate.scope == "classes" else group.title
            figures = group.columns[column].reported | {"rows": group.rows}
            values.append((name, figures[gate.metric]))
        return values

    def _rests_on_seen(self, gate: Gate, column: str) -> bool:
        """Say whether a gate would judge a model on its own training rows."""
        if gate.scope == "comparisons" and self.comparisons[0]["first"] in self.subject.seen:
            return True
        if gate.scope == "periods" and self.over_time.parts_the_rows(column):
            return False
        return column in self.subject.seen

    def gate_failures(self) -> list[str]:
        """Give the lines that say why gates failed. There are none if all passed."""
        lines = []
        for column, outcome in self.gates:
            gate = outcome.gate
            if outcome.value is None and self._rests_on_seen(gate, column):
                lines.append(
                    f"Gate {gate.rule} failed on {shown(column)}: a model's training rows cannot "
                    "pass it."
                )
            elif gate.metric in METRICS:
                lines += outcome.failure(column, METRICS[gate.metric].undefined_when)
            else:
                lines += outcome.failure(column)
        return lines

    def _metrics(self, measured: Measured, weak_spots: list[WeakSpot] | None) -> ReportMetrics:
        subject, outcome = self.subject, measured.query.outcome
        over_time = self.over_time
        has_one_model = len(subject.model_ids) == 1 and not any(subject.models)
        metrics = ReportMetrics(
            rows=self.overall.rows,
            excluded=measured.excluded,
            assumed_negative=measured.assumed_negative,
            unmatched_labels=subject.unmatched_labels,
            label=outcome.label,
            positive=measured.classes.positive,
            weight=outcome.weight,
            time=over_time.column,
            horizon=str(over_time.horizon) if over_time.horizon else None,
            as_of=str(over_time.as_of) if over_time.as_of else None,
            model_id=subject.model_ids[0] if has_one_model else None,
            model_ids=list(subject.model_ids),
            columns=segment_entry(self.overall)["columns"],
            segments=[{"by": segment.by, **segment_entry(segment)} for segment in self.segments],
            periods=list(map(period_entry, over_time.periods)),
            later=later_entries(over_time, list(subject.judged)),
            comparisons=self.comparisons,
            weak_spots=weak_spots,
            gates=[{"column": column, **gate.as_json()} for column, gate in self.gates],
            checks=subject.checks.entries(),
            warnings=self._warnings(measured),
            title=self.options.title,
            provenance=dict(subject.provenance),
        )
        if self.classes:
            metrics["classes"] = list(map(segment_entry, self.classes))
        return metrics

    def _warnings(self, measured: Measured) -> list[str]:
        """Give the table's warnings, and those about figures that could mislead."""
        warnings = list(self.subject.table_warnings)
        error_bound = measured.auc_error_bound
        if error_bound > ranking.AUC_TOLERANCE:
            warnings.append(f"Predictions lie so close that AUC may be off by {error_bound:.4f}.")
        values = [period.value for period in self.over_time.periods]
        if not self.over_time.are_named_by_time and not periods.have_clear_order(values):
            warnings.append(
                f"The periods are sorted as text, which may not be their order in time: "
                f"{listed(values, 4)}. Write them with the year first, as in 2024-01."
            )
        for name in self.subject.judged:
            means = [group.columns[name].metrics["mean_prediction"] or 0 for group in self.classes]
            if means and abs(sum(means) - 1) > _ROUNDING:
                warnings.append(
                    f"The classes of {shown(name)} add up to {sum(means):.3f} on average, and not "
                    "to 1, so its log loss cannot be compared with another's."
                )
        absent = [group.value for group in self.classes if not group.rows]
        if absent:
            warnings.append(
                f"No row has the class {listed(absent)}, so the mean AUC leaves it out."
            )
        return warnings


def _or_empty(table: pd.DataFrame | None, columns: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(columns=columns) if table is None else table
