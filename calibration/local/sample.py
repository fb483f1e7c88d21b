"""Draw the training sample from a pandas frame."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.features import as_arrow
from calibration.features.columns import family
from calibration.features.infer import cannot_be_feature
from calibration.frames import faults
from calibration.frames.labels import Target
from calibration.frames.sample import ClassCounts, LabelCount, Sample, row_draws, spread_over
from calibration.local.frames import column, id_texts, numbers, texts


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
    if len(places) > max_rows:
        read = [target.label, *filter(None, [target.weight]), *target.names, *target.units]
        chosen = counts.choose(label, _draws(frame, [*read, *features], places, seed))
        places, label = places[chosen], label[chosen]
    taken = frame.iloc[places]
    columns = {name: as_arrow(column(taken, name)) for name in features}
    ids, units = (id_texts(taken, names) for names in (target.names, target.units))
    sample = counts.sample(columns, label, weight[places], ids, units)
    return replace(sample, untouched=taken.iloc[spread_over(len(taken))])


def some_rows(
    frame: pd.DataFrame, ids: Sequence[str], columns: Sequence[str], rate: float
) -> tuple[np.ndarray, pa.Table]:
    taken = frame[_draws(frame, [*ids, *columns], np.arange(len(frame)), seed=0) < rate]
    return id_texts(taken, ids), pa.table({name: as_arrow(column(taken, name)) for name in columns})


def _draws(
    frame: pd.DataFrame, content: Sequence[str], places: np.ndarray, seed: int
) -> np.ndarray:
    """pandas hashes otherwise than Spark, so the two draw different samples."""
    values = pd.concat([column(frame, name).iloc[places] for name in content], axis=1)
    hashes = pd.util.hash_pandas_object(values, index=False).to_numpy()
    hashes = pd.util.hash_array(hashes + pd.util.hash_array(np.array([seed + 1]))).view(np.int64)
    equal = pd.Series(hashes).groupby(hashes, sort=False)
    return row_draws(hashes, equal.cumcount().to_numpy(), equal.transform("size").to_numpy())
