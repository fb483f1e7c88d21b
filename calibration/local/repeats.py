"""Find out whether a pandas frame's ids repeat, and if so add up its residuals by id."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from calibration.evaluation import repeats
from calibration.evaluation.comparing import Influences
from calibration.evaluation.scan import TotalsQuery
from calibration.frames.labels import Classes
from calibration.local.comparing import UsedRows
from calibration.local.frames import column, id_texts
from calibration.logits import logit
from calibration.spelling import spell


def count_units(frame: pd.DataFrame, by: Sequence[Sequence[str]]) -> list[int]:
    texts = (id_texts(frame, columns) for columns in by)
    return [len(set(text) - {""}) + int((text == "").sum()) for text in texts]


def ids_repeat(frame: pd.DataFrame, ids: Sequence[str], n_rows: int) -> bool:
    return count_units(frame, [ids])[0] < len(frame)


def totals_by_id(
    frame: pd.DataFrame,
    query: TotalsQuery,
    classes: Classes,
    edges: Sequence[repeats.Edges],
    influences: Influences,
) -> pd.DataFrame:
    used = UsedRows.of(frame, query, classes)
    unit = used.units(query)
    segments = {
        f"segment{place}": column(used.frame, name)
        .astype(object)
        .map(spell, na_action="ignore")
        .to_numpy(object)
        for place, name in enumerate(query.segment_columns)
    }
    found = []
    for place, prediction in enumerate(used.predictions):
        logits = logit(prediction.clip(repeats.NEAREST, 1 - repeats.NEAREST), 0.0)
        influence = used.influence(influences, place, "auc")
        terms = repeats.row_terms(prediction, logits, used.label, used.weight, influence)
        rows = pd.DataFrame({"unit": unit, **segments, **terms})
        for by, group in enumerate(query.by or [()]):
            keys = [f"segment{query.segment_columns.index(name)}" for name in group]
            for binning, inner in edges[place].items():
                binned = rows.assign(bin=np.searchsorted(inner, prediction))
                totals = _totals(binned, [*keys, "bin"], list(terms))
                found.append(totals.assign(column=place, by=by, binning=binning))
    return pd.concat(found, ignore_index=True)


def _totals(rows: pd.DataFrame, keys: list[str], terms: list[str]) -> pd.DataFrame:
    by_unit = rows.groupby([*keys, "unit"], dropna=False, sort=False)[terms]
    of_units = pd.DataFrame(repeats.unit_terms(by_unit.sum(), by_unit.size().to_numpy()))
    totals = of_units.groupby(level=keys, dropna=False, sort=False).sum().reset_index()
    return totals.astype(dict.fromkeys(keys[:-1], object))
