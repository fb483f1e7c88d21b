"""A whole model as one ONNX graph: categories, rates, forest, calibrator and corrections."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

import calibration
from calibration import calibrators
from calibration.calibrators.base import Prediction, Values
from calibration.exporting.onnx_trees import leaf_sums
from calibration.exporting.tracing import ML, Graph
from calibration.features import Feature
from calibration.features.feature import UNSEEN
from calibration.parts import ModelParts
from calibration.parts.heads import ScoreColumn, ScoreColumns
from calibration.parts.lookups.rates import MISSING_SLOT, PAIR_STRIDE, Rates, RateTable
from calibration.parts.scorer import Scorer

_OPSETS = {"": 19, ML: 5}
_IR_VERSION = 10


def outputs_of(scorer: Scorer) -> dict[str, ValueInfoProto]:
    """Declare the graph's outputs, by name."""
    outputs = [_declare("score"), _declare("probability")]
    if scorer.classes:
        outputs.append(_declare("prediction", is_text=True))
        outputs.append(_declare("probabilities", len(scorer.classes)))
    return {output.name: output for output in outputs}


def _declare(name: str, *width: int, is_text: bool = False) -> ValueInfoProto:
    """Declare an input or output of the graph: N rows of doubles or texts, perhaps `width` wide."""
    kind = TensorProto.STRING if is_text else TensorProto.DOUBLE
    return helper.make_tensor_value_info(name, kind, ["N", *width])


def inputs_of(scorer: Scorer) -> dict[str, Feature]:
    """Give the features by their names in the graph, which cannot be an output's.

    A model that uses none still takes one, to count the rows.
    """
    features, outputs = scorer.used or scorer.features[:1], outputs_of(scorer)
    taken = {*outputs, *(feature.name for feature in features)}
    inputs = {}
    for feature in features:
        name = feature.name
        while feature.name in outputs and name in taken:
            name += "_input"
        inputs[name] = feature
    return inputs


def build(model: ModelParts) -> ModelProto:
    """Translate a model into ONNX."""
    scorer = model.scorer
    graph, features, outputs = Graph(scorer.head.n_outputs), inputs_of(scorer), outputs_of(scorer)
    columns = {feature.name: graph.value(name) for name, feature in features.items()}
    results = _Translation(graph, scorer, columns).outputs(model.positive)
    for name, value in zip(outputs, results, strict=True):
        graph.node("Identity", value, output=name)
    inputs = [_declare(name, is_text=features[name].kind == "category") for name in features]
    built = helper.make_model(
        helper.make_graph(graph.nodes, "leafcal", inputs, [*outputs.values()], graph.constants),
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="leafcal",
        producer_version=calibration.__version__,
    )
    helper.set_model_props(built, {"model_id": model.model_id})
    return built


