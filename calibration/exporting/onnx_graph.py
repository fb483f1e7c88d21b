"""A whole model as one ONNX graph: categories, rates, forest, calibrator and corrections."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from onnx import TensorProto, helper

import calibration
from calibration import calibrators
from calibration.calibrators.base import Prediction, Values
from calibration.calibrators.correction import Correction
from calibration.exporting.onnx_trees import leaf_sums
from calibration.exporting.tracing import ML, Graph, Traced
from calibration.features import Feature
from calibration.features.feature import UNSEEN
from calibration.parts import ModelParts
from calibration.parts.heads import ScoreColumn, ScoreColumns
from calibration.parts.lookups.rates import MISSING_SLOT, PAIR_STRIDE, Rates, RateTable
from calibration.parts.scorer import Scorer

_OPSETS = {"": 19, ML: 5}
_IR_VERSION = 10


def outputs_of(scorer: Scorer) -> tuple[str, ...]:
    return ("score", "probability", *(("prediction", "probabilities") if scorer.classes else ()))


def inputs_of(scorer: Scorer) -> dict[str, Feature]:
    """By their names in the graph, which cannot be an output's. One is needed to count the rows."""
    features, outputs = scorer.used or scorer.features[:1], outputs_of(scorer)
    taken = {*outputs, *(one.name for one in features)}

    def free(name: str) -> str:
        return free(f"{name}_input") if name in taken else name

    return {free(one.name) if one.name in outputs else one.name: one for one in features}


def build(model: ModelParts) -> Any:
    graph, features = Graph(model.scorer.head.n_outputs), inputs_of(model.scorer)
    given = {feature.name: Traced(graph, name) for name, feature in features.items()}
    outputs = _Translation(graph, model.scorer, given).predictions(model.positive)
    for name, value in zip(outputs_of(model.scorer), outputs, strict=True):
        graph.nodes.append(helper.make_node("Identity", [value.name], [name]))

    def declared(name: str, is_text: bool, *width: int) -> Any:
        kind = TensorProto.STRING if is_text else TensorProto.DOUBLE
        return helper.make_tensor_value_info(name, kind, ["N", *width])

    results = [
        declared(name, name == "prediction", *[graph.n_outputs] * (name == "probabilities"))
        for name in outputs_of(model.scorer)
    ]
    inputs = [declared(name, feature.kind == "category") for name, feature in features.items()]
    built = helper.make_model(
        helper.make_graph(graph.nodes, "leafcal", inputs, results, graph.constants),
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="leafcal",
        producer_version=calibration.__version__,
    )
    helper.set_model_props(built, {"model_id": model.model_id})
    return built


