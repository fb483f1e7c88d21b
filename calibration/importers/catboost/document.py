"""CatBoost's JSON model as a neutral forest, with counters where it has categories."""

import json
from collections.abc import Mapping
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calibration import limits
from calibration.errors import InputError, shown
from calibration.forest.arrays import Forest, Link
from calibration.forest.borders import float32_at_most
from calibration.importers.base import LeafSizes
from calibration.importers.catboost.trees import (
    in_order,
    nested_nodes,
    neutral_tree,
    symmetric_nodes,
)
from calibration.parts.lookups.counters import (
    MULTIPLIER,
    Combination,
    Counters,
    Element,
    Layout,
    signed,
)

_LOSSES = (
    *("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll"),
    *("PythonUserDefinedPerObject", "PythonUserDefinedMultiClassification"),
)
_MOST_TRIED = 2**21  # solutions for one element of a combination
_Json = dict[str, Any]


class Reading(NamedTuple):
    """How CatBoost's inputs come from `n_features` features. A pipeline may stand between them.

    `numbers` has a split for each border of a number, in the model's order. `categories` has the
    feature behind each category's place, and `filled` is as in `Layout`.
    """

    n_features: int
    numbers: Forest
    categories: Mapping[int, int]
    filled: tuple[tuple[int, str], ...] = ()


