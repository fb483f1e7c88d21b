"""A model to bytes and back: JSON and arrays, no pickle. docs/format.md describes the file."""

import hashlib
import json
import struct
from dataclasses import asdict, dataclass

import numpy as np

from calibration import limits
from calibration.calibrators import Calibrator, Stage
from calibration.calibrators.correction import Correction
from calibration.errors import InputError, first_line
from calibration.features import Feature
from calibration.forest.arrays import DTYPES, Forest, Link
from calibration.logits import PerOutput
from calibration.parts import ModelParts, migrations
from calibration.parts.heads import ForestHead, Head, ScoreColumn, ScoreColumns
from calibration.parts.lookups import Lookup
from calibration.parts.lookups.counters import Counters, Layout
from calibration.parts.lookups.rates import Rates, RateTable
from calibration.parts.migrations import FORMAT
from calibration.parts.record import Record
from calibration.parts.scorer import Scorer
from calibration.parts.validation import validate

_MAGIC = b"LEAFCAL\n"
_PREFIX = struct.Struct("<8sIQ")  # magic, format version, length of the JSON
_CHECKSUM_BYTES = 32
_DTYPES = DTYPES | {
    "leaf_weight": "<f8",
    "leaf_cover": "<f8",
    "refresh_weight": "<f8",
    "tree_class": "<i4",
    "rate_keys": "<i8",
    "rate_inputs": "<f4",
    "counter_keys": "<u8",
    "counter_ranks": "|u1",
}
_Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class _Link:
    """How the forest's sum of leaves becomes a score: the forest's entry in the file's JSON."""

    link: Link
    offset: PerOutput


@dataclass(frozen=True)
class _RateTable:
    """A table of rates in the file's JSON: its features' indices, and its number of keys."""

    places: tuple[int, ...]
    size: int


@dataclass(frozen=True)
class _Header:
    """The file's JSON. `arrays` has the length of each array that follows it, in order."""

    features: tuple[Feature, ...]
    forest: _Link | None
    score_column: ScoreColumn | ScoreColumns | None
    rates: tuple[_RateTable, ...]
    counters: Layout | None
    ranking: tuple[Stage, ...]
    calibrator: Calibrator
    correction: Correction | None
    record: Record
    arrays: dict[str, int]

    __pydantic_config__ = {"allow_inf_nan": False, "extra": "forbid", "strict": True}  # noqa: RUF012


def to_bytes(scorer: Scorer, record: Record) -> bytes:
    """Write a model in today's format. Its id is the start of the checksum at the end."""
    head, lookup = scorer.head, scorer.lookup
    arrays: _Arrays = {}
    link, score_column = None, None
    if isinstance(head, ForestHead):
        link = _Link(head.forest.link, head.forest.offset)
        arrays = _forest_arrays(head)
    else:
        score_column = head

    rates, layout = [], None
    if isinstance(lookup, Rates):
        rates = [_RateTable(table.places, len(table.keys)) for table in lookup.tables]
        arrays["rate_keys"] = np.concatenate([table.keys for table in lookup.tables])
        arrays["rate_inputs"] = np.hstack([table.inputs for table in lookup.tables])
    elif isinstance(lookup, Counters):
        layout = lookup.layout
        arrays |= {"counter_keys": lookup.keys, "counter_ranks": lookup.ranks}

    lengths = {name: array.size for name, array in arrays.items()}
    header = _Header(
        scorer.features,
        link,
        score_column,
        tuple(rates),
        layout,
        *scorer.own_stages,
        record,
        lengths,
    )
    text = json.dumps(asdict(header), allow_nan=False).encode()
    payload = [array.astype(_DTYPES[name]).tobytes() for name, array in arrays.items()]
    body = b"".join([_PREFIX.pack(_MAGIC, FORMAT, len(text)), text, *payload])
    size = len(body) + _CHECKSUM_BYTES
    limits.check(size, limits.MODEL_BYTES, "bytes in the model", "Use fewer or smaller trees.")
    return body + hashlib.sha256(body).digest()


def _forest_arrays(head: ForestHead) -> _Arrays:
    """Give the arrays that a model file holds for a forest, by their names in the file."""
    arrays = {name: getattr(head.forest, name) for name in DTYPES}
    arrays["leaf_weight"] = head.leaf_weight
    arrays["leaf_cover"] = head.leaf_cover
    arrays["refresh_weight"] = head.refresh_weight
    arrays["tree_class"] = head.forest.tree_class
    return {name: array for name, array in arrays.items() if array is not None}


