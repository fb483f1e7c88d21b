"""All that a report knows. The public `Report` and the page both draw on this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from calibration.display import Page, exclusions, figures
from calibration.errors import counted, option, shown
from calibration.model.parts import ModelParts
from calibration.model.sketch import overlap_warning
from calibration.options.shared import ReportOptions
from calibration.reliability.metrics import METRICS
from calibration.reliability.scan import AUC_TOLERANCE, Measured, TotalsQuery
from calibration.report.finding import Finding
from calibration.report.headline import percent, verdict
from calibration.report.plot_data import PlotData
from calibration.values import gates


@dataclass(frozen=True)
class Subject:
    """What a report is about. Gates and verdicts apply to the `judged` columns.

    Each of those is given with its model's name, which is empty unless the models have names.
    """

    judged: Mapping[str, str]
    models: Mapping[str, ModelParts]
    model_ids: Sequence[str]
    table_warnings: Sequence[str]


class Segment(NamedTuple):
    """The whole table is one too, with neither `by` nor `value`."""

    by: str | None
    value: str | None
    columns: dict[str, Finding]


class Findings:
    def __init__(
        self,
        measured: Measured,
        query: TotalsQuery,
        subject: Subject,
        options: ReportOptions,
        rules: Sequence[gates.Gate],
    ) -> None:
        self.subject, self.binning = subject, options.binning
        self.groups: list[Segment] = []
        for group in measured.groups:
            columns = {
                name: Finding.of(curve, int(options.bins), options.binning)
                for name, curve in group.curves.items()
            }
            self.groups.append(Segment(group.by, group.value, columns))
        self.whole = self.groups[0].columns
        self.in_logits = options.binning == "logit"
        self.plot_data = PlotData.of(measured.groups[0].curves, in_logits=self.in_logits)
        self.metrics = self._as_json(measured, query, rules)

    def _as_json(
        self, measured: Measured, query: TotalsQuery, rules: Sequence[gates.Gate]
    ) -> dict[str, Any]:
        judged, model_ids = self.subject.judged, self.subject.model_ids
        first = next(iter(judged))
        rows = self.whole[first].rows
        return {
            "rows": rows,
            "excluded": measured.excluded,
            "assumed_negative": measured.assumed_negative,
            "label": query.target.label,
            "positive": measured.classes.positive,
            "weight": query.target.weight,
            "model_id": model_ids[0]
            if len(model_ids) == 1 and not any(self.subject.models)
            else None,
            "model_ids": list(model_ids),
            "columns": _figures(self.whole),
            "segments": [
                {
                    "by": by,
                    "value": value,
                    "rows": columns[first].rows,
                    "columns": _figures(columns),
                }
                for by, value, columns in self.groups[1:]
            ],
            "gates": [
                {"column": name, **gate.check(self.whole[name].metrics | {"rows": rows})}
                for gate in rules
                for name, model in judged.items()
                if gate.judges(model)
            ],
            "warnings": [*self.subject.table_warnings, *_warnings(measured, query, self.subject)],
        }

    def gate_failures(self) -> list[str]:
        undefined_when = {name: metric.undefined_when for name, metric in METRICS.items()}
        return gates.failures(self.metrics["gates"], undefined_when)

    def worst_first(self, column: str) -> list[tuple[str, Finding]]:
        named = [
            (f"{by} = {'(null)' if value is None else value}", columns[column])
            for by, value, columns in self.groups[1:]
        ]
        return sorted(named, key=lambda pair: (-pair[1].verdict, -pair[1].gap))

    def headline(self, column: str) -> list[str]:
        return verdict(column, self.whole[column], self.worst_first(column))

    def notes(self) -> list[str]:
        notes = [*self.gate_failures(), *self.metrics["warnings"]]
        judged = [self.whole[name] for name in self.subject.judged]
        fullest = max(finding.bins["rows"].max() / finding.rows for finding in judged)
        n_bins = len(judged[0].bins)
        if self.binning == "uniform" and fullest > 0.9 and n_bins > 2:
            notes.append(
                f"One bin holds {percent(fullest)} of the rows, which hides the curve: "
                f"{option('binning', 'logit')} spreads them out."
            )
        elif judged[0].rows < 20 * n_bins and n_bins > 5:
            notes.append(
                "So few rows make a ragged curve: "
                f"try {option('bins', 5)} with {option('binning', 'quantile')}."
            )
        return notes

    def as_page(self) -> Page:
        verdicts = ["\n".join(self.headline(name)) for name in self.subject.judged]
        numbers = {name: finding.metrics for name, finding in self.whole.items()}
        counts = f"Used {counted(self.metrics['rows'])}. {exclusions(self.metrics['excluded'])}"
        return Page("leafcal report", [*verdicts, figures(numbers), counts, *self.notes()])


def _figures(findings: dict[str, Finding]) -> dict[str, Any]:
    return {name: finding.as_json() for name, finding in findings.items()}


def _warnings(measured: Measured, query: TotalsQuery, subject: Subject) -> list[str]:
    found = []
    for name, model in subject.models.items():
        sketch = model.record.sketch_of(query.target.ids)
        if met := len(measured.trained_ids.intersection(sketch)):
            found.append(overlap_warning(met, len(sketch), shown(name) if name else "the model"))
    if measured.auc_doubt > AUC_TOLERANCE:
        found.append(f"Predictions lie so close that AUC may be off by {measured.auc_doubt:.1g}.")
    return found
