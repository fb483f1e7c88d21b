"""Part a pandas frame by the rule of engine/split_rule.py."""

from collections.abc import Iterable
from hashlib import md5

import numpy as np
import pandas as pd

from calibration.engine import units
from calibration.engine.split_rule import MODULUS, SCALE, SplitRule
from calibration.features import as_arrow
from calibration.features.columns import family
from calibration.local.frames import column, id_texts, numbers, texts
from calibration.values.keys import SEPARATOR


def split(frame: pd.DataFrame, rule: SplitRule) -> tuple[pd.DataFrame, pd.DataFrame]:
    keys = id_texts(frame, rule.ids)
    if (keys == "").any() or _has_equal_rows(frame, rule, keys):
        keys = _unit_keys(frame, rule, keys)
    is_held = _digests(f"{rule.seed}:" + keys) < rule.bound
    return frame[~is_held], frame[is_held]


def _has_equal_rows(frame: pd.DataFrame, rule: SplitRule, ids: np.ndarray) -> bool:
    """Under different ids. This is much quicker than spelling out the rows."""
    hashes = np.zeros(len(frame), dtype=np.uint64)
    for name in filter(rule.is_feature, rule.content):
        hashes = pd.util.hash_array(
            hashes + pd.factorize(_values(frame, name))[0].astype(np.uint64)
        )
    return not pd.DataFrame({"hash": hashes, "id": ids}).drop_duplicates()["hash"].is_unique


def _unit_keys(frame: pd.DataFrame, rule: SplitRule, ids: np.ndarray) -> np.ndarray:
    parts = {name: _part(frame, place, name) for place, name in enumerate(rule.content)}
    content = _joined(parts.values(), len(frame))
    features = _joined((parts[name] for name in parts if rule.is_feature(name)), len(frame))
    if pd.Index(features).is_unique:
        return np.where(ids == "", content, ids)
    tally = units.tally_of(features, id_texts(frame, [rule.label] if rule.label else []), ids)
    tally = tally.assign(digest=_digests(tally["group"])).sort_values(["digest", "label"])
    copies = rule.copies(tally.head(rule.tally_size).reset_index(drop=True))
    return units.unit_keys(ids, features, content, copies)


def _digests(keys: Iterable[str]) -> np.ndarray:
    return np.array([md5(key.encode(), usedforsecurity=False).hexdigest() for key in keys], object)


def _values(frame: pd.DataFrame, name: str) -> pd.Series:
    held = family(as_arrow(column(frame, name)).type)
    if held == "number":
        with np.errstate(invalid="ignore", over="ignore"):
            whole = np.floor(np.fmod(numbers(frame, name) * SCALE, MODULUS))
        return pd.Series(whole).astype("Int64")
    return pd.Series([""] * len(frame) if held == "other" else texts(column(frame, name)))


def _part(frame: pd.DataFrame, place: int, name: str) -> np.ndarray:
    """A missing value adds nothing, so it does not matter which type an empty column has."""
    values = _values(frame, name)
    spelt = values.to_numpy() if values.dtype == object else texts(values)
    return np.where(spelt == "", "", f"{SEPARATOR}{place}=" + spelt)


def _joined(parts: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
    return np.array([*map("".join, zip([""] * n_rows, *parts, strict=True))], dtype=object)
