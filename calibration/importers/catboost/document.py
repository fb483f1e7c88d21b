"""Read CatBoost's JSON model: its inputs, its settings and its trees.

A split holds only the number of a *question*. The questions are the numbers' borders, then the
values of the one-hot categories, and then the borders of the counters, which ctrs.py reads.

CatBoost numbers an input twice: `flat_feature_index` counts all inputs, and `feature_index` counts
only the numbers, or only the categories.
"""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import catboost
import numpy as np

from calibration import limits
from calibration.errors import InputError, listed, shown
from calibration.forest.arrays import Forest, Link
from calibration.forest.borders import float32_at_most, tree_of_nodes
from calibration.importers.base import Json, LeafSizes, refusal, unsupported
from calibration.parts.lookups.counters import Element

_LOSSES = (
    "Logloss",
    "CrossEntropy",
    "Focal",
    "MultiClass",
    "MultiClassOneVsAll",
    "PythonUserDefinedPerObject",
    "PythonUserDefinedMultiClassification",
)


class _Nodes(NamedTuple):
    """One tree. The first three have an entry for each node, which is -1 at a leaf."""

    left: np.ndarray
    right: np.ndarray
    question: np.ndarray
    leaf_values: list[object]
    leaf_weights: list[float] | None


class Document:
    """A CatBoost classifier, read from the JSON that it writes."""

    def __init__(self, model: Json) -> None:
        inputs = model["features_info"]
        self.numbers: list[Json] = inputs.get("float_features", [])
        self.categories: list[Json] = inputs.get("categorical_features", [])
        self.ctrs: list[Json] = inputs.get("ctrs", [])
        self.ctr_data: Json = model.get("ctr_data", {})

        info = model.get("model_info", {})
        self._scale, self._bias = model.get("scale_and_bias", [1, [0]])
        self._width = np.size(self._bias)  # how many values a leaf has
        is_one_against_all = "MultiClassOneVsAll" in _checked_losses(info)
        self._link: Link = "sigmoid" if self._width == 1 or is_one_against_all else "softmax"
        self.scored_classes = _scored_classes(info.get("class_params", {}), self._width)

        self.names, training_indexes = self._name_inputs()
        self.category_inputs = [category["flat_feature_index"] for category in self.categories]
        options = info.get("params", {}).get("tree_learner_options", {})
        constraints = options.get("monotone_constraints", {})
        self.directions = [constraints.get(str(index), 0) for index in training_indexes]

        self.is_symmetric = "oblivious_trees" in model
        if self.is_symmetric:
            n_leaves = sum(2 ** len(tree["splits"] or ()) for tree in model["oblivious_trees"])
            limits.check(n_leaves, limits.LEAVES, "leaves", "Use fewer or smaller trees.")
            self._trees = list(map(_symmetric_nodes, model["oblivious_trees"]))
        else:
            self._trees = list(map(_nested_nodes, model.get("trees", [])))

    def _name_inputs(self) -> tuple[list[str] | None, list[int]]:
        """Give the inputs' names, if they have any, and the index that each had at training.

        `drop_unused_features` leaves gaps. Between named inputs they are closed here. Unnamed ones
        are known by their index alone, which must stay.
        """
        inputs = sorted(self.numbers + self.categories, key=itemgetter("flat_feature_index"))
        indexes = [entry["flat_feature_index"] for entry in inputs]
        names = [entry.get("feature_id", "") for entry in inputs]
        if not any(names) or names == list(map(str, indexes)):
            return None, list(range(max(indexes, default=-1) + 1))
        for index, entry in enumerate(inputs):
            entry["flat_feature_index"] = index
        return names, indexes

    @property
    def leaf_sizes(self) -> LeafSizes | None:
        """The weight of training in each leaf, if every tree has kept it."""
        weights = [tree.leaf_weights or [] for tree in self._trees]
        if not weights or not all(weights):
            return None
        return LeafSizes(np.concatenate(weights, dtype=float))

    @cached_property
    def number_borders(self) -> list[tuple[Json, float]]:
        """Each border of each number, with that number's entry, in the order of the questions."""
        return [
            (number, border) for number in self.numbers for border in number.get("borders") or ()
        ]

    @cached_property
    def number_splits(self) -> Forest:
        """The questions about numbers, as the splits of a forest that has no trees.

        That is all that folding reads, so a pipeline's steps can be folded into them.
        """
        numbers = [number for number, _ in self.number_borders]
        nothing = np.empty(0)
        return Forest(
            roots=nothing,
            feature=np.array([number["flat_feature_index"] for number in numbers], int),
            left=nothing,
            right=nothing,
            missing_right=np.array(
                [number["nan_value_treatment"] == "AsTrue" for number in numbers]
            ),
            border_count=np.ones(len(numbers), int),
            borders=float32_at_most(np.array([border for _, border in self.number_borders])),
            leaf_value=nothing,
            leaf_number=nothing,
            link=self._link,
            offset=(0.0,) * self._width if self._width > 2 else 0.0,
        )

    def forest(self, questions: list[Element]) -> Forest:
        """Convert the trees, given what each question asks of which of the forest's inputs."""
        # A leaf's question, -1, finds the spare entry at the end.
        inputs = np.array([question.place for question in questions] + [0])
        missing_right = np.array([question.missing_right for question in questions] + [False])
        trees = []
        for nodes in self._trees:
            splits = np.flatnonzero(nodes.question >= 0).tolist()
            tree = tree_of_nodes(
                left=nodes.left,
                right=nodes.right,
                feature=inputs[nodes.question],
                threshold=np.zeros(len(nodes.left)),
                missing_right=missing_right[nodes.question],
                value=nodes.left,  # a stand-in, as CatBoost lists values for the leaves alone
                sets={node: np.array(questions[nodes.question[node]].borders) for node in splits},
            )
            values = self._scale * np.array(nodes.leaf_values, float).ravel()
            if self._width > 1:
                values = values.reshape(-1, self._width)
            trees.append(replace(tree, leaf_value=values, leaf_number=np.arange(len(values))))
        return Forest.of(trees, self._link, self._bias)


