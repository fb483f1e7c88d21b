"""No ONNX graph is written until ONNX Runtime has given the model's own answers with it."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibration import extras
from calibration.errors import InputError, counted, listed
from calibration.exporting import onnx_graph
from calibration.features import Feature
from calibration.features.feature import UNSEEN
from calibration.parts import ModelParts
from calibration.parts.heads import ForestHead, ScoreColumn, ScoreColumns
from calibration.parts.lookups.rates import PAIR_STRIDE, Rates
from calibration.parts.scorer import Scorer
from calibration.timing import MICROSECONDS_A_DAY

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_ROWS = 2000
_TOLERANCE = 1e-6
_FURTHEST_DAY = 100_000


def checked(model: ModelParts) -> bytes:
    """Build a model's ONNX file, and test it in ONNX Runtime on made-up rows.

    Raise `InputError` if its results differ from the model's, or if ONNX cannot express the model.
    """
    hashed = [feature.name for feature in model.scorer.used if feature.hashed]
    if hashed:
        raise InputError(
            f"ONNX cannot compute the hash by which this forest knows the categories "
            f"{listed(hashed)}.\nExport the model for MLflow."
        )
    runtime = extras.require("onnxruntime", extra="onnx")
    runtime.disable_telemetry_events()
    content = onnx_graph.build(model).SerializeToString()
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    table = _made_up_rows(model.scorer)
    # A model does not record its columns' types, so both precisions are tried.
    for rows in (table, pa.table(list(map(_as_float32, table.columns)), table.column_names)):
        n_differing = _count_differing(session, model, rows)
        if n_differing:
            raise InputError(
                f"ONNX Runtime {runtime.__version__} disagrees with this model in {n_differing:,} "
                f"of {counted(_ROWS)} tried, so nothing was written.\nTry another version of it."
            )
    return content


def _count_differing(session: "InferenceSession", model: ModelParts, table: pa.Table) -> int:
    """Count the rows in which the graph's numbers are not the model's."""
    scorer, feed = model.scorer, {}
    for name, feature in onnx_graph.inputs_of(scorer).items():
        if feature.kind == "category":
            feed[name] = np.asarray(table[feature.name].fill_null(""), dtype=object)
        else:
            feed[name] = feature.read(table[feature.name]).astype(np.float64)
    score, probability, *class_outputs = session.run(list(onnx_graph.outputs_of(scorer)), feed)
    predicted = scorer.predict(scorer.read(table), _ROWS, model.positive)
    from_onnx, from_model = [score, probability], [predicted.score, predicted.probability]
    if class_outputs:  # where two classes tie but for rounding, the score may be either's
        from_onnx = [probability, *class_outputs[1].T]
        from_model = [predicted.probability, *predicted.probabilities]
    agrees = np.isclose(from_onnx, from_model, rtol=0, atol=_TOLERANCE, equal_nan=True).all(axis=0)
    return int((~agrees).sum())


def _as_float32(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Narrow a column of doubles. Numbers too long for that become null."""
    if column.type != pa.float64():
        return column
    return pc.if_else(pc.less(pc.abs(column), 2**24), column, None).cast(pa.float32())


def _made_up_rows(scorer: Scorer) -> pa.Table:
    """Draw values on and beside the borders, missing and unseen ones, and pairs that have rates."""
    random = np.random.default_rng(0)
    numbers = [random.choice(_values_to_try(scorer, n), _ROWS) for n in range(len(scorer.features))]
    rates = scorer.lookup.tables if isinstance(scorer.lookup, Rates) else ()
    for table in rates:
        if len(table.places) == 2 and len(table.keys):
            rows = random.choice(_ROWS, _ROWS // len(rates))
            slots = np.divmod(random.choice(table.keys, len(rows)), PAIR_STRIDE)
            for index, slot in zip(table.places, slots, strict=True):
                numbers[index][rows] = slot - 1
    columns = {}
    for feature, column in zip(scorer.features, numbers, strict=True):
        column[random.random(_ROWS) < 0.05] = np.nan
        columns[feature.name] = _as_column(feature, column)
    return pa.table(columns)


def _values_to_try(scorer: Scorer, index: int) -> np.ndarray:
    """Give the numbers of one feature that are worth trying."""
    feature, head = scorer.features[index], scorer.head
    if feature.kind == "category":
        return np.arange(UNSEEN, len(feature.categories))
    if isinstance(head, ScoreColumns):
        head = head.columns[min(index, len(head.columns) - 1)].column
    if isinstance(head, ForestHead):
        borders = head.forest.borders_of(index)
        beside = [np.nextafter(borders, np.inf), np.nextafter(borders, -np.inf)]
        choices = np.concatenate([borders, *beside, [0.0]])
    else:
        choices = np.append(_range_of(head), head.codes)
    for correction in scorer.corrections:
        if correction.feature.name == feature.name:  # half of the rows then lie in its segments
            segments = feature.read(pa.array(correction.feature.categories, pa.string()))
            choices = np.append(choices, np.resize(segments, len(choices) + len(segments)))
    return choices


def _range_of(head: ScoreColumn) -> np.ndarray:
    """Give values from all over a score column's range."""
    if head.knots:
        return np.append(head.knots, np.convolve(head.knots, [0.5, 0.5]))
    if head.spread:
        return head.centre + head.spread * np.linspace(-15, 15, 999)
    return np.linspace(0, 1, 999)


def _as_column(feature: Feature, numbers: np.ndarray) -> pa.Array:
    """Turn a feature's numbers back into a column as a user would give it."""
    is_missing = np.isnan(numbers)
    if feature.kind == "category":
        texts = pa.array([*feature.categories, "\x01unseen"])
        codes = np.nan_to_num(numbers).astype(int) % len(texts)
        column = texts.take(pa.array(codes, mask=is_missing))
        # After a pipeline's fillna(""), an empty text is what a missing value is.
        return column.fill_null("") if "" in feature.categories else column
    if feature.kind == "time":
        days = np.nan_to_num(numbers).clip(-_FURTHEST_DAY, _FURTHEST_DAY)
        microseconds = np.round(days * MICROSECONDS_A_DAY).astype(np.int64)
        return pa.array(microseconds, pa.timestamp("us"), mask=is_missing)
    return pa.array(numbers, mask=is_missing)
