"""What a report knows about one column in one group of rows."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from calibration.options.shared import Binning
from calibration.reliability import bins, metrics
from calibration.reliability.totals import Curve
from calibration.reliability.verdict import Verdict, judge


@dataclass(frozen=True)
class Finding:
    rows: int
    positives: int
    metrics: metrics.Metrics
    bins: pd.DataFrame
    verdict: Verdict
    gap: float  # that chance does not explain
    slope_is_off: bool

    @classmethod
    def of(cls, curve: Curve, n_bins: int, binning: Binning) -> Self:
        table = bins.bins(curve, n_bins, binning)
        rows, positives = (int(table[name].sum()) for name in ("rows", "positives"))
        return cls(rows, positives, metrics.metrics(curve, table), table, *judge(curve))

    def as_json(self) -> dict[str, Any]:
        return {**self.metrics, "verdict": self.verdict.words}
