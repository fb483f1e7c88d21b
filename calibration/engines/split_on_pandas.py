"""Part a pandas frame by the rule of split.py."""

from collections.abc import Iterable, Sequence
from hashlib import md5
from typing import Any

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
    """Tally the rows by their features, unless all equal rows already share an id."""
    ids, group = frame.key(rule.ids), _groups(frame, rule)
    members = pd.DataFrame({"group": group, "unit": units.unit_codes(ids)})
    if members.drop_duplicates()["group"].is_unique:
        return None
    tally = units.tally_of(group, frame.key([rule.label] if rule.label else []), ids)
    _, first_rows = np.unique(group, return_index=True)
    tally["group"] = _as_text(frame, first_rows, rule, rule.features)[tally["group"]]
    tally = tally.assign(digest=_digests(tally["group"])).sort_values(["digest", "label"])
    lack_ids = (members["group"].duplicated(keep=False) & (ids == "")).any()
    return EqualRows(tally.head(rule.tally_size).reset_index(drop=True), bool(lack_ids))


def part(frame: Frame, rule: SplitRule, copies: units.Copies | None) -> tuple[Any, Any]:
    """Give the training rows and the holdout. Without `copies`, each row's own key decides."""
    ids = frame.key(rule.ids)
    keys, with_no_id = ids.copy(), np.flatnonzero(ids == "")
    if len(with_no_id):
        keys[with_no_id] = _as_text(frame, with_no_id, rule, rule.content)
    if copies:
        keys = units.unit_keys(ids, _groups(frame, rule), keys, copies)
    unit, distinct = pd.factorize(keys)

    def held_units(rule: SplitRule) -> np.ndarray:
        return np.asarray(_digests(f"{rule.seed}:" + distinct) < rule.bound, dtype=bool)

    rule = rule.with_fair_seed(lambda rule: (int(held_units(rule).sum()), len(distinct)))
    is_held = held_units(rule)[unit]
    training = take_rows(frame.table, np.flatnonzero(~is_held))
    return training, take_rows(frame.table, np.flatnonzero(is_held))


def _groups(frame: Frame, rule: SplitRule) -> np.ndarray:
    """Number the rows by their features, in order of appearance. It is far quicker than text."""
    hashes = np.zeros(len(frame.table), dtype=np.uint64)
    for name in rule.features:
        codes = pd.factorize(_values(frame, name))[0].astype(np.uint64)
        hashes = pd.util.hash_array(hashes + codes)
    return pd.factorize(hashes)[0]


def _digests(keys: Iterable[str]) -> np.ndarray:
    return np.array([md5(key.encode(), usedforsecurity=False).hexdigest() for key in keys], object)


def _values(frame: Frame, name: str) -> pd.Series:
    """Give a column as a row's content has it: whole numbers, or text."""
    held = family(as_arrow(frame.raw(name)).type)
    if held == "number":
        with np.errstate(invalid="ignore", over="ignore"):
            whole = np.floor(np.fmod(frame.number(name) * SCALE, MODULUS))
        return pd.Series(whole).astype("Int64")
    if held == "other":
        return pd.Series([""] * len(frame.table))
    return pd.Series(texts(frame.raw(name)))


def _as_text(frame: Frame, rows: np.ndarray, rule: SplitRule, names: Sequence[str]) -> np.ndarray:
    """Spell these columns of some rows. A missing value adds nothing, whatever its type."""
    frame = PandasFrame(take_rows(frame.table, rows))
    text = np.full(len(rows), "", dtype=object)
    for name in names:
        values = _values(frame, name)
        spelt = values.to_numpy() if values.dtype == object else texts(values)
        text += np.where(spelt == "", "", f"{SEPARATOR}{rule.content.index(name)}=" + spelt)
    return text
