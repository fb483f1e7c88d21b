"""What a report knows about one column in one group of rows, and how it judges that."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
import pandas as pd

from calibration.reliability import bins, metrics
from calibration.reliability.totals import Curve

# Standard deviations beyond which a gap is not put down to chance. Reports have many segments.
_CHANCE = 3.3
_FEW_ROWS = 3
# A gap matters above two points, or above a fifth of the rarer outcome's rate.
_POINTS, _SHARE = 0.02, 0.2


class Grade(IntEnum):
    """From best to worst."""

    GOOD = 0
    UNSURE = 1
    CLOSE = 2
    OFF = 3

    @property
    def words(self) -> str:
        return ("calibrated", "too few rows", "slightly off", "not calibrated")[self]

    @property
    def sign(self) -> str:
        return "✓?~✗"[self]


@dataclass(frozen=True)
class Finding:
    rows: int
    positives: int
    metrics: metrics.Metrics
    bins: pd.DataFrame
    grade: Grade
    excess: float  # of the calibration error over what noise alone would give

    @classmethod
    def of(cls, curve: Curve, n_bins: int, binning: bins.Binning) -> Self:
        table = bins.bins(curve, n_bins, binning)
        figures = metrics.metrics(curve, table)
        rows, positives = (int(table[name].sum()) for name in ("rows", "positives"))
        return cls(rows, positives, figures, table, *_grade(figures, table))


def _grade(figures: metrics.Metrics, table: pd.DataFrame) -> tuple[Grade, float]:
    ece, noise, mean, rate = (
        figures[name] or 0.0 for name in ("ece", "ece_noise", "mean_prediction", "base_rate")
    )
    share = table["weight"] / table["weight"].sum()
    noise_spread = np.sqrt((1 - 2 / np.pi) * (share**2 * table["expected_variance"]).sum())
    level_is_off = (figures["abs_z"] or 0.0) > _CHANCE
    excess = max(ece - noise, abs(rate - mean) if level_is_off else -1.0)
    matters = min(_POINTS, _SHARE * min(mean, 1 - mean))
    curve_is_off = ece - noise > _CHANCE * noise_spread
    # With a handful of events expected, one more is many standard errors but proves nothing.
    if (level_is_off or curve_is_off) and ece * table["rows"].sum() > _FEW_ROWS:
        return (Grade.OFF if excess > matters else Grade.CLOSE), excess
    return (Grade.UNSURE if noise > 2.5 * matters else Grade.GOOD), excess