class Document:
    def __init__(self, model: _Json) -> None:
        self._model, features = model, model["features_info"]
        self._numbers, self._counters = features.get("float_features", []), features.get("ctrs", [])
        self._categories = features.get("categorical_features", [])
        about = model.get("model_info", {})
        self.params = about.get("params", {})
        losses = _losses(about)
        if others := losses.difference(_LOSSES):
            raise InputError(
                f"This CatBoost model has the loss {shown(min(others))}.\n"
                "leafcal converts classifiers of one label, such as Logloss and MultiClass."
            )
        self._scale, self._bias = model.get("scale_and_bias", [1, [0]])
        is_softmax = np.size(self._bias) > 1 and "MultiClassOneVsAll" not in losses
        self._link: Link = "softmax" if is_softmax else "sigmoid"
        self.is_symmetric = "oblivious_trees" in model
        self.n_outputs = 1 if np.size(self._bias) <= 2 else np.size(self._bias)
        self.outputs = _outputs(about.get("class_params", {}), np.size(self._bias))
        self.names, self.training_places = self._place_features()
        self.category_places = [one["flat_feature_index"] for one in self._categories]

    def _place_features(self) -> tuple[list[str] | None, list[int]]:
        """Give the features' names, if they have any, and each one's place in training.

        `drop_unused_features` leaves gaps. Between named features they are closed here. Unnamed
        ones are known by their place alone, which must stay.
        """
        features = sorted([*self._numbers, *self._categories], key=itemgetter("flat_feature_index"))
        places = [one["flat_feature_index"] for one in features]
        names = [one.get("feature_id", "") for one in features]
        if not any(names) or names == list(map(str, places)):
            return None, list(range(max(places, default=-1) + 1))
        for place, one in enumerate(features):
            one["flat_feature_index"] = place
        return names, places

    @property
    def leaf_sizes(self) -> LeafSizes | None:
        weights = [tree.get("leaf_weights") for tree in self._model.get("oblivious_trees", [])]
        for tree in self._model.get("trees", []):
            leaves = (node for node in in_order(tree) if "split" not in node)
            weights.append([leaf.get("weight", 0) for leaf in leaves])
        return LeafSizes(np.concatenate(weights, dtype=float)) if weights and all(weights) else None

    @property
    def number_splits(self) -> Forest:
        """Splits with no trees, which is all that folding reads."""
        splits = [(one, border) for one in self._numbers for border in one.get("borders") or ()]
        none = np.empty(0)
        return Forest(
            *(none, np.array([one["flat_feature_index"] for one, _ in splits], int), none, none),
            missing_right=np.array([one["nan_value_treatment"] == "AsTrue" for one, _ in splits]),
            border_count=np.ones(len(splits), int),
            borders=float32_at_most(np.array([border for _, border in splits])),
            leaf_value=none,
            leaf_number=none,
            link="identity",
            offset=0.0,
        )

    def known_hashes(self) -> dict[int, set[int]]:
        """Give the hashes of the values that the model knows, for each category's place.

        A combination's key is linear in its elements, so it can be solved for one of them where
        the others' values are known. Only a true solution fits in 32 bits. Of a category that
        stands only in large combinations, some values may be missed.
        """
        known = {one["feature_index"]: set(one.get("values", ())) for one in self._categories}
        by_identifier = {one["identifier"]: one["elements"] for one in self._counters}
        complete = set()
        for identifier, elements in sorted(by_identifier.items(), key=lambda pair: len(pair[1])):
            keys = self._counts(identifier)[0]
            for place, element in enumerate(elements):
                index = element.get("cat_feature_index")
                if element["combination_element"] != "cat_feature_value" or index in complete:
                    continue
                choices = [_choices(other, known) for other in elements]
                known[index].update(_solved(keys, choices, place))
                if len(elements) == 1:
                    complete.add(index)
        return {
            one["flat_feature_index"]: {value % 2**32 for value in known[one["feature_index"]]}
            for one in self._categories
        }

    def rows_by_class(self, place: int, hashes: np.ndarray) -> np.ndarray | None:
        """Give the training rows of each hash by class, if they were counted. Zeros come last."""
        (own,) = (one for one in self._categories if one["flat_feature_index"] == place)
        alone = {
            "cat_feature_index": own["feature_index"],
            "combination_element": "cat_feature_value",
        }
        for counter in self._counters:
            if counter["elements"] == [alone] and counter["ctr_type"] in ("Borders", "Buckets"):
                keys, counts = self._counts(counter["identifier"])
                wanted = signed(hashes).view(np.uint64) * np.uint64(MULTIPLIER**2 % 2**64)
                return counts[np.append(pd.Index(keys).get_indexer(wanted), -1)]
        return None

    def with_codes(self, code_of: Mapping[int, int]) -> Forest:
        """For a model whose categories are all one-hot, and are leafcal's codes; -1 is missing."""
        questions = _elements(self.number_splits)
        for one in self._categories:
            for code in (code_of[value % 2**32] for value in one.get("values", ())):
                questions.append(
                    Element(one["flat_feature_index"], (code - 1.0, code + 0.0), code < 0)
                )
        return self._forest(questions)

    def neutral(self, reading: Reading) -> tuple[Forest, Counters | None]:
        """A `split_index` counts numbers' borders, then one-hot values, then counters' borders."""
        questions, one_hot = _elements(reading.numbers), list[int]()
        for category in (one for one in self._categories if one.get("values")):
            place = reading.n_features + len(one_hot)
            one_hot.append(reading.categories[category["flat_feature_index"]])
            questions += [Element(place, _around(value)) for value in category["values"]]

        by_elements: dict[tuple[Element, ...], list[int]] = {}
        for number, counter in enumerate(self._counters):
            elements = tuple(self._element(one, reading, questions) for one in counter["elements"])
            by_elements.setdefault(elements, []).append(number)
        order = [number for numbers in by_elements.values() for number in numbers]
        for counter, place in zip(self._counters, np.argsort(order).tolist(), strict=True):
            place += reading.n_features + len(one_hot)
            questions += [Element(place, (rank + 0.5,)) for rank in range(len(counter["borders"]))]
        if not (one_hot or order):
            return self._forest(questions), None

        distinct = list(dict.fromkeys(one for elements in by_elements for one in elements))
        tables = [
            self._table([self._counters[n] for n in numbers]) for numbers in by_elements.values()
        ]
        combinations = (
            Combination(tuple(map(distinct.index, elements)), len(keys), ranks.shape[1])
            for elements, (keys, ranks) in zip(by_elements, tables, strict=True)
        )
        return self._forest(questions), Counters(
            Layout(tuple(one_hot), tuple(distinct), tuple(combinations), reading.filled),
            np.concatenate([np.empty(0, np.uint64), *(keys for keys, _ in tables)]),
            np.concatenate([np.empty(0, np.uint8), *(ranks.ravel() for _, ranks in tables)]),
        )

    def _element(self, element: _Json, reading: Reading, questions: list[Element]) -> Element:
        if element["combination_element"] == "float_feature":
            index = _place_of(self._numbers, element["float_feature_index"])
            before = sum(len(one.get("borders") or ()) for one in self._numbers[:index])
            return questions[before + self._numbers[index]["borders"].index(element["border"])]
        category = self._categories[_place_of(self._categories, element["cat_feature_index"])]
        place = reading.categories[category["flat_feature_index"]]
        return Element(place, _around(element["value"]) if "value" in element else None)

    def _counts(self, identifier: str) -> tuple[np.ndarray, np.ndarray]:
        """Keys, and keys x counts. The last row of counts is for any other key."""
        data = self._model["ctr_data"][identifier]
        rows = np.array(data["hash_map"], object).reshape(-1, data["hash_stride"])
        return rows[:, 0].astype(np.uint64), np.pad(rows[:, 1:].astype(float), ((0, 1), (0, 0)))

    def _table(self, counters: list[_Json]) -> tuple[np.ndarray, np.ndarray]:
        """A combination's keys and ranks, without the keys that rank as an unseen one does."""
        counts = cache(self._counts)
        keys = np.unique(np.concatenate([counts(one["identifier"])[0] for one in counters]))
        ranks = np.empty((len(keys) + 1, len(counters)), np.uint8)
        for column, counter in zip(ranks.T, counters, strict=True):
            own_keys, own_counts = counts(counter["identifier"])
            denominator = self._model["ctr_data"][counter["identifier"]]["counter_denominator"]
            found = _ranks(counter, own_counts, denominator)
            column[:] = found[-1]
            column[np.searchsorted(keys, own_keys)] = found[:-1]
        is_telling = (ranks != ranks[-1]).any(axis=1)[:-1]
        return keys[is_telling], ranks[np.append(is_telling, True)]

    def _forest(self, questions: list[Element]) -> Forest:
        width, symmetric = np.size(self._bias), self._model.get("oblivious_trees", [])
        n_leaves = sum(2 ** len(tree["splits"] or ()) for tree in symmetric)
        limits.check(n_leaves, limits.LEAVES, "leaves", "Use fewer or smaller trees.")
        nodes = [*map(symmetric_nodes, symmetric), *map(nested_nodes, self._model.get("trees", []))]
        asked = np.array([(one.place, one.missing_right) for one in [*questions, Element(0)]], int)
        trees = [neutral_tree(*one, questions, asked, self._scale, width) for one in nodes]
        return Forest.of(trees, self._link, self._bias)


