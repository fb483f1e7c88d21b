"""Arrays that write ONNX operators in the place of computing.

A calibrator's own `apply` runs on them, so each formula stands once. They pass for NumPy's arrays,
and are typed as those. They know the `_OPERATORS`, and the functions of `__array_function__`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import NodeProto, TensorProto, helper, numpy_helper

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
    """The nodes and constants of an ONNX graph, as it is being written."""

    def __init__(self, n_outputs: int) -> None:
        self.n_outputs = n_outputs
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def value(self, name: str) -> np.ndarray:
        """Give the array that stands for the graph's value of this name."""
        return cast(np.ndarray, _Traced(self, name))

    def node(
        self,
        operator: str,
        *inputs: object,
        domain: str = "",
        output: str = "",
        **attributes: object,
    ) -> np.ndarray:
        """Add an operator, and give its output. An input that is not traced becomes a constant."""
        names = [self._name_of(value) for value in inputs]
        output = output or f"leafcal/{operator}{len(self.nodes)}"
        node = helper.make_node(operator, names, [output], domain=domain)
        for key, value in sorted(attributes.items()):
            if isinstance(value, np.ndarray):
                value = numpy_helper.from_array(value)
            node.attribute.append(helper.make_attribute(key, value))
        self.nodes.append(node)
        return self.value(output)

    def _name_of(self, value: object) -> str:
        """Give a value's name in the graph. One that is not traced is first added as a constant."""
        if isinstance(value, _Traced):
            return value.name
        name = f"leafcal/constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def take(self, table: np.ndarray, index: object) -> np.ndarray:
        """Give `table[index]`."""
        return self.node("Gather", table, index)

    def rank(self, rising: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Count how many of the `rising` numbers lie below each value, by a binary search."""
        padded = np.append(rising, np.full(len(rising) + 1, np.inf))
        rank = np.isnan(values).astype(np.int64) * np.int64(0)
        for step in 2 ** np.arange(len(rising).bit_length(), dtype=np.int64)[::-1]:
            is_above = values > self.take(padded, rank + (step - 1))
            rank = rank + is_above.astype(np.int64) * step
        return rank

    def interpolate(self, values: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
        """Add the operators for linear interpolation, as `np.interp` computes it."""
        slopes = np.concatenate([[0.0], np.diff(ys) / np.diff(xs), [0.0]])
        rank = self.rank(np.array(xs), values)
        x_before = self.take(np.append(xs[0], xs), rank)
        y_before = self.take(np.append(ys[0], ys), rank)
        return y_before + self.take(slopes, rank) * (values - x_before)


class _Traced(NDArrayOperatorsMixin):
    """One value of a graph. Beside a plain Python number, it must hold doubles."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> np.ndarray:
        return self.graph.node(_OPERATORS[ufunc], *map(_typed, inputs))

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        arguments: Sequence[np.ndarray],
        options: Mapping[str, object],
    ) -> object:
        graph = self.graph
        if function is np.where:
            return graph.node("Where", *map(_typed, arguments))
        if function is np.take_along_axis:
            return graph.take(arguments[0], arguments[1])
        if function is np.max:
            return graph.node("ReduceMax", self, [options["axis"]], keepdims=0)
        if function is np.expand_dims:
            return graph.node("Unsqueeze", self, [arguments[1]])
        if function is np.stack:
            return np.concatenate([np.expand_dims(row, 0) for row in arguments[0]])
        if function is np.concatenate:
            return graph.node("Concat", *arguments[0], axis=0)
        if function is np.clip:
            return np.minimum(np.maximum(arguments[0], arguments[1]), arguments[2])
        if function is np.interp:
            return graph.interpolate(*arguments)
        return NotImplemented

    def __iter__(self) -> Iterator[np.ndarray]:
        """Give the rows of a `(K, n)` array."""
        return (self.graph.node("Gather", self, index) for index in range(self.graph.n_outputs))

    def copy(self) -> "_Traced":
        return self

    def astype(self, dtype: type) -> np.ndarray:
        return self.graph.node("Cast", self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _typed(value: object) -> object:
    """Make a plain Python number a double, as ONNX does not mix types."""
    return np.array(value, np.float64) if type(value) in (int, float) else value
