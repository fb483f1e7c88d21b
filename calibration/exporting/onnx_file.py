"""No ONNX graph is written until ONNX Runtime has given the model's own answers with it."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibration import extras
from calibration.errors import InputError, counted, listed
from calibration.exporting import onnx_graph
from calibration.features import Feature
from calibration.features.feature import MICROSECONDS_A_DAY
from calibration.parts import ModelParts
from calibration.parts.heads import ScoreColumn, ScoreColumns
from calibration.parts.lookups.rates import PAIR_STRIDE, Rates
from calibration.parts.scorer import Scorer

_ROWS = 2000
_TOLERANCE = 1e-6
_FURTHEST_DAY = 100_000


def checked(model: ModelParts) -> bytes:
    if hashed := [one.name for one in model.scorer.used if one.hashed]:
        raise InputError(
            f"ONNX cannot compute CatBoost's hash of the categories {listed(hashed)}.\n"
            "Export the model for MLflow."
        )
    runtime = extras.require("onnxruntime", extra="onnx")
    runtime.disable_telemetry_events()
    scorer, content = model.scorer, onnx_graph.build(model).SerializeToString()
    table = _made_up(scorer)
    for one in scorer.used:
        if "" in one.categories:  # as after a pipeline's fillna(""), for which empty is missing
            table = table.drop_columns(one.name).append_column(
                one.name, table[one.name].fill_null("")
            )
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for rows in (table, _in_single_precision(table)):
        if n_astray := _count_astray(session, model, rows):
            raise InputError(
                f"ONNX Runtime {runtime.__version__} disagrees with this model in {n_astray:,} "
                f"of {counted(_ROWS)} tried, so nothing was written.\nTry another version of it."
            )
    return content


def _count_astray(session: Any, model: ModelParts, table: pa.Table) -> int:
    scorer = model.scorer
    feed = {
        name: np.asarray(table[one.name].fill_null(""), dtype=object)
        if one.kind == "category"
        else one.read(table[one.name]).astype(np.float64)
        for name, one in onnx_graph.inputs_of(scorer).items()
    }
    score, probability, *of_classes = session.run(onnx_graph.outputs_of(scorer), feed)
    found = scorer.predict(scorer.read(table), _ROWS, model.positive)
    theirs, ours = [score, probability], [found.score, found.probability]
    if of_classes:  # where two classes tie but for rounding, the score may be either's
        theirs, ours = [probability, *of_classes[1].T], [found.probability, *found.probabilities]
    agrees = np.isclose(theirs, ours, rtol=0, atol=_TOLERANCE, equal_nan=True).all(axis=0)
    return int((~agrees).sum())


def _in_single_precision(table: pa.Table) -> pa.Table:
    """A model does not record its columns' types, so both are tried. Long numbers become null."""

    def narrowed(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if column.type != pa.float64():
            return column
        return pc.if_else(pc.less(pc.abs(column), 2**24), column, None).cast(pa.float32())

    return pa.table([*map(narrowed, table.columns)], table.column_names)


def _made_up(scorer: Scorer) -> pa.Table:
    """Values on and beside the borders, missing and unseen ones, and the pairs that have rates."""
    random = np.random.default_rng(0)
    numbers = [
        random.choice(_choices(scorer, place), _ROWS) for place in range(len(scorer.features))
    ]
    rates = scorer.lookup.tables if isinstance(scorer.lookup, Rates) else ()
    for table in rates:
        if len(table.places) == 2 and len(table.keys):
            rows = random.choice(_ROWS, _ROWS // len(rates))
            for place, slots in zip(
                table.places,
                np.divmod(random.choice(table.keys, len(rows)), PAIR_STRIDE),
                strict=True,
            ):
                numbers[place][rows] = slots - 1
    for column in numbers:
        column[random.random(_ROWS) < 0.05] = np.nan
    return pa.table(
        {
            one.name: _as_given(one, column)
            for one, column in zip(scorer.features, numbers, strict=True)
        }
    )


def _choices(scorer: Scorer, place: int) -> np.ndarray:
    feature, head = scorer.features[place], scorer.head
    if feature.kind == "category":
        return np.arange(-1.0, len(feature.categories))
    if isinstance(head, ScoreColumns):
        head = head.columns[min(place, len(head.columns) - 1)].column
    if not isinstance(head, ScoreColumn):
        borders = head.forest.borders_of(place)
        found = [
            borders,
            np.nextafter(borders, np.inf),
            np.nextafter(borders, -np.inf),
            np.zeros(1),
        ]
    elif head.knots:
        found = [np.array(head.knots), np.convolve(head.knots, [0.5, 0.5])]
    else:
        found = [
            head.centre + head.spread * np.linspace(-15, 15, 999)
            if head.spread
            else np.linspace(0, 1, 999)
        ]
    if isinstance(head, ScoreColumn):
        found.append(np.array(head.codes))
    for correction in scorer.corrections:
        if correction.feature.name == feature.name:
            segments, _ = feature.encode(pa.array(correction.feature.categories, pa.string()))
            found.append(np.resize(segments, len(found[0]) + len(segments)))
    return np.concatenate(found)


def _as_given(feature: Feature, numbers: np.ndarray) -> pa.Array:
    is_missing = np.isnan(numbers)
    if feature.kind == "category":
        texts = pa.array([*feature.categories, "\x01unseen"])
        return texts.take(
            pa.array(np.nan_to_num(numbers).astype(int) % len(texts), mask=is_missing)
        )
    if feature.kind == "time":
        days = np.nan_to_num(numbers).clip(-_FURTHEST_DAY, _FURTHEST_DAY)
        return pa.array(
            np.round(days * MICROSECONDS_A_DAY).astype(np.int64),
            pa.timestamp("us"),
            mask=is_missing,
        )
    return pa.array(numbers, mask=is_missing)
