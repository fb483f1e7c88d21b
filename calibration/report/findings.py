"""All that a report knows. The public `Report` and the page both draw on this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from calibration.checks import Checks
from calibration.display import Page, exclusions, figures
from calibration.errors import counted, listed, option, shown
from calibration.measures import gates
from calibration.measures.labels import assumed_class
from calibration.measures.reliability import bins, periods, ranking
from calibration.measures.reliability.comparing import Comparison
from calibration.measures.reliability.measured import Group, Measured
from calibration.measures.reliability.metrics import MAIN_METRICS, METRICS
from calibration.measures.reliability.query import Query
from calibration.measures.reliability.verdict import Verdict
from calibration.measures.reliability.weak_spots import WeakSpot
from calibration.parts import ModelParts
from calibration.report.assessment import Finding, Segment
from calibration.report.charts.data import PlotData, is_skewed
from calibration.report.headline import (
    Sections,
    contest,
    on_training_rows,
    percent,
    searched,
    verdict,
)
from calibration.settings.grades import Grades
from calibration.settings.groups import BINS, ReportOptions


@dataclass(frozen=True)
class Subject:
    """What a report is about. Gates and verdicts apply to the `judged` columns.

    Each of those is given with its model's name, which is empty unless the models have names,
    or with None if it is the table's own. The `seen` columns are those of the models that were
    trained on these rows.
    """

    judged: Mapping[str, str | None]
    models: Mapping[str, ModelParts]
    model_ids: Sequence[str]
    table_warnings: Sequence[str]
    segmented_by: Sequence[str]
    grades: Mapping[str, Grades]  # for the judged columns, if they were asked for
    provenance: Mapping[str, Any]
    unmatched_labels: int
    checks: Checks
    seen: frozenset[str] = frozenset()


class Findings:
    # Where there are several classes, each against the rest.
    classes: Sequence[Segment] = ()
    class_gains: Mapping[str, dict[str, pd.DataFrame]] = {}

    def __init__(
        self,
        measured: Measured,
        subject: Subject,
        options: ReportOptions,
        rules: Sequence[gates.Gate],
        comparisons: Sequence[Comparison],
        weak_spots: list[WeakSpot] | None = None,
    ) -> None:
        query = measured.query
        self.migration = measured.migration(subject.grades)
        self._is_weighted = bool(query.outcome.weight)
        self.weak_spots = weak_spots  # None where there was no search
        self.subject, self.options = subject, options
        self.assumed_class = assumed_class(query.outcome)
        self.comparisons = [
            pair if self._is_fair(pair) else pair | {"better": None} for pair in comparisons
        ]
        curves = measured.groups[0].curves
        has_default_bins = (options.binning, options.bins) == ("uniform", BINS)
        self.in_logits = options.binning == "logit" or (
            has_default_bins and any(is_skewed(curves[name]) for name in subject.judged)
        )
        # One period that fails changes the headline, so all share the false alarms of one.
        n_periods = sum(group.by == query.over for group in measured.groups[1:])
        whole = self._withheld(self._segment(measured.groups[0], 1))
        parts = [
            self._withheld(self._segment(group, n_periods if group.by == query.over else 1))
            for group in measured.groups[1:]
        ]
        self.whole = whole.columns
        self.segments = [part for part in parts if part.by in subject.segmented_by]
        self.groups = [whole, *self.segments]
        in_periods = (part for part in parts if part.by == query.over)
        self.periods = sorted(in_periods, key=lambda period: periods.place(period.value))
        self.confusion, curves = measured.confusion(), {name: curves[name] for name in self.whole}
        self.gains = {name: ranking.gains(curve) for name, curve in curves.items()}
        unwanted = [] if self._is_weighted else list(bins.TOTALS)
        self.grades = {
            name: bins.of_grades(curves[name], grades, options.tolerance).drop(columns=unwanted)
            for name, grades in subject.grades.items()
        }
        for name in subject.seen.intersection(self.grades):
            self.grades[name].loc[self.grades[name]["rows"] > 0, "verdict"] = Verdict.SEEN.words
        self.plot_data = PlotData.of(curves, in_logits=self.in_logits)
        self.metrics = self._as_json(measured, query, rules)

    def _segment(self, group: Group, n_groups: int) -> Segment:
        """Judge a group, as one of so many that share an allowance for false alarms."""
        columns = {
            name: Finding.of(
                curve,
                self.options,
                in_logits=self.in_logits,
                weighted=self._is_weighted,
                n_curves=n_groups,
            )
            for name, curve in group.curves.items()
        }
        return Segment(group.by, group.value, columns)

    def _withheld(self, group: Segment) -> Segment:
        """Take the verdict from the columns whose model was trained on these rows."""
        seen = self.subject.seen.intersection(group.columns)
        withheld = {name: replace(group.columns[name], verdict=Verdict.SEEN) for name in seen}
        return group._replace(columns=group.columns | withheld)

    def _is_fair(self, pair: Mapping[str, Any]) -> bool:
        return self.subject.seen.isdisjoint([pair["first"], pair["second"]])

    def _as_json(
        self, measured: Measured, query: Query, rules: Sequence[gates.Gate]
    ) -> dict[str, Any]:
        judged, model_ids = self.subject.judged, self.subject.model_ids
        whole = self.groups[0].as_json()
        return {
            "rows": whole["rows"],
            "excluded": measured.excluded,
            "assumed_negative": measured.assumed_negative,
            "unmatched_labels": self.subject.unmatched_labels,
            "label": query.outcome.label,
            "positive": measured.classes.positive,
            "weight": query.outcome.weight,
            "model_id": model_ids[0]
            if len(model_ids) == 1 and not any(self.subject.models)
            else None,
            "model_ids": list(model_ids),
            "columns": whole["columns"],
            "segments": [{"by": segment.by, **segment.as_json()} for segment in self.segments],
            "periods": [period.as_json() for period in self.periods],
            "comparisons": list(self.comparisons),
            "weak_spots": self.weak_spots,
            "gates": [
                {"column": name, **self._outcome(gate, name)}
                for gate in rules
                for name, model in judged.items()
                if gate.judges(model or "")
                and (gate.scope != "comparisons" or self._each(gate.scope, name))
            ],
            "checks": self.subject.checks.entries(),
            "warnings": [*self.subject.table_warnings, *self._warnings(measured, query)],
            "title": self.options.title,
            "provenance": dict(self.subject.provenance),
        }

    def _outcome(self, gate: gates.Gate, column: str) -> dict[str, Any]:
        """Judge one column. On training rows every figure but `rows` counts as undefined."""
        groups = self._each(gate.scope, column)
        if gate.metric != "rows" and self._rests_on_seen(column, gate.scope):
            groups = [(name, {gate.metric: None}) for name, _ in groups]
        return gate.check_each(groups) if gate.scope else gate.check(groups[0][1])

    def _rests_on_seen(self, column: str, scope: str | None) -> bool:
        compared = [self.comparisons[0]["first"]] if scope == "comparisons" else []
        return not self.subject.seen.isdisjoint([column, *compared])

    def _each(self, scope: str | None, column: str) -> list[tuple[str, Mapping[str, Any]]]:
        """The names and figures of the groups that a gate judges."""
        if scope == "grades":
            rows = self.grades[column].query("rows > 0").to_dict("records")
            return [(one["grade"], one) for one in rows]
        if scope == "comparisons":
            own = (one for one in self.comparisons if one["second"] == column)
            return [(f"against {one['first']}", one) for one in own]
        groups = {"periods": self.periods, "segments": self.segments, None: self.groups[:1]}[scope]
        found = ((one.title, one.columns[column]) for one in groups)
        return [(title, one.figures | {"rows": one.rows}) for title, one in found]

    def _warnings(self, measured: Measured, query: Query) -> list[str]:
        found = []
        if (doubt := measured.auc_error_bound) > ranking.AUC_TOLERANCE:
            found.append(f"Predictions lie so close that AUC may be off by {doubt:.4f}.")
        if not periods.have_clear_order(values := [period.value for period in self.periods]):
            found.append(
                f"The periods are sorted as text, which may not be their order in time: "
                f"{listed(values, 4)}. Write them with the year first, as in 2024-01."
            )
        return found

    def gate_failures(self) -> list[str]:
        undefined_when = {name: metric.undefined_when for name, metric in METRICS.items()}
        lines = []
        for outcome in self.metrics["gates"]:
            scope = "comparisons" if "comparisons" in outcome else None
            if outcome["value"] is None and self._rests_on_seen(outcome["column"], scope):
                lines.append(
                    f"Gate {outcome['rule']} failed on {shown(outcome['column'])}: a model's "
                    "training rows cannot pass it."
                )
            else:
                lines += gates.failures([outcome], undefined_when)
        return lines

    def worst_first(self, column: str, by: str | None = None) -> list[Segment]:
        """The segments of one segmentation, or of all."""
        return sorted(
            (segment for segment in self.segments if by in (None, segment.by)),
            key=lambda segment: (-segment.columns[column].verdict, -segment.columns[column].gap),
        )

    @property
    def in_view(self) -> list[str]:
        """The columns that are shown first. Beside several models, raw scores would be a tangle."""
        return list(self.subject.judged if len(self.subject.judged) > 1 else self.whole)

    def _failing_grades(self, column: str) -> list[Any]:
        """Worst first."""
        if column not in self.grades:
            return []
        failing = self.grades[column][self.grades[column]["verdict"] == Verdict.OFF.words]
        return list(failing.sort_values("abs_z", ascending=False).itertuples())

    def sections(self, column: str) -> Sections:
        return Sections(
            segments=[(one.title, one.columns[column]) for one in self.worst_first(column)],
            periods=[(one.shown_value, one.columns[column]) for one in self.periods],
            failing_grades=self._failing_grades(column),
        )

    def contest(self) -> list[str]:
        """Say which column is better. Nothing where there is one."""
        fair = [*filter(self._is_fair, self.comparisons)]
        if self.comparisons and not fair:
            return ["No winner: a model cannot be compared on its own training rows."]
        return contest(fair)

    def headline(self, column: str) -> list[str]:
        if column in self.subject.seen:
            return on_training_rows(column, self.whole[column])
        return self._verdict(column)

    def _verdict(self, column: str) -> list[str]:
        lines = verdict(column, self.whole[column], self.sections(column))
        if self._equals_its_score(column):
            lines.append("The model leaves its score as it is, so the two columns are equal.")
        if self.weak_spots is not None and self.subject.judged[column] is not None:
            lines.append(searched([spot for spot in self.weak_spots if spot["column"] == column]))
        return lines

    def _equals_its_score(self, column: str) -> bool:
        score = self.whole.get(column.removesuffix("probability") + "score")
        return score is not None and score.metrics == self.whole[column].metrics

    def _accepted_checks(self) -> list[str]:
        """Give the messages of this run's accepted checks, and of those that the models saved."""
        of_run = self.subject.checks.failed
        messages = [failure.message for failure in of_run]
        for name, model in self.subject.models.items():
            whose = f"model {shown(name)}" if name else "the model"
            saved = (failure for failure in model.record.checks if failure not in of_run)
            messages += [f"From the making of {whose}: {failure.message}" for failure in saved]
        return messages

    def notes(self) -> list[str]:
        notes = [*self.gate_failures(), *self._accepted_checks(), *self.metrics["warnings"]]
        judged = [self.whole[name] for name in self.subject.judged]
        fullest = max(finding.bins["rows"].max() / finding.rows for finding in judged)
        n_bins = len(judged[0].bins)
        if self.options.binning == "uniform" and fullest > 0.9 and n_bins > 2:
            notes.append(
                f"One bin holds {percent(fullest)} of the rows, so ECE says little: "
                f"{option('binning', 'logit')} spreads them out."
            )
        elif judged[0].rows < 20 * n_bins and n_bins > 5:
            notes.append(
                "So few rows make a ragged curve: "
                f"try {option('bins', 5)} with {option('binning', 'quantile')}."
            )
        return notes

    def as_page(self) -> Page:
        answers = [self.contest(), *map(self.headline, self.subject.judged)]
        verdicts = ["\n".join(lines) for lines in answers if lines]
        numbers = figures({name: self.whole[name].figures for name in self.in_view})
        numbers = numbers if len(self.in_view) <= 4 else numbers.T.filter(MAIN_METRICS)
        counts = f"Used {counted(self.metrics['rows'])}. {exclusions(self.metrics['excluded'])}"
        if unmatched := self.subject.unmatched_labels:
            counts += f" {counted(unmatched, 'label')} found no row."
        return Page("leafcal report", [*verdicts, numbers, counts, *self.notes()])
