"""Read CatBoost's counters, which it calls *ctrs*: statistics of training, looked up by a key.

A key is made from the *elements* of a combination: the hashes of some categories, and the answers
to some questions. calibration/parts/lookups/counters.py does the looking up.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache, partial

import numpy as np
import pandas as pd

from calibration.forest.arrays import Forest
from calibration.importers.base import Json
from calibration.importers.catboost.document import Document, questions_of
from calibration.parts.lookups.counters import (
    MULTIPLIER,
    Combination,
    Counters,
    Element,
    Layout,
    signed,
)

_MOST_TRIED = 2**21  # solutions for one element of a combination
_WHOLE_CATEGORY = "cat_feature_value"  # the kind of element that is a category's hash


def convert_with_counters(
    document: Document,
    number_splits: Forest,
    n_features: int,
    source_of: Mapping[int, int],
    filled: tuple[tuple[int, str], ...],
) -> tuple[Forest, Counters | None]:
    """Convert a model with categories to a forest, and the counters that it reads.

    `number_splits` are the document's, as splits on the features. `source_of` has the feature
    behind each input that is a category, and `filled` is as in `Layout`. The forest's inputs are
    the features, then the hashes of the one-hot categories, and then the counters.
    """
    questions = questions_of(number_splits)
    question_of_border = {
        (number["feature_index"], border): question
        for (number, border), question in zip(document.number_borders, questions, strict=True)
    }
    feature_of_category = {}
    one_hot: list[int] = []
    for category in document.categories:
        feature = source_of[category["flat_feature_index"]]
        feature_of_category[category["feature_index"]] = feature
        if category.get("values"):
            index = n_features + len(one_hot)
            questions += [Element(index, _around(value)) for value in category["values"]]
            one_hot.append(feature)
    if not one_hot and not document.ctrs:
        return document.forest(questions), None

    def element_of(entry: Json) -> Element:
        """Convert one part of a counter's key, as CatBoost's JSON describes it."""
        if entry["combination_element"] == "float_feature":
            return question_of_border[entry["float_feature_index"], entry["border"]]
        borders = _around(entry["value"]) if "value" in entry else None
        return Element(feature_of_category[entry["cat_feature_index"]], borders)

    # The counters of one combination share a table, and become consecutive inputs.
    ctr_numbers = defaultdict(list)
    for number, ctr in enumerate(document.ctrs):
        ctr_numbers[tuple(map(element_of, ctr["elements"]))].append(number)
    input_of_ctr: dict[int, int] = {}
    element_numbers: dict[Element, int] = {}
    combinations = []
    all_keys, all_ranks = [np.empty(0, np.uint64)], [np.empty(0, np.uint8)]
    for elements, numbers in ctr_numbers.items():
        for number in numbers:
            input_of_ctr[number] = n_features + len(one_hot) + len(input_of_ctr)
        for element in elements:
            element_numbers.setdefault(element, len(element_numbers))
        keys, ranks = _table(document, [document.ctrs[number] for number in numbers])
        parts = tuple(element_numbers[element] for element in elements)
        combinations.append(Combination(parts, len(keys), len(numbers)))
        all_keys.append(keys)
        all_ranks.append(ranks.ravel())

    # A table holds a counter's rank among its borders, so a question asks for a higher rank.
    for number, ctr in enumerate(document.ctrs):
        for rank in range(len(ctr["borders"])):
            questions.append(Element(input_of_ctr[number], (rank + 0.5,)))
    layout = Layout(tuple(one_hot), tuple(element_numbers), tuple(combinations), filled)
    counters = Counters(layout, np.concatenate(all_keys), np.concatenate(all_ranks))
    return document.forest(questions), counters


def known_hashes(document: Document) -> dict[int, set[int]]:
    """Recover the hashes of the values that the model knows, for each input that is a category.

    A combination's key is linear in its elements, so it can be solved for one of them where the
    others' values are known. Only a true solution fits in 32 bits. Of a category that stands only
    in large combinations, some values may be missed.
    """
    known = {
        category["feature_index"]: set(category.get("values", ()))
        for category in document.categories
    }
    elements_of = {ctr["identifier"]: ctr["elements"] for ctr in document.ctrs}
    complete = set()  # the categories that have a counter to themselves
    for identifier in sorted(elements_of, key=lambda identifier: len(elements_of[identifier])):
        elements = elements_of[identifier]
        keys, _ = _counts(document, identifier)
        for position, element in enumerate(elements):
            category = element.get("cat_feature_index")
            if element["combination_element"] != _WHOLE_CATEGORY or category in complete:
                continue
            choices = [_possible_values(other, known) for other in elements]
            known[category].update(_solve(keys, choices, position))
            if len(elements) == 1:
                complete.add(category)
    return {
        index: {value % 2**32 for value in values}
        for index, values in zip(document.category_inputs, known.values(), strict=True)
    }


def training_counts(document: Document, index: int, hashes: list[int]) -> np.ndarray | None:
    """Give the training rows of some values of an input, if a counter has them by class.

    The result is hashes x classes, and then a row of zeros.
    """
    category = document.categories[document.category_inputs.index(index)]
    alone = {"cat_feature_index": category["feature_index"], "combination_element": _WHOLE_CATEGORY}
    for ctr in document.ctrs:
        if ctr["elements"] == [alone] and ctr["ctr_type"] in ("Borders", "Buckets"):
            keys, counts = _counts(document, ctr["identifier"])
            wanted = _as_elements(hashes) * np.uint64(MULTIPLIER**2 % 2**64)
            return counts[np.append(pd.Index(keys).get_indexer(wanted), -1)]
    return None


def _around(value: int) -> tuple[float, float]:
    """Give the borders between which only one hash lies."""
    return signed(value) - 0.5, signed(value) + 0.5


def _as_elements(hashes: list[int]) -> np.ndarray:
    """Widen 32-bit hashes as CatBoost does to make a key, by extending their sign."""
    return signed(np.array(hashes, np.int64)).view(np.uint64)


def _counts(document: Document, identifier: str) -> tuple[np.ndarray, np.ndarray]:
    """Read a counter's keys, and keys x counts. A last row of zeros is for any other key."""
    data = document.ctr_data[identifier]
    rows = np.array(data["hash_map"], object).reshape(-1, data["hash_stride"])
    return rows[:, 0].astype(np.uint64), np.pad(rows[:, 1:].astype(float), ((0, 1), (0, 0)))


