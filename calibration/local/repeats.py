"""Find out whether a pandas frame's ids repeat, and if so add up its residuals by id."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from calibration.local.frames import column, id_texts, numbers
from calibration.logits import logit
from calibration.reliability import repeats
from calibration.reliability.scan import TotalsQuery
from calibration.values.keys import SEPARATOR
from calibration.values.labels import Classes
from calibration.values.spelling import spell


def ids_repeat(frame: pd.DataFrame, ids: Sequence[str], n_rows: int) -> bool:
    values = pd.concat([column(frame, name) for name in ids], axis=1, ignore_index=True)
    return bool(values.dropna(how="all").duplicated().any())


def totals_by_id(
    frame: pd.DataFrame, query: TotalsQuery, classes: Classes, inner_edges: Sequence[np.ndarray]
) -> pd.DataFrame:
    target = query.target
    label = column(frame, target.label).astype(object).map(classes.is_positive.get).to_numpy(float)
    predictions = np.array([numbers(frame, name) for name in query.columns.values()])
    weight = numbers(frame, target.weight)
    used = ~np.isnan(label) & (weight > 0) & ~np.isnan(predictions).any(axis=0)
    frame, label, weight = frame[used], label[used], weight[used]

    texts = id_texts(frame, target.ids)
    has_id = texts != SEPARATOR * (len(target.ids) - 1)
    id_code = np.where(has_id, pd.factorize(texts)[0], ~np.arange(len(frame)))
    segments = {
        f"segment{place}": column(frame, name)
        .astype(object)
        .map(spell, na_action="ignore")
        .to_numpy(object)
        for place, name in enumerate(query.segment_columns)
    }
    found = []
    for place, prediction in enumerate(predictions[:, used]):
        residual = weight * (label - prediction)
        tilted = residual * logit(prediction.clip(repeats.NEAREST, 1 - repeats.NEAREST), 0.0)
        terms = {"residual": residual, "tilted": tilted, **repeats.squares(residual, tilted)}
        rows = pd.DataFrame({"id": id_code, **segments, **terms})
        for by, group in enumerate(query.by or [()]):
            keys = [f"segment{query.segment_columns.index(name)}" for name in group]
            for bins in (repeats.ALL_BINS, np.searchsorted(inner_edges[place], prediction)):
                totals = _squared_by_id(rows.assign(bin=bins), [*keys, "bin"])
                found.append(totals.assign(column=place, by=by))
    return pd.concat(found, ignore_index=True)


def _squared_by_id(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    summed = ["residual", "tilted", *repeats.SQUARES]
    by_id = rows.groupby([*keys, "id"], dropna=False, sort=False)[summed].sum()
    id_squares = pd.DataFrame(repeats.squares(by_id["residual"], by_id["tilted"]))
    squares = pd.concat(
        [id_squares.add_prefix("id_"), by_id[[*repeats.SQUARES]].add_prefix("row_")], axis=1
    )
    totals = squares.groupby(level=keys, dropna=False, sort=False).sum().reset_index()
    return totals.astype(dict.fromkeys(keys[:-1], object))
