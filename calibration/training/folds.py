"""Deal a sample's units into folds, as cards are dealt, so that each fold has the classes' shares.

Otherwise a fold of many events would be scored by a forest that saw few.
"""

import numpy as np

from calibration.measures.units import SMALL_GROUP


def stratified_folds(unit: np.ndarray, label: np.ndarray, wanted: int) -> list[np.ndarray]:
    """Give an `(n,)` mask of held-out rows for each of up to `wanted` folds, grouped by unit.

    `unit` is numbered from 0 in random order, and `label` is `(K, n)`. With two classes each fold
    must hold both. With several, a rare one may be absent. If units are too few, give no folds.
    """
    sizes = np.bincount(unit)
    if len(label) > 1:
        rarity_of_class = np.argsort(np.argsort(label.sum(axis=1), kind="stable"))
        rarest = np.full(len(sizes), len(label))
        np.minimum.at(rarest, unit, rarity_of_class[label.argmax(axis=0)])
        if len(sizes) < 2 * len(label):
            return []
        return _in_turn(unit, [rarest, _large_first(sizes)], min(wanted, len(sizes)))

    is_rare = label[0] if 2 * label.sum() <= label.size else ~label[0]
    rare_rows = np.bincount(unit, is_rare)
    count = min(wanted, int(np.count_nonzero(rare_rows)))
    if count < 2:
        return []
    folds = _in_turn(unit, [rare_rows == 0, _large_first(rare_rows), _large_first(sizes)], count)
    if any(is_rare[held].all() for held in folds):
        return []
    return folds


def _large_first(sizes: np.ndarray) -> np.ndarray:
    """Give a key that sorts large units first, and leaves small ones in their random order."""
    return np.where(sizes > SMALL_GROUP, -sizes, 0)


def _in_turn(unit: np.ndarray, keys: list[np.ndarray], count: int) -> list[np.ndarray]:
    """Sort the units by `keys`, the first foremost, and deal them into `count` masks of rows."""
    fold = np.argsort(np.lexsort(keys[::-1]))[unit] % count
    return [fold == number for number in range(count)]


def training_rows(held: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Give a mask of the rows that a fold trains on. A class that it would lack is not held out."""
    return ~held | ~np.isin(codes, codes[~held])
