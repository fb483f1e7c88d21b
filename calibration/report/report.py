"""The result of `evaluate`, as users hold it."""

import json
from base64 import b64encode
from copy import deepcopy
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from calibration import storage
from calibration.errors import InputError
from calibration.report.findings import Findings
from calibration.values.spelling import NUMBER

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Report:
    """Reliability bins and metrics, for the whole table and each segment. `evaluate` makes one."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    @property
    def metrics(self) -> dict[str, Any]:
        """What metrics.json holds.

        >>> sorted(report.metrics["columns"])
        ['probability', 'score']
        """
        return deepcopy(self._findings.metrics)

    @property
    def bins(self) -> pd.DataFrame:
        """What bins.csv holds. The two segment fields are null for the whole table.

        >>> report.bins.groupby("column").size().to_dict()
        {'probability': 20, 'score': 20}
        """
        tables = [
            pd.DataFrame({"column": name, "segment_by": by, "segment": value, **finding.bins})
            for by, value, columns in self._findings.groups
            for name, finding in columns.items()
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
            for by, value, columns in self._findings.groups
            for name, finding in columns.items()
        )

    @property
    def passed(self) -> bool:
        """Whether every gate passed. `metrics["gates"]` has each one's outcome."""
        return all(outcome["passed"] for outcome in self._findings.metrics["gates"])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the reliability curves on matplotlib axes, or on new ones, and return the axes.

        >>> report.plot().get_xlabel()
        'Predicted'
        """
        from calibration.report import plots

        findings = self._findings
        if ax is None:
            from matplotlib import pyplot

            _, ax = pyplot.subplots(figsize=(6, 5.5), layout="constrained")
        return plots.reliability(
            ax, findings.whole, findings.plot_data, in_logits=findings.in_logits
        )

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
            "report.html": page.render(self._findings, picture).encode(),
            "reliability.png": picture,
            "bins.csv": table.to_csv(index=False, lineterminator="\r\n").encode(),
            "metrics.json": json.dumps(self._findings.metrics, indent=2, allow_nan=False).encode(),
        }
        for name, content in files.items():
            storage.write(storage.join(folder, name), content)

    def _picture(self) -> bytes:
        from calibration.report import plots

        findings = self._findings
        return plots.overview(findings.whole, findings.plot_data, in_logits=findings.in_logits)

    def __repr__(self) -> str:
        return self._findings.as_page().text()

    def _repr_html_(self) -> str:
        source = f"data:image/png;base64,{b64encode(self._picture()).decode()}"
        text = self._findings.as_page().html()
        return f'{text}<img width="480" alt="Reliability curves" src="{source}">'


def check_folder(folder: str | PathLike[str]) -> None:
    if storage.exists(folder) and not storage.is_folder(folder):
        raise InputError(f"{folder} is a file.\nA report is written to a folder.")


def _as_spreadsheet_text(values: pd.Series) -> pd.Series:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = values.astype("string")
    risky = text.str.match(r"[=+\-@\t\r]") & ~text.str.fullmatch(NUMBER)
    return text.mask(risky.fillna(False), "'" + text)
