"""Arrays that write ONNX operators in the place of computing.

A calibrator's own `apply` runs on them, so each formula stands once.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"
_OPERATORS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.true_divide: "Div",
    np.negative: "Neg",
    np.exp: "Exp",
    np.log: "Log",
    np.minimum: "Min",
    np.maximum: "Max",
    np.isnan: "IsNaN",
    np.equal: "Equal",
    np.greater: "Greater",
    np.less: "Less",
    np.bitwise_or: "Or",
}


class Graph:
    def __init__(self, n_outputs: int) -> None:
        self.n_outputs = n_outputs
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, operator: str, *inputs: Any, domain: str = "", **attributes: Any) -> "Traced":
        """An input that is no `Traced` becomes a constant. An attribute may be an array."""
        names = [one.name if isinstance(one, Traced) else self._constant(one) for one in inputs]
        given = {
            key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for key, value in attributes.items()
        }
        output = f"leafcal/{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], domain=domain, **given))
        return Traced(self, output)

    def _constant(self, value: Any) -> str:
        name = f"leafcal/constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


class Traced(NDArrayOperatorsMixin):
    """One value of a graph. Beside a plain Python number, it must hold doubles."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> "Traced":
        return self.graph.node(_OPERATORS[ufunc], *map(_typed, inputs))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where:
            return self.graph.node("Where", *map(_typed, arguments))
        if function is np.take_along_axis:
            return arguments[1].picking_from(arguments[0])
        if function is np.max:
            return self.graph.node("ReduceMax", self, [options["axis"]], keepdims=0)
        if function is np.stack:
            rows = (self.graph.node("Unsqueeze", row, [0]) for row in arguments[0])
            return self.graph.node("Concat", *rows, axis=0)
        if function is np.concatenate:
            return self.graph.node("Concat", *arguments[0], axis=0)
        if function is np.clip:
            return np.minimum(np.maximum(arguments[0], arguments[1]), arguments[2])
        return self._interpolated(*arguments[1:]) if function is np.interp else NotImplemented

    def __iter__(self) -> Iterator["Traced"]:
        """The rows of an array of classes x rows."""
        return (self.graph.node("Gather", self, place) for place in range(self.graph.n_outputs))

    def copy(self) -> "Traced":
        return self

    def astype(self, dtype: type) -> "Traced":
        return self.graph.node("Cast", self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def as_column(self) -> "Traced":
        return self.graph.node("Unsqueeze", self, [1])

    def picking_from(self, table: np.ndarray) -> "Traced":
        return self.graph.node("Gather", table, self)

    def rank_among(self, rising: np.ndarray) -> "Traced":
        """How many of these lie below each value, by a binary search."""
        padded = np.append(rising, np.full(len(rising) + 1, np.inf))
        rank = self.graph.node("IsNaN", self).astype(np.int64) * np.int64(0)
        for step in 2 ** np.arange(len(rising).bit_length(), dtype=np.int64)[::-1]:
            rank = rank + (self > (rank + (step - 1)).picking_from(padded)).astype(np.int64) * step
        return rank

    def _interpolated(self, xs: Sequence[float], ys: Sequence[float]) -> "Traced":
        x, y = np.array(xs), np.array(ys)
        slopes = np.concatenate([[0.0], np.diff(y) / np.diff(x), [0.0]])
        rank = self.rank_among(x)
        x_before, y_before = (rank.picking_from(np.append(side[0], side)) for side in (x, y))
        return y_before + rank.picking_from(slopes) * (self - x_before)


def _typed(value: Any) -> Any:
    return np.float64(value) if type(value) in (int, float) else value
