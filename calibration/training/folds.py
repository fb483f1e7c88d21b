"""Deal a sample's units into folds."""

import numpy as np


def deal(unit: np.ndarray, label: np.ndarray, wanted: int) -> list[np.ndarray]:
    """Masks of held-out rows. Rows of one unit stay together, and each fold has both classes.

    Where that cannot be, there are no folds.
    """
    rare = label if 2 * label.sum() <= len(label) else ~label
    holds_rare = np.bincount(unit, rare) > 0
    count = min(wanted, int(holds_rare.sum()))
    # Dealing the units round, those with the rarer class first, keeps the classes' shares.
    fold = np.argsort(np.argsort(~holds_rare, kind="stable"))[unit] % count
    masks = [fold == number for number in range(count)]
    return masks if count > 1 and not any(rare[mask].all() for mask in masks) else []
