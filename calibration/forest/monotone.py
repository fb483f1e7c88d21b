"""Which monotone constraints a forest has."""

import re

import numpy as np

from calibration.forest.arrays import Forest

_TELLING_SPLITS = 10


def parse_directions(constraints: object) -> list[int]:
    """Each feature's direction, however a library writes the list.

    >>> parse_directions("(1,0,-1)"), parse_directions(None)
    ([1, 0, -1], [])
    """
    listed = constraints.tolist() if isinstance(constraints, np.ndarray) else constraints
    return [int(float(number)) for number in re.findall(r"(?<![\w.])-?[\d.]+", str(listed))]


def evident_directions(forest: Forest) -> list[int]:
    """The directions that the trees themselves show, for a file that does not state them.

    Under a constraint, every leaf on one side of a split lies above every leaf on the other. That
    seldom holds by chance for many splits with more splits below them.
    """
    if forest.n_outputs > 1:
        return []
    n_splits = len(forest.feature)
    # A leaf's pointer is negative, so it counts from the end of these lists.
    lowest = [0.0] * n_splits + forest.leaf_value[::-1].tolist()
    highest = lowest.copy()
    for split in reversed(range(n_splits)):
        left, right = forest.left.item(split), forest.right.item(split)
        lowest[split] = min(lowest[left], lowest[right])
        highest[split] = max(highest[left], highest[right])
    low, high = np.array(lowest), np.array(highest)
    rises = high[forest.left] <= low[forest.right]
    falls = low[forest.left] >= high[forest.right]
    has_splits_below = (forest.left >= 0) | (forest.right >= 0)

    directions = [0] * (forest.feature.max(initial=-1) + 1)
    for feature in forest.used_features():
        splits = forest.feature == feature
        is_ordered = (forest.border_count[splits] == 1).all()
        if is_ordered and has_splits_below[splits].sum() >= _TELLING_SPLITS:
            directions[feature] = int(rises[splits].all()) - int(falls[splits].all())
    return directions
