"""What a report knows about one column in one group of rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pandas as pd

from calibration.measures.reliability import bins, metrics
from calibration.measures.reliability.bands import Band
from calibration.measures.reliability.curve import Curve
from calibration.measures.reliability.metrics import Metrics
from calibration.measures.reliability.verdict import Verdict, judge
from calibration.report.charts.data import drawn_bins
from calibration.settings.groups import ReportOptions

_LOGIT_BINS = 14


@dataclass(frozen=True)
class Finding:
    rows: int
    positives: int
    metrics: Metrics
    bins: pd.DataFrame
    verdict: Verdict
    gap: float  # that chance does not explain
    slope_is_off: bool
    band: Band | None
    drawn_bins: pd.DataFrame
    rate_interval: tuple[float, float]
    reported: tuple[str, ...]  # of the `metrics`

    @classmethod
    def of(
        cls,
        curve: Curve,
        options: ReportOptions,
        *,
        in_logits: bool,
        weighted: bool,
        n_curves: int = 1,
    ) -> Self:
        table = bins.bins(curve, options.bins, options.binning)
        rows, positives = (int(table[name].sum()) for name in ("rows", "positives"))
        is_redrawn = in_logits and options.binning == "uniform"
        drawn = drawn_bins(curve, bins.bins(curve, _LOGIT_BINS, "logit") if is_redrawn else table)
        judgement = judge(curve, options.tolerance, n_curves)
        figures = metrics.metrics(curve, table)
        if weighted:
            sums = (float(curve.expected.sum()), float(curve.weight[1].sum()))
            figures |= dict(zip(bins.TOTALS, sums, strict=True))
        interval = bins.rate_interval(curve)
        return cls(rows, positives, figures, table, *judgement, drawn, interval, tuple(figures))

    @property
    def figures(self) -> Metrics:
        return {name: self.metrics[name] for name in self.reported}

    def as_json(self) -> dict[str, Any]:
        return {**self.figures, "verdict": self.verdict.words}


class Segment(NamedTuple):
    """A period is one too, and so is the whole table, with neither `by` nor `value`."""

    by: str | None
    value: str | None
    columns: dict[str, Finding]

    @property
    def shown_value(self) -> str:
        return "(null)" if self.value is None else self.value

    @property
    def title(self) -> str:
        return f"{self.by} = {self.shown_value}"

    def as_json(self) -> dict[str, Any]:
        return {
            "value": self.value,
            "rows": next(iter(self.columns.values())).rows,
            "columns": {name: finding.as_json() for name, finding in self.columns.items()},
        }
