"""A model to bytes and back: JSON and arrays, no pickle. docs/format.md describes the file.

The file itself is never rewritten, so it keeps its id. What an older format lacks is left empty.
"""

import hashlib
import json
import struct
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from calibration import limits
from calibration.calibrators import Calibrator, Stage
from calibration.calibrators.correction import Correction
from calibration.errors import InputError, first_line
from calibration.features import Feature
from calibration.forest.arrays import DTYPES, Forest, Link
from calibration.parts import ModelParts
from calibration.parts.heads import ForestHead, Head, ScoreColumn, ScoreColumns
from calibration.parts.lookups.counters import Counters, Layout
from calibration.parts.lookups.rates import Rates, RateTable
from calibration.parts.record import Record
from calibration.parts.scorer import Scorer
from calibration.parts.seen import HASH_RANGE
from calibration.parts.validation import validate

_MAGIC = b"LEAFCAL\n"
_PREFIX = struct.Struct("<8sIQ")  # magic, format version, length of the JSON
_CHECKSUM_BYTES = 32
_BESIDE_LEAVES = ("leaf_weight", "leaf_cover")
_DTYPES = (
    DTYPES
    | dict.fromkeys(_BESIDE_LEAVES, "<f8")
    | {
        "tree_class": "<i4",
        "rate_keys": "<i8",
        "rate_inputs": "<f4",
        "counter_keys": "<u8",
        "counter_ranks": "|u1",
    }
)
Header = dict[str, Any]


@dataclass(frozen=True)
class _Link:
    link: Link
    offset: float | tuple[float, ...]


@dataclass(frozen=True)
class _Rates:
    places: tuple[int, ...]
    size: int


@dataclass(frozen=True)
class _Header:
    features: tuple[Feature, ...]
    forest: _Link | None
    score_column: ScoreColumn | ScoreColumns | None
    rates: tuple[_Rates, ...]
    counters: Layout | None
    ranking: tuple[Stage, ...]
    calibrator: Calibrator
    correction: Correction | None
    record: Record
    arrays: dict[str, int]

    __pydantic_config__ = {"allow_inf_nan": False, "extra": "forbid", "strict": True}  # noqa: RUF012


def to_bytes(scorer: Scorer, record: Record) -> bytes:
    head, arrays, link = scorer.head, {}, None
    if isinstance(head, ForestHead):
        link = _Link(head.forest.link, head.forest.offset)
        arrays = {name: getattr(head.forest, name) for name in DTYPES}
        beside = {name: getattr(head, name) for name in _BESIDE_LEAVES}
        beside["tree_class"] = head.forest.tree_class
        arrays |= {name: array for name, array in beside.items() if array is not None}
    ranking, calibrator, correction = scorer.own_stages
    rates = scorer.lookup.tables if isinstance(scorer.lookup, Rates) else ()
    counters = scorer.lookup if isinstance(scorer.lookup, Counters) else None
    if rates:
        arrays["rate_keys"] = np.concatenate([table.keys for table in rates])
        arrays["rate_inputs"] = np.hstack([table.inputs for table in rates]).ravel()
    if counters:
        arrays |= {"counter_keys": counters.keys, "counter_ranks": counters.ranks}
    header = _Header(
        features=scorer.features,
        forest=link,
        score_column=None if isinstance(head, ForestHead) else head,
        rates=tuple(_Rates(table.places, len(table.keys)) for table in rates),
        counters=counters.layout if counters else None,
        ranking=ranking,
        calibrator=calibrator,
        correction=correction,
        record=record,
        arrays={name: array.size for name, array in arrays.items()},
    )
    text = json.dumps(asdict(header), allow_nan=False).encode()
    payload = (array.astype(_DTYPES[name]).tobytes() for name, array in arrays.items())
    body = b"".join([_PREFIX.pack(_MAGIC, FORMAT, len(text)), text, *payload])
    size = len(body) + _CHECKSUM_BYTES
    limits.check(size, limits.MODEL_BYTES, "bytes in the model", "Use fewer or smaller trees.")
    return body + hashlib.sha256(body).digest()


def from_bytes(data: bytes) -> ModelParts:
    """Read a model, and refuse one that is damaged or that the kernel could not run safely."""
    from pydantic import TypeAdapter, ValidationError  # executors need no pydantic

    if not data.startswith(_MAGIC):
        raise InputError("It is not a leafcal model, or its start is damaged.")
    body = memoryview(data)[:-_CHECKSUM_BYTES]
    if len(body) < _PREFIX.size or hashlib.sha256(body).digest() != data[-_CHECKSUM_BYTES:]:
        raise InputError("It is damaged or cut short: its checksum does not match.")
    _, version, length = _PREFIX.unpack_from(body)
    if not 1 <= version <= FORMAT:
        raise InputError(
            f"It has format {version}, and this leafcal reads up to {FORMAT}: upgrade."
        )
    rest = body[_PREFIX.size :]
    try:
        described = json.loads(bytes(rest[:length]))
        for older in range(version, FORMAT):
            described = _STEPS[older](described)
        header = TypeAdapter(_Header).validate_json(json.dumps(described))
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))[:100]
        raise InputError(f"Its description is malformed at '{place}': {fault['msg']}.") from None
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"Its description is malformed: {first_line(error)}") from None
    try:
        scorer = _scorer(header, _arrays(header.arrays, rest[length:]))
    except (KeyError, ValueError, OverflowError) as error:
        raise InputError(f"Its content is malformed: {first_line(error)}") from None
    model_id = data[-_CHECKSUM_BYTES:].hex()[:16]
    return ModelParts(model_id, version, scorer, header.record, data)


