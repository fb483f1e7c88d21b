"""Part a pandas frame by the rule of split.py."""

from collections.abc import Iterable
from hashlib import md5

import numpy as np
import pandas as pd

from calibration.engines import Frame
from calibration.engines.pandas import PandasFrame, take_rows, texts
from calibration.engines.split import MODULUS, SCALE, EqualRows, SplitRule
from calibration.features import as_arrow
from calibration.features.arrow_columns import family
from calibration.measures import units
from calibration.spelling import SEPARATOR


def equal_rows(frame: Frame, rule: SplitRule) -> EqualRows | None:
    ids, features = frame.key(rule.ids), _hashes(frame, rule)
    members = pd.DataFrame({"group": features, "unit": units.unit_codes(ids)})
    if members.drop_duplicates()["group"].is_unique:
        return None
    tally = units.tally_of(features, frame.key([rule.label] if rule.label else []), ids)
    distinct, first = np.unique(features, return_index=True)
    spelt = _as_text(
        PandasFrame(take_rows(frame.table, np.sort(first))),
        rule,
        filter(rule.is_feature, rule.content),
    )[np.argsort(np.argsort(first))]
    tally["group"] = spelt[np.searchsorted(distinct, tally["group"])]
    tally = tally.assign(digest=_digests(tally["group"])).sort_values(["digest", "label"])
    lack_ids = (members["group"].duplicated(keep=False) & (ids == "")).any()
    return EqualRows(tally.head(rule.tally_size).reset_index(drop=True), bool(lack_ids))


def split(
    frame: Frame, rule: SplitRule, copies: units.Copies | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    ids = frame.key(rule.ids)
    keys, lacks_id = ids.copy(), ids == ""
    keys[lacks_id] = _as_text(
        PandasFrame(take_rows(frame.table, np.flatnonzero(lacks_id))), rule, rule.content
    )
    if copies:
        keys = units.unit_keys(ids, _hashes(frame, rule), keys, copies)
    unit, distinct = pd.factorize(keys)

    def held_units(rule: SplitRule) -> np.ndarray:
        return np.asarray(_digests(f"{rule.seed}:" + distinct) < rule.bound, dtype=bool)

    rule = rule.dealt_fairly(lambda rule: (int(held_units(rule).sum()), len(distinct)))
    is_held = held_units(rule)[unit]
    return take_rows(frame.table, np.flatnonzero(~is_held)), take_rows(
        frame.table, np.flatnonzero(is_held)
    )


def _hashes(frame: Frame, rule: SplitRule) -> np.ndarray:
    """Equal where the features are equal as text, and much quicker to make."""
    hashes = np.zeros(len(frame.table), dtype=np.uint64)
    for name in filter(rule.is_feature, rule.content):
        codes = pd.factorize(_values(frame, name))[0].astype(np.uint64)
        hashes = pd.util.hash_array(hashes + codes)
    return hashes


def _digests(keys: Iterable[str]) -> np.ndarray:
    return np.array([md5(key.encode(), usedforsecurity=False).hexdigest() for key in keys], object)


def _values(frame: Frame, name: str) -> pd.Series:
    held = family(as_arrow(frame.raw(name)).type)
    if held == "number":
        with np.errstate(invalid="ignore", over="ignore"):
            whole = np.floor(np.fmod(frame.number(name) * SCALE, MODULUS))
        return pd.Series(whole).astype("Int64")
    return pd.Series([""] * len(frame.table) if held == "other" else texts(frame.raw(name)))


def _as_text(frame: Frame, rule: SplitRule, names: Iterable[str]) -> np.ndarray:
    """A missing value adds nothing, so it does not matter which type an empty column has."""
    text = np.full(len(frame.table), "", dtype=object)
    for name in names if len(frame.table) else ():
        values = _values(frame, name)
        spelt = values.to_numpy() if values.dtype == object else texts(values)
        text += np.where(spelt == "", "", f"{SEPARATOR}{rule.content.index(name)}=" + spelt)
    return text
