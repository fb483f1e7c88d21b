"""Deal a sample's units into folds."""

import numpy as np


def deal(unit: np.ndarray, label: np.ndarray, wanted: int) -> list[np.ndarray]:
    """Masks of held-out rows. Rows of one unit stay together, and each fold has both classes.

    Where that cannot be, there are no folds.
    """
    rare = label if 2 * label.sum() <= len(label) else ~label
    rare_rows = np.bincount(unit, rare)
    count = min(wanted, int(np.count_nonzero(rare_rows)))
    # Dealing the units round, by their rows of the rarer class and then by size, keeps the classes'
    # shares. Otherwise a fold with many events would be scored by a forest that saw few.
    fold = np.argsort(np.lexsort([-np.bincount(unit), -rare_rows]))[unit] % count
    masks = [fold == number for number in range(count)]
    return masks if count > 1 and not any(rare[mask].all() for mask in masks) else []