class _Translation:
    """The steps of `Scorer.predict`. numpy's functions take a `Traced`, which mypy cannot know."""

    def __init__(self, graph: Graph, scorer: Scorer, given: dict[str, Traced]) -> None:
        self._graph, self._scorer, self._given = graph, scorer, given
        self._features = {feature.name: feature for feature in scorer.features}
        self._numbers: dict[str, Any] = {
            name: self._encoded(self._features[name]) for name in given
        }

    def predictions(self, positive: int | None) -> tuple[Any, ...]:
        codes: Values = {one.feature: self._segment_codes(one) for one in self._scorer.corrections}
        first = replace(self._head(), values=codes)
        probability = calibrators.apply_stages(self._scorer.stages, first)[-1].score
        if not self._scorer.has_forest:  # Min and Max may lose a NaN
            probability = np.where(np.isnan(first.score), np.nan, probability)
        if not self._scorer.classes:
            return (*first.score, *probability)
        return self._of_classes(first.score, probability, positive)

    def _of_classes(self, score: Any, probability: Any, positive: int | None) -> tuple[Any, ...]:
        """A row that lacks a score gets an empty prediction."""
        node, classes = self._graph.node, self._scorer.classes
        likeliest = node("ArgMax", probability, axis=0)
        own, chosen = (
            node("Squeeze", node("GatherElements", one, likeliest), [0])
            if positive is None
            else node("Gather", one, positive)
            for one in (score, probability)
        )
        place = node("Where", np.isnan(chosen), -1, node("Squeeze", likeliest, [0]))
        prediction = place.picking_from(np.array([*classes, ""], dtype=object))
        return own, chosen, prediction, node("Transpose", probability)

    def _encoded(self, feature: Feature) -> Traced:
        if feature.kind != "category":
            return self._given[feature.name]
        texts = _in_usual_cases(feature.categories)
        codes = {"": np.nan} | dict(
            zip(texts, feature.encode(pa.array(texts, pa.string()))[0], strict=True)
        )
        return self._by_text(feature, codes, UNSEEN if feature.keeps_unseen else np.nan)

    def _by_text(self, feature: Feature, numbers: dict[str, float], otherwise: float) -> Traced:
        keys = {"keys_strings": list(numbers), "values_int64s": list(range(len(numbers)))}
        place = self._graph.node(
            "LabelEncoder", self._given[feature.name], domain=ML, default_int64=len(numbers), **keys
        )
        return place.picking_from(np.array([*numbers.values(), otherwise], dtype=np.float64))

    def _head(self) -> Prediction:
        head, rates = self._scorer.head, self._scorer.lookup
        columns = [self._numbers[feature.name] for feature in self._scorer.read_directly]
        if isinstance(rates, Rates):
            look_up = cache(self._rate_inputs)
            for number in self._scorer.looked_up:
                position, row = divmod(number, rates.width)
                columns.append(look_up(rates.tables[position])[row])
        columns = columns or [*self._numbers.values()][:1]
        if isinstance(head, ScoreColumn):
            return _of_column(head, *columns)
        if isinstance(head, ScoreColumns):
            return head.joined([*map(_of_column, (one.column for one in head.columns), columns)])
        sums: Any = leaf_sums(self._graph, head.forest, columns, head.leaf_numbers)
        return Prediction(head.forest.score(sums[0]), sums[-1])

    def _rate_inputs(self, table: RateTable) -> list[Any]:
        """Doubles hold every key exactly. An unseen value makes the key negative."""
        key: Any = 0.0
        for place in table.places:
            codes = self._numbers[self._scorer.features[place].name]
            slots = np.where(
                codes == UNSEEN, -(2.0**60), np.where(np.isnan(codes), MISSING_SLOT, codes + 1)
            )
            key = key * PAIR_STRIDE + slots
        return self._by_number(key, table.keys.astype(np.float64), table.inputs)

    def _by_number(self, values: Any, rising: np.ndarray, numbers: np.ndarray) -> list[Any]:
        """For each row of `numbers`, the entry of the key that a value equals, or else 0."""
        rank = values.rank_among(rising)
        is_known = values == rank.picking_from(np.append(rising, np.nan))
        return [np.where(is_known, rank.picking_from(np.append(row, 0.0)), 0.0) for row in numbers]

    def _segment_codes(self, correction: Correction) -> Any:
        """The column as the correction reads it, which may not be as the forest does."""
        own, feature = correction.feature, self._features[correction.feature.name]
        if feature.kind == "category":
            texts = _in_usual_cases(["", *own.categories, *feature.categories])
            codes = own.encode(pa.array(texts))[0]
            return self._by_text(feature, dict(zip(texts, codes, strict=True)), UNSEEN)
        # A float32 is read as it prints, but reaches the graph as the double that it equals.
        exact = feature.encode(pa.array(own.categories, pa.string()))[0].astype(np.float64)
        with np.errstate(over="ignore"):
            single = exact.astype(np.float32)
        single = np.where(single.astype(str).astype(np.float64) == exact, single, np.nan)
        keys, first = np.unique(np.concatenate([exact, single]), return_index=True)
        first, keys = first[~np.isnan(keys)] % len(exact), keys[~np.isnan(keys)]
        values = self._numbers[feature.name]
        (place,) = self._by_number(values, keys, np.array([first + 1.0]))
        return np.where(np.isnan(values), np.nan, place - 1)


def _in_usual_cases(texts: Sequence[str]) -> list[str]:
    """Add the usual letter cases of each text, as a graph can only look for exact ones."""
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    return list(dict.fromkeys(case(text) for case in cases for text in texts))


def _of_column(head: ScoreColumn, values: Any) -> Prediction:
    score = head.scores(values)
    is_bad = np.isnan(values) | (score < 0) | (score > 1)
    return Prediction(np.where(is_bad, np.nan, score), values)
