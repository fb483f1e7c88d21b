"""The result of `evaluate`, as users hold it."""

import json
from base64 import b64encode
from collections.abc import Sequence
from copy import deepcopy
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from calibration import storage
from calibration.display import Page, exclusions, figures
from calibration.errors import InputError, counted, option
from calibration.model import Model
from calibration.model.sketch import overlap_warning
from calibration.reliability.bins import Binning
from calibration.reliability.scan import AUC_TOLERANCE, Measured, Question
from calibration.report.findings import Finding
from calibration.report.headline import percent, verdict
from calibration.report.shapes import Shapes
from calibration.values import gates
from calibration.values.spelling import NUMBER

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Segment = tuple[str | None, str | None, dict[str, Finding]]


class Report:
    """Reliability bins and metrics, for the whole table and each segment. `evaluate` makes one."""

    def __init__(
        self,
        measured: Measured,
        question: Question,
        n_bins: int,
        binning: Binning,
        model: Model | None,
        model_ids: Sequence[str],
        judged: Sequence[str],
        rules: Sequence[gates.Gate],
        table_warnings: Sequence[str],
    ) -> None:
        self._groups: list[_Segment] = [
            (own.by, own.value, {n: Finding.of(c, n_bins, binning) for n, c in own.curves.items()})
            for own in measured.groups
        ]
        self._whole = self._groups[0][2]
        self._judged, self._model, self._binning = judged, model, binning
        self._shapes = Shapes.of(measured.groups[0].curves, in_logits=binning == "logit")
        rows = self._whole[judged[0]].rows
        self._metrics: dict[str, Any] = {
            "rows": rows,
            "excluded": measured.excluded,
            "assumed_negative": measured.assumed_negative,
            "label": question.target.label,
            "positive": measured.classes.positive,
            "weight": question.target.weight,
            "model_id": model_ids[0] if len(model_ids) == 1 else None,
            "model_ids": list(model_ids),
            "columns": _figures(self._whole),
            "segments": [
                {"by": by, "value": value, "rows": own[judged[0]].rows, "columns": _figures(own)}
                for by, value, own in self._groups[1:]
            ],
            "gates": [
                {"column": name, **gate.check(self._whole[name].metrics | {"rows": rows})}
                for gate in rules
                for name in judged
            ],
            "warnings": [*table_warnings, *_warnings(measured, question)],
        }

    @property
    def metrics(self) -> dict[str, Any]:
        """What metrics.json holds.

        >>> sorted(report.metrics["columns"])
        ['probability', 'score']
        """
        return deepcopy(self._metrics)

    @property
    def bins(self) -> pd.DataFrame:
        """What bins.csv holds. The two segment fields are null for the whole table.

        >>> report.bins.groupby("column").size().to_dict()
        {'probability': 20, 'score': 20}
        """
        tables = [
            pd.DataFrame({"column": name, "segment_by": by, "segment": value, **finding.bins})
            for by, value, own in self._groups
            for name, finding in own.items()
        ]
        return pd.concat(tables, ignore_index=True).drop(columns="expected_variance")

    @property
    def table(self) -> pd.DataFrame:
        """The metrics, with a row for each column in the whole table and in each segment.

        >>> report.table["column"].tolist()
        ['score', 'probability']
        """
        return pd.DataFrame(
            {
                "column": name,
                "segment_by": by,
                "segment": value,
                "rows": finding.rows,
                **finding.metrics,
            }
            for by, value, own in self._groups
            for name, finding in own.items()
        )

    @property
    def passed(self) -> bool:
        """Whether every gate passed. `metrics["gates"]` has each one's outcome."""
        return all(outcome["passed"] for outcome in self._metrics["gates"])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the reliability curves on matplotlib axes, or on new ones, and return the axes.

        >>> report.plot().get_xlabel()
        'Predicted'
        """
        from calibration.report import plots

        if ax is None:
            from matplotlib import pyplot

            _, ax = pyplot.subplots(figsize=(6, 5.5), layout="constrained")
        return plots.reliability(ax, self._whole, self._shapes, in_logits=self._binning == "logit")

    def save(self, folder: str | PathLike[str]) -> None:
        """Write report.html, reliability.png, bins.csv and metrics.json to a folder or URI.

        >>> report.save("report")
        """
        from calibration.report import page

        check_folder(folder)
        picture = self._picture()
        table = self.bins
        for name in ("column", "segment_by", "segment"):
            table[name] = _as_spreadsheet_text(table[name])
        files = {
            "report.html": page.render(self, picture).encode(),
            "reliability.png": picture,
            "bins.csv": table.to_csv(index=False, lineterminator="\r\n").encode(),
            "metrics.json": json.dumps(self._metrics, indent=2, allow_nan=False).encode(),
        }
        for name, content in files.items():
            storage.write(storage.join(folder, name), content)

    def _picture(self) -> bytes:
        from calibration.report import plots

        return plots.overview(self._whole, self._shapes, in_logits=self._binning == "logit")

    def _worst_first(self, column: str) -> list[tuple[str, Finding]]:
        named = [
            (f"{by} = {'(null)' if value is None else value}", own[column])
            for by, value, own in self._groups[1:]
        ]
        return sorted(named, key=lambda pair: (-pair[1].verdict, -pair[1].gap))

    def _verdict(self, column: str) -> list[str]:
        return verdict(column, self._whole[column], self._worst_first(column))

    def _notes(self) -> list[str]:
        notes = [*gates.failures(self._metrics["gates"]), *self._metrics["warnings"]]
        judged = [self._whole[name] for name in self._judged]
        fullest = max(own.bins["rows"].max() / own.rows for own in judged)
        n_bins = len(judged[0].bins)
        if self._binning == "uniform" and fullest > 0.9 and n_bins > 2:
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

    def _page(self) -> Page:
        verdicts = ["\n".join(self._verdict(name)) for name in self._judged]
        numbers = {name: finding.metrics for name, finding in self._whole.items()}
        counts = f"Used {counted(self._metrics['rows'])}. {exclusions(self._metrics['excluded'])}"
        return Page("leafcal report", [*verdicts, figures(numbers), counts, *self._notes()])

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        source = f"data:image/png;base64,{b64encode(self._picture()).decode()}"
        return f'{self._page().html()}<img width="480" alt="Reliability curves" src="{source}">'


def check_folder(folder: str | PathLike[str]) -> None:
    if storage.exists(folder) and not storage.is_folder(folder):
        raise InputError(f"{folder} is a file.\nA report is written to a folder.")


def _figures(findings: dict[str, Finding]) -> dict[str, Any]:
    return {name: finding.as_json() for name, finding in findings.items()}


def _warnings(measured: Measured, question: Question) -> list[str]:
    found = []
    if measured.trained_ids:
        found.append(overlap_warning(measured.trained_ids, len(question.id_sketch)))
    if measured.auc_doubt > AUC_TOLERANCE:
        found.append(f"Predictions lie so close that AUC may be off by {measured.auc_doubt:.1g}.")
    return found


def _as_spreadsheet_text(values: pd.Series) -> pd.Series:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = values.astype("string")
    risky = text.str.match(r"[=+\-@\t\r]") & ~text.str.fullmatch(NUMBER)
    return text.mask(risky.fillna(False), "'" + text)
