"""Totals per cell from a pandas frame."""

import numpy as np
import pandas as pd

from calibration.evaluation import cells, totals
from calibration.evaluation.cells import NUMPY, Grid
from calibration.evaluation.scan import Fault, Scanned, Scanner, TotalsQuery
from calibration.frames import faults
from calibration.local.frames import column, id_texts, numbers
from calibration.model.sketch import id_hash


def scanner(frame: pd.DataFrame, query: TotalsQuery) -> Scanner:
    target = query.target
    predictions = [numbers(frame, name) for name in query.columns.values()]
    weight = numbers(frame, target.weight)
    after = predictions[1] if len(predictions) == 2 else None
    values = {"label": target.label} | {
        f"segment{place}": name for place, name in enumerate(query.segment_columns)
    }
    coded = {key: pd.factorize(column(frame, name)) for key, name in values.items()}
    met = set(query.id_sketch)
    if met:
        met &= set(map(id_hash, id_texts(frame, target.names)))

    def scan(grid: Grid) -> Scanned:
        found = []
        for place, prediction in enumerate(predictions):
            reasons = faults.in_report(prediction, predictions, weight, np.isnan)
            fault = np.select(list(reasons.values()), list(reasons), 0)
            cell = cell_of(np.where(fault, 0.0, prediction), place, grid)
            keys = {"column": place, "cell": np.where(fault, fault, cell)}
            shown = np.where(fault == Fault.BAD_WEIGHT, weight, prediction)
            for by, group in enumerate(query.by or [()]):
                codes = {
                    key: code if key == "label" or values[key] in group else -1
                    for key, (code, _) in coded.items()
                }
                with np.errstate(invalid="ignore", over="ignore"):
                    found.append(totals.of_rows(shown, weight, after, by=by, **keys, **codes))
        merged = pd.concat(found, ignore_index=True)
        for key, (_, distinct) in coded.items():
            merged[key] = np.array([*distinct.tolist(), None], dtype=object)[merged[key]]
        return Scanned(merged, frozenset(met))

    return scan


def cell_of(prediction: np.ndarray, place: int, grid: Grid) -> np.ndarray:
    cell = cells.cell(prediction, grid, NUMPY)
    for cuts in grid.cuts:
        cut = cuts[cuts["column"] == place].set_index("cell").reindex(cell, fill_value=0)
        cell = cells.cut(cell, prediction, cut["low"].to_numpy(), cut["scale"].to_numpy(), NUMPY)
    return np.asarray(cell)
