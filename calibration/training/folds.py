"""Deal a sample's units into folds."""

import numpy as np

from calibration.frames.units import SMALL_GROUP


def deal(unit: np.ndarray, label: np.ndarray, wanted: int) -> list[np.ndarray]:
    """Masks of held-out rows. Rows of one unit stay together, and each fold has both classes.

    Where that cannot be, there are no folds.
    """
    rare = label if 2 * label.sum() <= len(label) else ~label
    rare_rows = np.bincount(unit, rare)
    count = min(wanted, int(np.count_nonzero(rare_rows)))
    # Dealing the units round, those with the rarer class first and large ones before small, keeps
    # the classes' shares. Otherwise a fold of many events is scored by a forest that saw few.
    by_size = (np.where(rows > SMALL_GROUP, -rows, 0) for rows in (np.bincount(unit), rare_rows))
    fold = np.argsort(np.lexsort([*by_size, rare_rows == 0]))[unit] % count
    masks = [fold == number for number in range(count)]
    return masks if count > 1 and not any(rare[mask].all() for mask in masks) else []