def _arrays(lengths: dict[str, int], payload: memoryview) -> dict[str, np.ndarray]:
    arrays, start = {}, 0
    for name, length in lengths.items():
        arrays[name] = np.frombuffer(payload, _DTYPES[name], max(length, 0), start).copy()
        start += arrays[name].nbytes
    if start != len(payload):
        raise ValueError("the arrays do not fill the file")
    return arrays


def _scorer(header: _Header, arrays: dict[str, np.ndarray]) -> Scorer:
    head: Head
    classes = header.record.class_names
    if header.forest:
        if classes and "tree_class" not in arrays:
            for name in arrays.keys() & {"leaf_value", "leaf_weight"}:
                arrays[name] = arrays[name].reshape(-1, len(classes))
        of_forest: dict[str, Any] = {name: arrays[name] for name in DTYPES} | vars(header.forest)
        forest = Forest(**of_forest, tree_class=arrays.get("tree_class"))
        head = ForestHead(forest, *map(arrays.get, _BESIDE_LEAVES))
    elif header.score_column and header.features and not arrays:
        head = header.score_column
    else:
        raise ValueError("there is neither a forest nor a score column")
    stages = (*header.ranking, header.calibrator, *filter(None, [header.correction]))
    lookup: Rates | Counters | None = None
    if header.rates:
        lookup = Rates(_rates(header.rates, arrays, head.n_outputs + 1))
    elif header.counters:
        lookup = Counters(header.counters, arrays["counter_keys"], arrays["counter_ranks"])
    scorer = Scorer(header.features, head, stages, lookup, classes)
    validate(scorer, header.record)
    return scorer


def _rates(
    tables: tuple[_Rates, ...], arrays: dict[str, np.ndarray], width: int
) -> tuple[RateTable, ...]:
    ends = list(accumulate(table.size for table in tables))
    keys, inputs = arrays["rate_keys"], arrays["rate_inputs"].reshape(width, -1)
    if not len(keys) == inputs.shape[1] == ends[-1] or any(table.size < 0 for table in tables):
        raise ValueError("the rates do not match their tables")
    parts = zip(tables, np.split(keys, ends[:-1]), np.hsplit(inputs, ends[:-1]), strict=True)
    return tuple(RateTable(table.places, *of_table) for table, *of_table in parts)


def _from_format_1(header: Header) -> Header:
    record = header["record"] | {"monotone": None, "row_sketch": [], "importance": None}
    record["baseline"] |= {"spreads": None, "rows": None}
    return header | {"rates": [], "ranking": [], "correction": None, "record": record}


def _from_format_2(header: Header) -> Header:
    record = header["record"] | {
        "keys": [],
        "leaf_sketch": [],
        "classes": [],
        "grades": None,
        "moved": None,
    }
    record["baseline"] |= {"design_effects": {}, "repeated_id_share": None}
    return header | {"record": record, "counters": None}


def _from_format_3(header: Header) -> Header:
    unknown = dict.fromkeys(["base_rate", "graded_class", "unmatched_labels"])
    record = header["record"] | unknown | {"checks": []}
    has_unique_ids = record["ids"] and not record["baseline"]["design_effects"]
    record["baseline"].setdefault("repeated_id_share", 0.0 if has_unique_ids else None)
    record["baseline"]["correlations"] = {}
    if header["forest"] and not record["forest_params"]:  # another library's tells cases apart
        header["features"] = [feature | {"exact_case": True} for feature in header["features"]]
    del record["id_sketch"]  # which also matched the same customers in later months
    record["seen"] = {
        "places": list(range(_count_hashed_features(header))),
        "forest": _unlabelled_sketch(record.pop("row_sketch")),
        "leaves": _unlabelled_sketch(record.pop("leaf_sketch")),
        "is_rounded": False,
    }
    return header | {"record": record}


def _count_hashed_features(header: Header) -> int:
    """Formats 2 and 3 hashed every feature, but for the last ones that corrections added later."""
    features = list(header["features"])
    rated = {place for table in header["rates"] for place in table["places"]}
    while features[1:] and len(features) - 1 not in rated:
        if not features[-1].get("keeps_unseen") or features[-1].get("hashed"):
            break
        features.pop()
    return len(features)


def _unlabelled_sketch(hashes: list[int]) -> list[Header]:
    """Formats 2 and 3 kept the 256 smallest hashes of all rows, whose size tells their number."""
    if not hashes:
        return []
    rows = len(hashes) if len(hashes) < 256 else 256 * HASH_RANGE // max(*hashes, 1)
    return [{"rows": rows, "hashes": hashes, "counts": [1] * len(hashes)}]


_STEPS: dict[int, Callable[[Header], Header]] = {
    1: _from_format_1,
    2: _from_format_2,
    3: _from_format_3,
}
FORMAT = max(_STEPS) + 1
