"""The result of `evaluate`, as users hold it."""

import json
from collections.abc import Iterator
from copy import deepcopy
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from calibration import storage
from calibration.display import Result
from calibration.measures.reliability.bins import GRADE_COLUMNS
from calibration.report.assessment import Assessment
from calibration.report.findings import Findings
from calibration.report.folder import (
    METRICS,
    PAGE,
    PICTURE,
    check_folder,
    check_report_folder,
    files_in,
    is_leafcals,
)
from calibration.report.headline import as_page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TABLES = ("bins", "gains", "grades", "confusion", "migration")

__all__ = ["Report", "check_folder", "check_report_folder", "files_in"]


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
        return dict(deepcopy(self._findings.metrics))

    @property
    def bins(self) -> pd.DataFrame:
        """What bins.csv holds. The two segment fields are null for the whole table.

        Several classes add `class`, which is null for the likeliest class's curve.

        >>> report.bins.groupby("column").size().to_dict()
        {'probability': 20, 'score': 20}
        """
        tables = [pd.DataFrame({**keys, **assessment.bins}) for keys, assessment in self._each()]
        stacked = pd.concat(tables, ignore_index=True)
        return stacked.drop(columns=["expected_variance", "effective_rows"])

    def _each(self) -> Iterator[tuple[dict[str, str | None], Assessment]]:
        """Give each assessment, after the fields that tell its rows apart in a table."""
        findings = self._findings
        no_class = {"class": None} if findings.classes else {}
        for by, value, _, columns, _ in [findings.overall, *findings.segments]:
            for name in columns:
                yield (
                    {"column": name, "segment_by": by, "segment": value, **no_class},
                    columns[name],
                )
        for _, value, _, columns, _ in findings.classes:
            for name in columns:
                keys = {"column": name, "segment_by": None, "segment": None, "class": value}
                yield keys, columns[name]

    @property
    def table(self) -> pd.DataFrame:
        """The metrics, with a row for each column in the whole table and in each segment.

        >>> report.table["column"].tolist()
        ['score', 'probability']
        """
        return pd.DataFrame(
            {**keys, "rows": assessment.rows, **assessment.reported}
            for keys, assessment in self._each()
        )

    @property
    def gains(self) -> pd.DataFrame:
        """What gains.csv holds: the rows at or above each cutoff, by hundredths, likeliest first.

        >>> report.gains.query("column == 'probability'")["share_of_positives"].iloc[-1].item()
        1.0
        """
        by_class = self._findings.class_gains
        if not by_class:
            return _stacked(self._findings.gains)
        tables = (_stacked(by_class[value]).assign(**{"class": value}) for value in by_class)
        return pd.concat(tables, ignore_index=True)

    @property
    def confusion(self) -> pd.DataFrame:
        """What confusion.csv holds: the rows by label and likeliest class. It is empty for two."""
        return self._findings.confusion.copy()

    @property
    def grades(self) -> pd.DataFrame:
        """What grades.csv holds, from the lowest grade up. It is empty unless grades were given."""
        if not self._findings.grades:
            return pd.DataFrame(columns=["column", *GRADE_COLUMNS])
        return _stacked(self._findings.grades)

    @property
    def migration(self) -> pd.DataFrame:
        """What migration.csv holds: rows by their grades in the first column and a later one."""
        return self._findings.migration.copy()

    @property
    def passed(self) -> bool:
        """Whether every gate passed. `metrics["gates"]` has each one's outcome."""
        return all(outcome.passed for _, outcome in self._findings.gates)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the curves of `bins` on matplotlib axes, or on new ones, and return the axes.

        >>> report.plot().get_xlabel()
        'Predicted'
        """
        from calibration.report.charts.curves import reliability

        if ax is None:
            from matplotlib import pyplot

            _, ax = pyplot.subplots(figsize=(6, 5.5), layout="constrained")
        return reliability(ax, self._findings.whole, self._findings.plot_data, every_bin=True)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write report.html, reliability.png, metrics.json and the CSV files to a folder or URI.

        It replaces an earlier report, and refuses to replace any other file.

        >>> report.save("report")
        """
        storage.write_folder(folder, self._files(folder))

    def _files(self, folder: str | PathLike[str]) -> dict[str, bytes]:
        """Make the files for a folder, by name. Refuse a folder in which one is someone else's."""
        from calibration.report import documents, page

        picture = page.main_picture(self._findings)
        files = {PAGE: page.render(self._findings, picture), PICTURE: picture.png}
        for name in _TABLES:
            table = getattr(self, name)
            # An earlier report's table must not pass for this one's, so it is emptied.
            if len(table) or is_leafcals(folder, f"{name}.csv"):
                files[f"{name}.csv"] = documents.csv(table)
        files[METRICS] = json.dumps(self._findings.metrics, indent=2, allow_nan=False).encode()
        check_report_folder(folder, files)
        return files

    def _result(self) -> Result:
        """Give what a command prints of the report."""
        findings = self._findings
        return Result(findings.metrics, as_page(findings), findings.gate_failures())

    def __repr__(self) -> str:
        return as_page(self._findings).text()

    def _repr_html_(self) -> str:
        from calibration.report import documents, page

        source = documents.image(page.main_picture(self._findings))
        text = as_page(self._findings).html()
        return f'{text}<img width="480" alt="Reliability curves" src="{source}">'


def _stacked(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Stack the columns' tables, with each one's name in the field `column`."""
    named = [pd.DataFrame({"column": name, **table}) for name, table in tables.items()]
    return pd.concat(named, ignore_index=True)
