"""LightGBM's text model as a neutral forest."""

import numpy as np

from calibration.errors import InputError, option, shown
from calibration.forest.arrays import Forest, Tree
from calibration.forest.borders import code_edges, just_below, pack

# LightGBM reads every value this near zero as zero.
_ZERO = float(np.float32(1e-35))
_AROUND_ZERO = np.array([just_below(-_ZERO), _ZERO])
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NONE_IS_MISSING, _ZERO_IS_MISSING = 0, 1


def convert(text: str) -> Forest:
    """Convert what `Booster.model_to_string` gives, which ends at the best iteration."""
    head, *bodies = map(fields, text.partition("\nend of trees")[0].split("\nTree="))
    objective, *options = head.get("objective", "custom").split()
    is_binary = objective in ("binary", "cross_entropy") or has_own_loss(head)
    if not is_binary or head.get("num_class", "1") != "1":
        raise InputError(
            f"This LightGBM model has the objective {shown(objective)} and "
            f"{head.get('num_class', 1)} output(s).\n"
            "leafcal converts binary classifiers only."
        )
    if any(body.get("is_linear") == "1" for body in bodies):
        raise InputError(
            "This LightGBM model uses linear_tree, so a leaf has no single value.\n"
            f"Train it without linear_tree, or calibrate its scores with {option('score-column')}."
        )
    scale = float(dict(option.partition(":")[::2] for option in options).get("sigmoid", 1))
    if "average_output" in head:
        scale /= len(bodies)
    return Forest.of([_tree(body, scale) for body in bodies], "sigmoid")


def fields(block: str) -> dict[str, str]:
    """The `key=value` lines of a model's head, or of one tree."""
    return dict(line.partition("=")[::2] for line in block.splitlines())


def has_own_loss(head: dict[str, str]) -> bool:
    return head.get("objective", "custom") in ("custom", "none")


def _tree(body: dict[str, str], scale: float) -> Tree:
    def numbers(key: str, dtype: type = np.int64) -> np.ndarray:
        return np.array(body.get(key, "").split(), dtype=dtype)

    threshold, decision = numbers("threshold", np.float64), numbers("decision_type")
    categorical, missing = (decision & _CATEGORICAL) > 0, decision >> 2
    border = np.select(
        [np.abs(threshold) > _ZERO, threshold < 0], [threshold, _AROUND_ZERO[0]], _AROUND_ZERO[1]
    )
    zero_right = border < 0
    missing_right = np.where(missing == _NONE_IS_MISSING, zero_right, decision & _DEFAULT_LEFT == 0)

    sets = {
        split: np.setxor1d(border[split], _AROUND_ZERO)
        for split in np.flatnonzero((missing == _ZERO_IS_MISSING) & (missing_right != zero_right))
    }
    words, bounds = numbers("cat_threshold", np.uint32), numbers("cat_boundaries")
    for split in np.flatnonzero(categorical):
        index = int(threshold[split])
        sets[split] = _category_borders(words[bounds[index] : bounds[index + 1]])
    border_count, borders = pack(border, {int(split): borders for split, borders in sets.items()})

    # LightGBM sends a set's members left and all else right; borders say the opposite.
    left, right = numbers("left_child"), numbers("right_child")
    value = numbers("leaf_value", np.float64)
    return Tree(
        feature=numbers("split_feature"),
        left=np.where(categorical, right, left),
        right=np.where(categorical, left, right),
        missing_right=missing_right & ~categorical,
        border_count=border_count,
        borders=borders,
        leaf_value=value * scale,
        leaf_number=np.arange(len(value)),
    )


def _category_borders(words: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")
    edges = code_edges(np.flatnonzero(bits))
    # A value is cut to a whole number towards zero, so code 0 starts just above -1.
    return np.where(edges == 0, -1.0, just_below(edges))