def from_bytes(data: bytes) -> ModelParts:
    """Read a model, and refuse one that is damaged or that the kernel could not run safely."""
    if not data.startswith(_MAGIC):
        raise InputError("It is not a leafcal model, or its start is damaged.")
    body, checksum = memoryview(data)[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if len(body) < _PREFIX.size or hashlib.sha256(body).digest() != checksum:
        raise InputError("It is damaged or cut short: its checksum does not match.")
    _, version, length = _PREFIX.unpack_from(body)
    if not 1 <= version <= FORMAT:
        raise InputError(
            f"It has format {version}, and this leafcal reads up to {FORMAT}: upgrade."
        )
    content = body[_PREFIX.size :]
    header = _header(bytes(content[:length]), version)
    try:
        scorer = _scorer(header, _arrays(header.arrays, content[length:]))
        validate(scorer, header.record)
        record = migrations.complete(header.record, scorer, version)
    except (KeyError, ValueError, OverflowError) as error:
        raise InputError(f"Its content is malformed: {first_line(error)}") from None
    return ModelParts(checksum.hex()[:16], version, scorer, record, data)


def new_model(scorer: Scorer, record: Record) -> ModelParts:
    """Make a model through its file, so that it is checked, and is as it will be when loaded."""
    return from_bytes(to_bytes(scorer, record))


def _header(text: bytes, version: int) -> _Header:
    """Parse the file's JSON, bring it up to today's format, and check its types."""
    from pydantic import TypeAdapter, ValidationError  # executors need no pydantic

    try:
        upgraded = migrations.upgrade(json.loads(text), version)
        return TypeAdapter(_Header).validate_json(json.dumps(upgraded))
    except ValidationError as error:
        fault = error.errors()[0]
        path = ".".join(map(str, fault["loc"]))[:100]
        raise InputError(f"Its description is malformed at '{path}': {fault['msg']}.") from None
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"Its description is malformed: {first_line(error)}") from None


def _arrays(lengths: dict[str, int], payload: memoryview) -> _Arrays:
    """Cut the bytes after the JSON into the arrays that it lists."""
    arrays, start = {}, 0
    for name, length in lengths.items():
        arrays[name] = np.frombuffer(payload, _DTYPES[name], max(length, 0), start).copy()
        start += arrays[name].nbytes
    if start != len(payload):
        raise ValueError("the arrays do not fill the file")
    return arrays


def _scorer(header: _Header, arrays: _Arrays) -> Scorer:
    """Build the scorer from a model file's JSON and arrays. It is not yet validated."""
    head = _head(header, arrays)
    stages = (*header.ranking, header.calibrator)
    if header.correction:
        stages += (header.correction,)
    lookup = _lookup(header, arrays, head.n_outputs)
    return Scorer(header.features, head, stages, lookup, header.record.class_names)


def _head(header: _Header, arrays: _Arrays) -> Head:
    """Build the forest from the file's arrays, or give its score columns."""
    if header.forest is None:
        if header.score_column and header.features and not arrays:
            return header.score_column
        raise ValueError("there is neither a forest nor a score column")
    n_classes = len(header.record.classes)
    if n_classes and "tree_class" not in arrays:  # each leaf has a number for every class
        for name in arrays.keys() & {"leaf_value", "leaf_weight", "refresh_weight"}:
            arrays[name] = arrays[name].reshape(-1, n_classes)
    forest = Forest(
        **{name: arrays[name] for name in DTYPES},
        link=header.forest.link,
        offset=header.forest.offset,
        tree_class=arrays.get("tree_class"),
    )
    fitted = (arrays.get(name) for name in ("leaf_weight", "leaf_cover", "refresh_weight"))
    return ForestHead(forest, *fitted)


def _lookup(header: _Header, arrays: _Arrays, n_outputs: int) -> Lookup | None:
    """Build the counters or the tables of rates, if the file has either."""
    if header.counters:
        return Counters(header.counters, arrays["counter_keys"], arrays["counter_ranks"])
    if not header.rates:
        return None
    keys, inputs = arrays["rate_keys"], arrays["rate_inputs"].reshape(n_outputs + 1, -1)
    sizes = [table.size for table in header.rates]
    if not len(keys) == inputs.shape[1] == sum(sizes) or min(sizes) < 0:
        raise ValueError("the rates do not match their tables")
    tables, start = [], 0
    for table in header.rates:
        part = slice(start, start + table.size)
        tables.append(RateTable(table.places, keys[part], inputs[:, part]))
        start += table.size
    return Rates(tuple(tables))
