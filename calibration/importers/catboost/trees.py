"""The trees of CatBoost's JSON model, whose splits are numbers of questions."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from calibration.forest.arrays import Tree
from calibration.forest.borders import tree_of_nodes
from calibration.parts.lookups.counters import Element

_Json = dict[str, Any]


def symmetric_nodes(tree: _Json) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each node's children and question, and the leaves' values. Split d sets a leaf's bit d."""
    splits = [one["split_index"] for one in tree["splits"] or ()][::-1]
    n_leaves = 2 ** len(splits)
    left = np.append(2 * np.arange(n_leaves - 1) + 1, np.full(n_leaves, -1))
    asked = np.repeat([*splits, -1], 2 ** np.arange(len(splits) + 1))
    return left, left + 1, asked, np.array(tree["leaf_values"], float)


def in_order(node: _Json) -> Iterator[_Json]:
    """CatBoost numbers a split's own leaves before those further down."""
    yield node
    children = [node["left"], node["right"]] if "split" in node else []
    for child in sorted(children, key=lambda child: "split" in child):
        yield from in_order(child)


def nested_nodes(tree: _Json) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The same, for a tree that was grown depthwise or by loss."""
    nodes = list(in_order(tree))
    number = {id(node): place for place, node in enumerate(nodes)}
    left, right = (
        np.array([number.get(id(one.get(side)), -1) for one in nodes]) for side in ("left", "right")
    )
    asked = np.array([one["split"]["split_index"] if "split" in one else -1 for one in nodes])
    return (
        left,
        right,
        asked,
        np.array([one["value"] for one in nodes if "split" not in one], float),
    )


def neutral_tree(
    left: np.ndarray,
    right: np.ndarray,
    question: np.ndarray,
    values: np.ndarray,
    questions: list[Element],
    asked: np.ndarray,
    scale: float,
    width: int,
) -> Tree:
    tree = tree_of_nodes(
        left=left,
        right=right,
        feature=asked[question, 0],
        threshold=np.zeros(len(left)),
        missing_right=asked[question, 1],
        value=left,
        sets={
            node: np.array(questions[n].borders)
            for node, n in enumerate(question.tolist())
            if n >= 0
        },
    )
    values = scale * (values.reshape(-1, width) if width > 1 else values.ravel())
    return replace(tree, leaf_value=values, leaf_number=np.arange(len(values)))
