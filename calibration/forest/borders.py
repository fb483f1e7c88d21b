"""What converters share: libraries' comparisons as borders, and node lists as trees."""

from collections.abc import Mapping

import numpy as np

from calibration.forest.arrays import Tree


def just_below(values: np.ndarray | float) -> np.ndarray:
    """The next float64 down. As a border it turns `x <= t` into `x < t`."""
    return np.asarray(np.nextafter(np.asarray(values, dtype=np.float64), -np.inf))


def float32_at_most(thresholds: np.ndarray) -> np.ndarray:
    """The largest float64 `x` for which `float32(x) <= threshold`.

    >>> border = float32_at_most(np.array([0.1]))
    >>> float(np.float32(border[0])) <= 0.1 < float(np.float32(np.nextafter(border[0], 1)))
    True
    """
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = thresholds.astype(np.float32)
        low = np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        middle = (low.astype(np.float64) + np.nextafter(low, np.float32(np.inf))) / 2
        return np.where(middle.astype(np.float32) <= low, middle, just_below(middle))


def float32_below(thresholds: np.ndarray) -> np.ndarray:
    """The largest float64 `x` for which `float32(x) < threshold`."""
    return float32_at_most(just_below(thresholds))


def code_edges(codes: np.ndarray) -> np.ndarray:
    """Where each run of category codes starts, and the code after it ends.

    >>> code_edges(np.array([0, 1, 5])).tolist()
    [0.0, 2.0, 5.0, 6.0]
    """
    return np.setxor1d(codes, codes + 1).astype(np.float64)


def pack(thresholds: np.ndarray, sets: Mapping[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Give `border_count` and `borders`: one threshold a split, but for the splits in `sets`."""
    counts = np.ones(len(thresholds), dtype=np.int32)
    if not sets:
        return counts, thresholds
    # No value lies above infinity, so that border stands for an empty set.
    filled = {
        split: borders if len(borders) else np.array([np.inf]) for split, borders in sets.items()
    }
    counts[list(filled)] = [len(borders) for borders in filled.values()]
    return counts, np.concatenate(
        [filled.get(split, thresholds[split : split + 1]) for split in range(len(counts))]
    )


def tree_of_nodes(
    *,
    left: np.ndarray,
    right: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    missing_right: np.ndarray,
    value: np.ndarray,
    sets: Mapping[int, np.ndarray],
) -> Tree:
    """Convert a tree whose splits and leaves share one numbering, with `left < 0` at a leaf.

    Only nodes that the root reaches are kept: pruning leaves others behind.
    """
    levels = [np.array([0])]
    while len(parents := levels[-1][left[levels[-1]] >= 0]):
        levels.append(np.concatenate([left[parents], right[parents]]))
    nodes = np.concatenate(levels)
    splits, leaves = nodes[left[nodes] >= 0], np.sort(nodes[left[nodes] < 0])
    pointer = np.full(len(left), -1)
    pointer[splits], pointer[leaves] = np.arange(len(splits)), ~np.arange(len(leaves))
    border_count, borders = pack(
        threshold[splits],
        {int(pointer[n]): borders for n, borders in sets.items() if pointer[n] >= 0},
    )
    return Tree(
        feature=feature[splits],
        left=pointer[left[splits]],
        right=pointer[right[splits]],
        missing_right=missing_right[splits],
        border_count=border_count,
        borders=borders,
        leaf_value=value[leaves],
        leaf_number=leaves,
    )
