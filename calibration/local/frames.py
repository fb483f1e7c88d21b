"""Read columns of a pandas frame, join labels to it, and score it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration import names
from calibration.features import Feature, as_arrow, take_columns
from calibration.features.columns import holds_rounded as array_holds_rounded
from calibration.frames import Join, labels
from calibration.scoring import ModelSet
from calibration.scoring.columns import Batch
from calibration.spelling import SEPARATOR, key_text


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    return take_columns(frame, [name], "such")[0]


def numbers(frame: pd.DataFrame, name: str | None) -> np.ndarray:
    """A column as floats, with NaN for a missing value; ones where there is no name."""
    if name is None:
        return np.ones(len(frame))
    return Feature(name, "number").read(column(frame, name)).astype(np.float64)


def texts(values: pd.Series) -> np.ndarray:
    """Each value in its one spelling, and "" for a missing one."""
    array = as_arrow(values)
    if pa.types.is_integer(array.type):
        return np.asarray(array.cast(pa.large_string()).fill_null(""), dtype=object)
    code, distinct = pd.factorize(values)
    # `tolist` would widen a float32, and 0.1 would become 0.10000000149.
    distinct_keys = (
        distinct.to_numpy(np.float32) if array.type == pa.float32() else distinct.tolist()
    )
    return np.array([*map(key_text, distinct_keys), ""], dtype=object)[code]


def id_texts(frame: pd.DataFrame, ids: Sequence[str]) -> np.ndarray:
    """Several columns as one text, which is "" for a row that has none of them."""
    if not ids:
        return np.full(len(frame), "", dtype=object)
    first, *others = (texts(column(frame, name)) for name in ids)
    for other in others:
        first = first + SEPARATOR + other
    return np.where(first == SEPARATOR * len(others), "", first)


def holds_rounded(frame: pd.DataFrame, name: str) -> bool:
    return array_holds_rounded(as_arrow(column(frame, name)))


def refuse_words(frame: pd.DataFrame, columns: Sequence[str]) -> None:
    for name in columns:
        numbers(frame, name)


def first_rows(frame: pd.DataFrame, columns: Sequence[str], count: int) -> list[tuple[Any, ...]]:
    return list(zip(*(texts(column(frame.iloc[:count], name)) for name in columns), strict=True))


def join_labels(frame: pd.DataFrame, label_frame: pd.DataFrame, join: Join) -> pd.DataFrame:
    keyed = np.all([texts(column(label_frame, name)) != "" for name in join.label_keys], axis=0)
    labels.note_keyless(int((~keyed).sum()))
    label_frame = label_frame[keyed]
    keys = pd.Index(id_texts(label_frame, join.label_keys), dtype=object)
    if len(repeated := keys[keys.duplicated()].unique()):
        raise labels.refuse_repeated_keys(join.label_keys, len(repeated), min(repeated))
    place = keys.get_indexer(id_texts(frame, join.row_keys))  # -1, the last, where there is none
    label, *others = join.carried
    joined = {label: np.append(texts(column(label_frame, label)), [join.fill])[place]}
    for name in others:
        joined[name] = np.append(numbers(label_frame, name), 1.0)[place]
    unchanged = frame.loc[:, [not names.has(join.carried, name) for name in frame.columns]]
    return _with_columns(unchanged, joined)


def score(frame: pd.DataFrame, scoring: ModelSet) -> pd.DataFrame:
    added = {}
    for run in scoring.runs:
        scorer = run.model.scorer
        batch = Batch.of(scorer, scorer.read(frame, run.also_reads), len(frame))
        arrays = (array for columns in run.columns for array in columns.compute(batch))
        for name, array in zip(run.computed, arrays, strict=True):
            added[name] = array.to_numpy(zero_copy_only=False, writable=True)
    return _with_columns(frame, added)


def _with_columns(frame: pd.DataFrame, added: dict[str, np.ndarray]) -> pd.DataFrame:
    result = frame.copy(deep=False)
    # Spark Connect leaves plan metrics there, and `to_parquet` cannot write them.
    result.attrs = {
        k: v for k, v in frame.attrs.items() if k not in ("metrics", "observed_metrics")
    }
    for name, values in added.items():
        result[name] = values
    return result


def distinct(frame: pd.DataFrame, name: str, most: int) -> list[str]:
    return sorted(map(str, column(frame, name).dropna().unique()))[:most]
