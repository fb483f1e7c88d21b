"""Find a forest's monotone constraints.

A feature's *direction* is 1 if the score can only rise with it, -1 if it can only fall, and else 0.
"""

import re

import numpy as np

from calibration.forest.arrays import Forest

_LEAST_INNER_SPLITS = 10  # with fewer, their leaves may be in order by chance


def parse_directions(constraints: object) -> list[int]:
    """Read each feature's direction from a library's setting: a list, an array or their text.

    >>> parse_directions("(1,0,-1)"), parse_directions(None)
    ([1, 0, -1], [])
    """
    if isinstance(constraints, np.ndarray):
        constraints = constraints.tolist()
    numbers = re.findall(r"(?<![\w.])-?[\d.]+", str(constraints))
    return [int(float(number)) for number in numbers]


def evident_directions(forest: Forest) -> list[int]:
    """Infer each feature's direction from the trees, for a file that does not state them.

    Under a constraint, every leaf on one side of a split lies above every leaf on the other. That
    seldom holds by chance for many splits with more splits below them. The list ends at the last
    feature that is used, and is empty for several classes.
    """
    if forest.n_outputs > 1:
        return []
    # The range of the leaves below each node. A leaf's pointer counts from the end of these lists.
    lowest = [0.0] * forest.n_splits + forest.leaf_value[::-1].tolist()
    highest = lowest.copy()
    for split in reversed(range(forest.n_splits)):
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
        has_only_thresholds = (forest.border_count[splits] == 1).all()
        if has_only_thresholds and has_splits_below[splits].sum() >= _LEAST_INNER_SPLITS:
            directions[feature] = int(rises[splits].all()) - int(falls[splits].all())
    return directions
