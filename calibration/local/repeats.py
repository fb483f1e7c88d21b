"""Find out whether a pandas frame's ids repeat, and if so add up its residuals by id."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from calibration.engine.units import unit_codes
from calibration.local.comparing import UsedRows
from calibration.local.frames import column, id_texts
from calibration.logits import logit
from calibration.reliability import repeats
from calibration.reliability.comparing import Influences
from calibration.reliability.scan import TotalsQuery
from calibration.values.labels import Classes
from calibration.values.spelling import spell


def count_units(frame: pd.DataFrame, by: Sequence[Sequence[str]]) -> list[int]:
    texts = (id_texts(frame, columns) for columns in by)
    return [len(set(text) - {""}) + int((text == "").sum()) for text in texts]


def ids_repeat(frame: pd.DataFrame, ids: Sequence[str], n_rows: int) -> bool:
    return count_units(frame, [ids])[0] < len(frame)


def totals_by_id(
    frame: pd.DataFrame,
    query: TotalsQuery,
    classes: Classes,
    inner_edges: Sequence[np.ndarray],
    influences: Influences,
) -> pd.DataFrame:
    used = UsedRows.of(frame, query, classes)
    id_code = unit_codes(id_texts(used.frame, query.target.units))
    segments = {
        f"segment{place}": column(used.frame, name)
        .astype(object)
        .map(spell, na_action="ignore")
        .to_numpy(object)
        for place, name in enumerate(query.segment_columns)
    }
    found = []
    for place, prediction in enumerate(used.predictions):
        residual = used.weight * (used.label - prediction)
        tilted = residual * logit(prediction.clip(repeats.NEAREST, 1 - repeats.NEAREST), 0.0)
        terms = {
            "residual": residual,
            "tilted": tilted,
            "influence": used.influence(influences, place, "auc"),
        }
        rows = pd.DataFrame({"id": id_code, **segments, **terms, **repeats.squares(**terms)})
        for by, group in enumerate(query.by or [()]):
            keys = [f"segment{query.segment_columns.index(name)}" for name in group]
            for bins in (repeats.ALL_BINS, np.searchsorted(inner_edges[place], prediction)):
                totals = _squared_by_id(rows.assign(bin=bins), [*keys, "bin"])
                found.append(totals.assign(column=place, by=by))
    return pd.concat(found, ignore_index=True)


def _squared_by_id(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    summed = ["residual", "tilted", "influence", *repeats.SQUARES]
    by_id = rows.groupby([*keys, "id"], dropna=False, sort=False)[summed].sum()
    id_squares = pd.DataFrame(
        repeats.squares(by_id["residual"], by_id["tilted"], by_id["influence"])
    )
    squares = pd.concat(
        [id_squares.add_prefix("id_"), by_id[[*repeats.SQUARES]].add_prefix("row_")], axis=1
    )
    totals = squares.groupby(level=keys, dropna=False, sort=False).sum().reset_index()
    return totals.astype(dict.fromkeys(keys[:-1], object))
