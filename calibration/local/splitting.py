"""Part a pandas frame by the rule of engine/split_rule.py."""

from hashlib import md5

import numpy as np
import pandas as pd

from calibration.engine.split_rule import MODULUS, SCALE, SplitRule
from calibration.features import as_arrow
from calibration.features.columns import family
from calibration.local.frames import column, id_texts, numbers, texts
from calibration.values.keys import SEPARATOR


def split(frame: pd.DataFrame, rule: SplitRule) -> tuple[pd.DataFrame, pd.DataFrame]:
    keys = id_texts(frame, rule.ids) if rule.ids else np.full(len(frame), "", dtype=object)
    lacks_id = keys == SEPARATOR * (len(rule.ids) - 1)
    if lacks_id.any():
        keys[lacks_id] = _content(frame[lacks_id], rule)
    digests = (
        md5(f"{rule.seed}:{key}".encode(), usedforsecurity=False).hexdigest() for key in keys
    )
    bound = rule.bound
    is_held = np.fromiter((digest < bound for digest in digests), bool, len(keys))
    return frame[~is_held], frame[is_held]


def _content(frame: pd.DataFrame, rule: SplitRule) -> np.ndarray:
    content = np.full(len(frame), "", dtype=object)
    for place, name in enumerate(rule.content):
        held = family(as_arrow(column(frame, name)).type)
        if held == "number":
            with np.errstate(invalid="ignore", over="ignore"):
                whole = np.floor(np.fmod(numbers(frame, name) * SCALE, MODULUS))
            values = texts(pd.Series(whole).astype("Int64"))
        elif held != "other":
            values = texts(column(frame, name))
        else:
            continue
        # A missing value adds nothing, so it does not matter which type an empty column has.
        content += np.where(values == "", "", f"{SEPARATOR}{place}=" + values)
    return content
