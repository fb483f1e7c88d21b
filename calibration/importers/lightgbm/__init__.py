"""LightGBM's text model as a neutral forest."""

import re
from functools import partial
from typing import Any

import lightgbm
import numpy as np

from calibration.errors import InputError, option, shown
from calibration.forest.arrays import Forest, Tree
from calibration.forest.borders import code_edges, just_below, pack
from calibration.forest.monotone import parse_directions
from calibration.importers import unsupported
from calibration.importers.base import (
    MARGIN_NOTE,
    Converted,
    LeafSizes,
    as_scores,
    left_out_notes,
    of_margins,
)
from calibration.importers.lightgbm.category_lists import place_lists

# LightGBM reads every value this near zero as zero.
_ZERO = float(np.float32(1e-35))
_AROUND_ZERO = np.array([just_below(-_ZERO), _ZERO])
_OBJECTIVES = ("binary", "cross_entropy", "multiclass", "multiclassova")
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NONE_IS_MISSING, _ZERO_IS_MISSING = 0, 1


def load(data: bytes) -> lightgbm.Booster:
    text = data.decode().replace("\r\n", "\n")
    _refuse_damage(text.encode())
    return lightgbm.Booster(model_str=text)


def _refuse_damage(text: bytes) -> None:
    """LightGBM ends the whole process on some damaged files, and reads part of others."""
    # Before version 2.2 the importances follow the trees directly.
    end = re.search(rb"^(end of trees|\n?feature.importances:)", text, re.MULTILINE)
    sizes = re.search(rb"^tree_sizes=(.*)\n\n", text, re.MULTILINE)
    if not end:
        raise ValueError("its trees are cut short")
    if sizes:
        stated_end = sizes.end() + sum(map(int, sizes[1].split()))
        between = text[min(stated_end, end.start()) : max(stated_end, end.start())]
        if between.strip():
            raise ValueError("its trees were edited, and do not match its tree_sizes line")


def convert(model: Any) -> Converted:
    if not isinstance(model, lightgbm.Booster | lightgbm.LGBMModel):
        raise unsupported(model)
    booster: Any = model if isinstance(model, lightgbm.Booster) else model.booster_
    text = booster.model_to_string()
    head = _fields(text.partition("\nTree=")[0])
    gives_margin = _has_own_loss(head)
    if gives_margin and isinstance(model, lightgbm.LGBMRegressor | lightgbm.LGBMRanker):
        raise unsupported(model)
    forest, names = _forest(text), booster.feature_name()
    category_lists = booster.pandas_categorical or []
    return Converted(
        kind="lightgbm",
        forest=forest,
        score=lambda matrix: (of_margins if gives_margin else as_scores)(booster.predict(matrix)),
        leaves=lambda matrix: booster.predict(matrix, pred_leaf=True),
        n_features=len(names),
        names=None if names == [f"Column_{n}" for n in range(len(names))] else names,
        categories=partial(place_lists, category_lists, head["feature_infos"].split()),
        name_form=lambda name: name.replace(" ", "_"),
        leaf_sizes=_leaf_sizes(text, forest),
        monotone=parse_directions(head.get("monotone_constraints")),
        notes=[MARGIN_NOTE] * gives_margin
        + left_out_notes(booster.num_trees() - forest.n_trees, forest.n_trees),
    )


def _forest(text: str) -> Forest:
    """Convert what `Booster.model_to_string` gives, which ends at the best iteration."""
    head, *bodies = map(_fields, text.partition("\nend of trees")[0].split("\nTree="))
    objective, *options = head.get("objective", "custom").split()
    if objective not in _OBJECTIVES and not _has_own_loss(head):
        raise InputError(
            f"This LightGBM model has the objective {shown(objective)}.\n"
            f"leafcal converts classifiers: {', '.join(_OBJECTIVES)}."
        )
    if any(body.get("is_linear") == "1" for body in bodies):
        raise InputError(
            "This LightGBM model uses linear_tree, so a leaf has no single value.\n"
            f"Train it without linear_tree, or calibrate its scores with {option('score-column')}."
        )
    scale = float(dict(option.partition(":")[::2] for option in options).get("sigmoid", 1))
    count = int(head.get("num_class", 1))
    if "average_output" in head:
        scale /= len(bodies) // count
    trees, owners = [_tree(body, scale) for body in bodies], np.arange(len(bodies)) % count
    is_softmax = count > 1 and objective != "multiclassova"
    return Forest.of(trees, "softmax" if is_softmax else "sigmoid", np.zeros(count), owners)


def _leaf_sizes(text: str, forest: Forest) -> LeafSizes | None:
    lines = re.findall("^leaf_count=(.*)", text, re.MULTILINE)
    rows = np.array(" ".join(lines).split(), float)
    return LeafSizes(rows) if len(rows) == forest.n_leaves else None


def _fields(block: str) -> dict[str, str]:
    """The `key=value` lines of a model's head, or of one tree."""
    return dict(line.partition("=")[::2] for line in block.splitlines())


def _has_own_loss(head: dict[str, str]) -> bool:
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