def _losses(about: _Json) -> set[str]:
    """Give the model's loss, or in a sum of models each one's."""
    settings = [about[key] for key in about if key.rpartition(":")[2] == "params"]
    found = [_parsed(one).get("loss_function") for one in settings] + [about.get("loss_function")]
    return {_parsed(loss)["type"] for loss in found if loss}


def _parsed(part: str | _Json) -> _Json:
    """A sum of models holds its parts' settings as text."""
    return json.loads(part) if isinstance(part, str) else part


def _outputs(classes: _Json, width: int) -> list[int] | None:
    """Give the places of the classes that training had, where the model declares others too."""
    declared = classes.get("classes_count") or len(classes.get("class_names", ()))
    return [*map(int, classes["class_to_label"])] if 1 < width < declared else None


def _place_of(features: list[_Json], index: int) -> int:
    return [one["feature_index"] for one in features].index(index)


def _choices(element: _Json, known: Mapping[int, set[int]]) -> np.ndarray:
    """Give the values that an element of a combination may have."""
    if element["combination_element"] != "cat_feature_value":
        return np.array([0, 1], np.uint64)
    return signed(np.array(sorted(known[element["cat_feature_index"]]), np.int64)).view(np.uint64)


def _solved(keys: np.ndarray, choices: list[np.ndarray], place: int) -> list[int]:
    """Give the values of one element that make these keys, with some `choices` of the others."""
    rest, size = keys, len(choices)
    for other in np.setdiff1d(range(size), [place]).tolist():
        factor = np.uint64(pow(MULTIPLIER, size + 1 - other, 2**64))
        tried = choices[other][: max(_MOST_TRIED // max(len(rest), 1), 1)]
        rest = np.subtract.outer(rest, tried * factor).ravel()
    values = (rest * np.uint64(pow(MULTIPLIER, place - size - 1, 2**64))).view(np.int64)
    return list(np.unique(values[values == signed(values)]).tolist())


def _elements(splits: Forest) -> list[Element]:
    borders = np.split(splits.borders, splits.border_start()[1:-1])
    found = zip(splits.feature.tolist(), borders, splits.missing_right.tolist(), strict=False)
    return [Element(place, tuple(own.tolist()), bool(right)) for place, own, right in found]


def _around(value: int) -> tuple[float, float]:
    return signed(value) - 0.5, signed(value) + 0.5


def _ranks(counter: _Json, counts: np.ndarray, denominator: int) -> np.ndarray:
    """In single precision, as CatBoost computes them."""
    kind, index = counter["ctr_type"], counter["target_border_idx"]
    if kind in ("Counter", "FeatureFreq"):
        good, total = counts[:, 0], np.full(len(counts), denominator)
    elif kind in ("Borders", "Buckets"):
        good = counts[:, index + 1 :].sum(axis=1) if kind == "Borders" else counts[:, index]
        total = counts.sum(axis=1)
    else:  # a mean of the label
        good, total = counts.T
    names = ("prior_numerator", "prior_denomerator", "shift", "scale")
    over, under, shift, scale = (np.float32(counter[name]) for name in names)
    value = ((good.astype(np.float32) + over) / (total.astype(np.float32) + under) + shift) * scale
    return np.searchsorted(np.array(counter["borders"], np.float32), value)
