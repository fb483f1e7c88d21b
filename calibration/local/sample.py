"""Draw the training sample from a pandas frame."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from calibration.engine import faults
from calibration.engine.sample import ClassCounts, LabelCount, Sample, hash_text
from calibration.features import as_arrow
from calibration.features.columns import family
from calibration.features.infer import cannot_be_feature
from calibration.local.frames import column, id_texts, numbers, texts
from calibration.values.labels import Target


def draw(
    frame: pd.DataFrame, target: Target, features: Sequence[str], max_rows: int, seed: int
) -> Sample:
    for name in features:
        if family(kind := as_arrow(column(frame, name).iloc[:1000]).type) == "other":
            raise cannot_be_feature(name, kind)
    weight = numbers(frame, target.weight)
    reasons = faults.in_sample(weight, numbers(frame, target.score_column), np.isnan)
    state = np.select(list(reasons.values()), list(reasons), "used")
    rows = pd.DataFrame({"label": texts(column(frame, target.label)), "state": state, "w": weight})
    tallies = rows.groupby(["label", "state"])["w"].agg(["size", "min"]).reset_index()
    counts = ClassCounts(
        [LabelCount(*row) for row in tallies.itertuples(index=False)], target, max_rows
    )
    counts.check_size(len(features))

    is_positive = rows["label"].map(counts.classes.is_positive)
    places = np.flatnonzero(is_positive.notna() & (state == "used"))
    label = is_positive.to_numpy()[places].astype(bool)
    ids = id_texts(frame, target.ids) if target.ids else None
    if len(places) > max_rows:
        draws = _draws(frame, [target.label, *features], ids, seed)
        chosen = counts.choose(label, draws[places])
        places, label = places[chosen], label[chosen]
    columns = {name: as_arrow(column(frame, name).iloc[places]) for name in features}
    return counts.sample(columns, label, weight[places], None if ids is None else ids[places])


def _draws(
    frame: pd.DataFrame, content: Sequence[str], ids: np.ndarray | None, seed: int
) -> np.ndarray:
    """A hash of the id; or, with none, of the row and how often it has occurred so far."""
    if ids is not None and (ids != "").all():
        return hash_text(ids, f"sample {seed}")
    values = pd.concat([column(frame, name) for name in content], axis=1)
    rows = pd.util.hash_pandas_object(values, index=False).reset_index(drop=True)
    keys = (rows.astype(str) + " " + rows.groupby(rows).cumcount().astype(str)).to_numpy(object)
    return hash_text(keys if ids is None else np.where(ids == "", keys, ids), f"sample {seed}")
