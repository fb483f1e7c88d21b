"""Each row's influence on a figure, in a pandas frame; and the moments of paired differences."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from calibration.evaluation.comparing import FIGURES, POWERS, Influences
from calibration.evaluation.scan import TotalsQuery
from calibration.frames.labels import Classes
from calibration.frames.units import unit_codes
from calibration.local.aggregate import cell_of
from calibration.local.frames import column, id_texts, numbers


@dataclass(frozen=True)
class UsedRows:
    """The rows that count in a report. `predictions` is columns x rows."""

    frame: pd.DataFrame
    label: np.ndarray
    weight: np.ndarray
    predictions: np.ndarray

    @classmethod
    def of(cls, frame: pd.DataFrame, query: TotalsQuery, classes: Classes) -> Self:
        values = column(frame, query.target.label).astype(object)
        label = values.map(classes.is_positive.get).to_numpy(float)
        predictions = np.array([numbers(frame, name) for name in query.columns.values()])
        weight = numbers(frame, query.target.weight)
        used = ~np.isnan(label) & (weight > 0) & ~np.isnan(predictions).any(axis=0)
        return cls(frame[used], label[used], weight[used], predictions[:, used])

    def units(self, query: TotalsQuery) -> np.ndarray:
        return unit_codes(id_texts(self.frame, query.target.units))

    def influence(self, influences: Influences, place: int, figure: str) -> np.ndarray:
        table = influences.tables[place]
        found = np.searchsorted(
            table["cell"], cell_of(self.predictions[place], place, influences.grid)
        )
        by_label = table[[f"{figure}0", f"{figure}1"]].to_numpy()
        return self.weight * by_label[found, self.label.astype(int)]


def paired_moments(
    frame: pd.DataFrame,
    query: TotalsQuery,
    classes: Classes,
    influences: Influences,
    *,
    by_id: bool,
) -> np.ndarray:
    rows = UsedRows.of(frame, query, classes)
    first, *later = (
        np.array([rows.influence(influences, place, figure) for figure in FIGURES])
        for place in influences.tables
    )
    differences = pd.DataFrame(np.concatenate([other - first for other in later]).T)
    if by_id:
        differences = differences.groupby(rows.units(query), sort=False).sum()
    sums = np.array([(differences**power).sum() for power in POWERS])
    return sums.T.reshape(-1, len(FIGURES), len(POWERS))