class _Translation:
    """The steps of `Scorer.predict`, on traced arrays. `columns` are the inputs by feature."""

    def __init__(self, graph: Graph, scorer: Scorer, columns: dict[str, np.ndarray]) -> None:
        self._graph, self._scorer, self._columns = graph, scorer, columns
        self._features = {feature.name: feature for feature in scorer.features}
        self._numbers = {name: self._encoded(self._features[name]) for name in columns}

    def outputs(self, positive: int | None) -> list[np.ndarray]:
        """Give the values of `outputs_of`. A row that lacks a score gets an empty prediction."""
        graph, scorer = self._graph, self._scorer
        codes: Values = {
            stage.feature: self._segment_codes(stage.feature) for stage in scorer.corrections
        }
        first = replace(self._head(), values=codes)
        probabilities = calibrators.apply_stages(scorer.stages, first)[-1]
        if not scorer.has_forest:  # Min and Max may lose a NaN
            probabilities = np.where(np.isnan(first.score), np.nan, probabilities)
        if not scorer.classes:
            return [*first.score, *probabilities]
        likeliest = graph.node("ArgMax", probabilities, axis=0)

        def chosen(by_class: np.ndarray) -> np.ndarray:
            if positive is None:
                return graph.node("Squeeze", graph.node("GatherElements", by_class, likeliest), [0])
            return graph.take(by_class, positive)

        probability = chosen(probabilities)
        code = graph.node("Where", np.isnan(probability), -1, graph.node("Squeeze", likeliest, [0]))
        prediction = graph.take(np.array([*scorer.classes, ""], dtype=object), code)
        return [
            chosen(first.score),
            probability,
            prediction,
            graph.node("Transpose", probabilities),
        ]

    def _encoded(self, feature: Feature) -> np.ndarray:
        """Give a feature's numbers. An empty text is a missing category."""
        if feature.kind != "category":
            return self._columns[feature.name]
        texts = _in_usual_cases(feature.categories)
        codes = dict(zip(texts, feature.read(pa.array(texts, pa.string())), strict=True))
        unseen = UNSEEN if feature.keeps_unseen else np.nan
        return self._by_text(feature.name, {"": np.nan} | codes, unseen)

    def _by_text(self, name: str, numbers: dict[str, float], otherwise: float) -> np.ndarray:
        """Look up each text of an input among the keys of `numbers`."""
        index = self._graph.node(
            "LabelEncoder",
            self._columns[name],
            domain=ML,
            keys_strings=list(numbers),
            values_int64s=list(range(len(numbers))),
            default_int64=len(numbers),
        )
        return self._graph.take(np.array([*numbers.values(), otherwise], np.float64), index)

    def _by_number(
        self, values: np.ndarray, keys: np.ndarray, table: np.ndarray
    ) -> list[np.ndarray]:
        """Look up `values` among sorted `keys`, and give an `(n,)` array for each row of `table`.

        `table` has a column for each key. A value that is no key gets 0.
        """
        take, rank = self._graph.take, self._graph.rank(keys, values)
        is_known = values == take(np.append(keys, np.nan), rank)
        return [np.where(is_known, take(np.append(row, 0.0), rank), 0.0) for row in table]

    def _head(self) -> Prediction:
        """Trace the head's prediction, with any rates that it reads."""
        head, rates = self._scorer.head, self._scorer.lookup
        inputs = [self._numbers[feature.name] for feature in self._scorer.read_directly]
        if isinstance(rates, Rates):
            look_up = cache(self._rate_inputs)
            for number in self._scorer.looked_up:
                position, row = divmod(number, rates.width)
                inputs.append(look_up(rates.tables[position])[row])
        if isinstance(head, ScoreColumn):
            return _column_prediction(head, inputs[0])
        if isinstance(head, ScoreColumns):
            pairs = zip(head.columns, inputs, strict=True)
            return head.joined([_column_prediction(entry.column, x) for entry, x in pairs])
        inputs = inputs or list(self._numbers.values())[:1]  # to count the rows
        return head.from_sums(leaf_sums(self._graph, head.forest, inputs, head.leaf_numbers))

    def _rate_inputs(self, table: RateTable) -> list[np.ndarray]:
        """Look up one table's inputs. Doubles hold every key, and an unseen value's is negative."""
        key = np.zeros(())
        for index in table.places:
            codes = self._numbers[self._scorer.features[index].name]
            slots = np.where(np.isnan(codes), MISSING_SLOT, codes + 1)
            key = key * PAIR_STRIDE + np.where(codes == UNSEEN, -(2.0**60), slots)
        return self._by_number(key, table.keys.astype(np.float64), table.inputs)

    def _segment_codes(self, segments: Feature) -> np.ndarray:
        """Give each row's segment for a correction, whose categories may not be the forest's."""
        feature = self._features[segments.name]
        if feature.kind == "category":
            texts = _in_usual_cases(["", *segments.categories, *feature.categories])
            codes = dict(zip(texts, segments.read(pa.array(texts)), strict=True))
            return self._by_text(feature.name, codes, UNSEEN)
        # A float32 is read as it prints, but reaches the graph as the double that it equals.
        exact = feature.read(pa.array(segments.categories, pa.string())).astype(np.float64)
        with np.errstate(over="ignore"):
            single = exact.astype(np.float32)
        single = np.where(single.astype(str).astype(np.float64) == exact, single, np.nan)
        keys, first = np.unique(np.concatenate([exact, single]), return_index=True)
        code_of_key = first[~np.isnan(keys)] % len(exact)
        values = self._numbers[feature.name]
        (from_1,) = self._by_number(values, keys[~np.isnan(keys)], np.array([code_of_key + 1.0]))
        return np.where(np.isnan(values), np.nan, from_1 - 1)


def _in_usual_cases(texts: Sequence[str]) -> list[str]:
    """Add the usual letter cases of each text, as a graph can only look for exact ones."""
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    return list(dict.fromkeys(case(text) for case in cases for text in texts))


def _column_prediction(head: ScoreColumn, values: np.ndarray) -> Prediction:
    """Read a column of scores. A graph cannot refuse one that is out of range, so that gets NaN."""
    score = head.scores(values)
    is_bad = np.isnan(values) | (score < 0) | (score > 1)
    return Prediction(np.where(is_bad, np.nan, score), values)
