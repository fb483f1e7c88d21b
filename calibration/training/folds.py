"""Which rows must share a fold, and the folds themselves.

A forest that has seen one copy of a row knows the other's label. Its held-out scores then look far
better than they are, so it grows too long and the calibrator trusts it too much.
"""

import numpy as np
import pandas as pd

_FEW_DISTINCT = 50  # below this many distinct rows, a fold could not spare any of them
_SMALL_GROUP = 10  # equal rows, from which alone a forest learns nothing that would last
_AGREEING = 0.9


def fold_keys(ids: np.ndarray | None, features: np.ndarray, label: np.ndarray) -> np.ndarray:
    """A text for each row, shared by the rows of an id and by copies of a row.

    `features` is a hash of each row's features, and an id of "" is no id.
    """
    # Oversampling can make either class the larger, so count each distinct row once.
    _, first = np.unique(features, return_index=True)
    rare = label if 2 * label[first].sum() <= len(first) else ~label
    first_copy = _first_copies(features, rare)
    keys = first_copy.astype(str).astype(object)
    if ids is None or _were_numbered_after_copying(ids, first_copy, rare):
        return keys
    if (ids != "").all():
        return ids
    # A copy with no id goes with its original, which may have one.
    original_ids = pd.Series(ids).where(ids != "").groupby(first_copy).transform("first").to_numpy()
    return np.where(ids != "", ids, np.where(pd.isna(original_ids), " " + keys, original_ids))


def deal(draw: np.ndarray, label: np.ndarray, wanted: int) -> list[np.ndarray]:
    """Masks of held-out rows. Rows of one draw stay together, and each fold has both classes.

    Where that cannot be, there are no folds.
    """
    _, group = np.unique(draw, return_inverse=True)
    rare = label if 2 * label.sum() <= len(label) else ~label
    holds_rare = np.bincount(group, rare) > 0
    count = min(wanted, int(holds_rare.sum()))
    # Dealing the groups round, those with the rarer class first, keeps the classes' shares.
    fold = np.argsort(np.argsort(~holds_rare, kind="stable"))[group] % count
    masks = [fold == number for number in range(count)]
    return masks if count > 1 and not any(rare[mask].all() for mask in masks) else []


def _first_copies(features: np.ndarray, rare: np.ndarray) -> np.ndarray:
    """For each row, the place of the first row that it is a copy of, which may be its own.

    Where the features have few combinations, many rows are equal by chance, and new rows will be
    too. Holding out a whole combination would hide what the forest can rightly learn. Such groups
    are large and their labels differ, whereas copies agree.
    """
    places = np.arange(len(rare))
    _, first, group, size = np.unique(
        features, return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) < _FEW_DISTINCT:
        return places
    is_large = size > _SMALL_GROUP
    large_are_copies = _agreeing_share(group, rare, among=is_large) >= _AGREEING
    return np.where(~is_large[group] | large_are_copies, first[group], places)


def _were_numbered_after_copying(ids: np.ndarray, first_copy: np.ndarray, rare: np.ndarray) -> bool:
    """Whether every row has an id of its own, though many are copies, as after oversampling."""
    _, group, size = np.unique(first_copy, return_inverse=True, return_counts=True)
    is_repeated = size > 1
    return bool(
        is_repeated[group][rare].mean() > 0.1
        and _agreeing_share(group, rare, among=is_repeated) >= _AGREEING
        and pd.Index(ids[ids != ""]).is_unique
    )


def _agreeing_share(group: np.ndarray, rare: np.ndarray, among: np.ndarray) -> float:
    """Of these groups that hold the rarer class, the share that hold nothing else."""
    rare_rows, rows = np.bincount(group, rare), np.bincount(group)
    telling = among & (rare_rows > 0)
    return float(np.mean(rare_rows[telling] == rows[telling])) if telling.any() else 0.0