def document_of(model: catboost.CatBoost) -> Document:
    """Have a model write itself as JSON, and read that. Refuse what cannot be converted."""
    if not isinstance(model, catboost.CatBoost):
        raise unsupported(model)
    unreadable = [*model.get_text_feature_indices(), *model.get_embedding_feature_indices()]
    if unreadable:
        names = listed(model.feature_names_[index] for index in unreadable)
        raise refusal(
            f"leafcal cannot read this CatBoost model's text or embedding features {names}."
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        model.save_model(str(path), format="json")
        return Document(json.loads(path.read_bytes()))


def questions_of(splits: Forest) -> list[Element]:
    """List `Document.number_splits`, folded or not, as the first of the questions."""
    features, missing_right = splits.feature.tolist(), splits.missing_right.tolist()
    borders = (tuple(borders.tolist()) for borders in splits.borders_by_split())
    return list(map(Element, features, borders, missing_right))


def _checked_losses(info: Json) -> set[str]:
    """Give the model's loss, or in a sum of models each one's. Refuse any of another task."""
    settings = [_parsed(info[key]) for key in info if key.rpartition(":")[2] == "params"]
    entries = [part.get("loss_function") for part in [*settings, info]]
    losses = {_parsed(entry)["type"] for entry in entries if entry}
    others = losses.difference(_LOSSES)
    if others:
        raise InputError(
            f"This CatBoost model has the loss {shown(min(others))}.\n"
            "leafcal converts classifiers of one label, such as Logloss and MultiClass."
        )
    return losses


def _parsed(part: str | Json) -> Json:
    """Parse settings that are held as text, as a sum of models holds those of its parts."""
    return json.loads(part) if isinstance(part, str) else part


def _scored_classes(class_params: Json, width: int) -> list[int] | None:
    """Give the indexes of the classes that training had, where the model declares others too."""
    n_declared = class_params.get("classes_count") or len(class_params.get("class_names", ()))
    if 1 < width < n_declared:
        return list(map(int, class_params["class_to_label"]))
    return None


def _symmetric_nodes(tree: Json) -> _Nodes:
    """Write out a tree that asks one question at each level. Split d sets bit d of the leaf."""
    by_level = [split["split_index"] for split in reversed(tree["splits"] or ())]
    n_leaves = 2 ** len(by_level)
    left = np.append(2 * np.arange(n_leaves - 1) + 1, np.full(n_leaves, -1))
    question = np.repeat([*by_level, -1], 2 ** np.arange(len(by_level) + 1))
    return _Nodes(left, left + 1, question, tree["leaf_values"], tree.get("leaf_weights"))


def _nested_nodes(root: Json) -> _Nodes:
    """Flatten a tree that was grown depthwise or by loss, whose nodes hold their children."""
    nodes = list(_in_order(root))
    index_of = {id(node): index for index, node in enumerate(nodes)}
    left, right, question = np.full((3, len(nodes)), -1)
    values, weights = [], []
    for index, node in enumerate(nodes):
        if "split" in node:
            left[index], right[index] = index_of[id(node["left"])], index_of[id(node["right"])]
            question[index] = node["split"]["split_index"]
        else:
            values.append(node["value"])
            weights.append(node.get("weight", 0))
    return _Nodes(left, right, question, values, weights)


def _in_order(node: Json) -> Iterator[Json]:
    """List the nodes so that, as in CatBoost, a split's own leaves precede those further down."""
    yield node
    if "split" in node:
        for child in sorted([node["left"], node["right"]], key=lambda child: "split" in child):
            yield from _in_order(child)
