"""Totals by slice from a pandas frame."""

import numpy as np
import pandas as pd

from calibration.evaluation import weak_spots
from calibration.evaluation.scan import TotalsQuery
from calibration.frames.labels import Classes
from calibration.local.comparing import UsedRows


def slice_totals(
    frame: pd.DataFrame,
    query: TotalsQuery,
    classes: Classes,
    place: int,
    slices: str,
    factor: float,
    *,
    by_id: bool,
) -> pd.DataFrame:
    rows = UsedRows.of(frame, query, classes)
    numbers = np.concatenate(rows.frame[slices].to_numpy())
    terms = weak_spots.terms(rows.predictions[place], rows.label, rows.weight, factor)
    if by_id:
        unit = rows.units(query)
        of_unit = (np.bincount(unit, term)[unit] for term in (weak_spots.residual(terms), None))
        terms |= weak_spots.unit_terms(terms, *of_unit)
    width = len(numbers) // len(rows.label)
    sums = {name: np.bincount(numbers, term.repeat(width)) for name, term in terms.items()}
    return pd.DataFrame({"rows": np.bincount(numbers), **sums})