def _table(document: Document, ctrs: list[Json]) -> tuple[np.ndarray, np.ndarray]:
    """Tabulate one combination: its keys, and keys x counters of ranks, then those of any other.

    Keys that rank just as an unseen one does are left out.
    """
    counts_of = cache(partial(_counts, document))
    keys = np.unique(np.concatenate([counts_of(ctr["identifier"])[0] for ctr in ctrs]))
    ranks = np.empty((len(keys) + 1, len(ctrs)), np.uint8)
    for column, ctr in zip(ranks.T, ctrs, strict=True):
        ctr_keys, counts = counts_of(ctr["identifier"])
        ctr_ranks = _ranks(ctr, counts, document.ctr_data[ctr["identifier"]]["counter_denominator"])
        column[:] = ctr_ranks[-1]
        column[np.searchsorted(keys, ctr_keys)] = ctr_ranks[:-1]
    is_kept = (ranks[:-1] != ranks[-1]).any(axis=1)
    return keys[is_kept], ranks[np.append(is_kept, True)]


def _ranks(ctr: Json, counts: np.ndarray, denominator: int) -> np.ndarray:
    """Compute a counter from each row of counts, in float32 as CatBoost does, and give its rank."""
    kind, target = ctr["ctr_type"], ctr["target_border_idx"]
    total = counts.sum(axis=1)
    if kind in ("Counter", "FeatureFreq"):
        good, total = counts[:, 0], np.array(denominator)
    elif kind == "Borders":
        good = counts[:, target + 1 :].sum(axis=1)
    elif kind == "Buckets":
        good = counts[:, target]
    else:  # a mean of the label
        good, total = counts.T
    names = ("prior_numerator", "prior_denomerator", "shift", "scale")  # CatBoost's own spelling
    prior_good, prior_total, shift, scale = (np.float32(ctr[name]) for name in names)
    rate = (good.astype(np.float32) + prior_good) / (total.astype(np.float32) + prior_total)
    return np.searchsorted(np.array(ctr["borders"], np.float32), (rate + shift) * scale)


def _possible_values(element: Json, known: Mapping[int, set[int]]) -> np.ndarray:
    """List the values that an element may have: a category's known hashes, or else 0 and 1."""
    if element["combination_element"] == _WHOLE_CATEGORY:
        return _as_elements(sorted(known[element["cat_feature_index"]]))
    return _as_elements([0, 1])


def _solve(keys: np.ndarray, choices: list[np.ndarray], position: int) -> list[int]:
    """Find the values of one element that make these keys, with some `choices` of the others.

    Of n elements, that at position p is multiplied by `MULTIPLIER ** (n + 1 - p)`, modulo 2 ** 64.
    """
    remainders = keys
    for other, values in enumerate(choices):
        if other != position:
            factor = np.uint64(pow(MULTIPLIER, len(choices) + 1 - other, 2**64))
            tried = values[: max(_MOST_TRIED // max(len(remainders), 1), 1)]
            remainders = np.subtract.outer(remainders, tried * factor).ravel()
    inverse = np.uint64(pow(MULTIPLIER, position - len(choices) - 1, 2**64))
    solutions = (remainders * inverse).view(np.int64)
    return np.unique(solutions[solutions == signed(solutions)]).tolist()
