"""Bring the header of an older model file up to today's format, one format at a time.

The file itself is never rewritten, so it keeps its id. What an older format lacks is filled in
here, so that no other code need know it. docs/format.md lists what each one lacks.
"""

from dataclasses import replace
from typing import Any

from calibration.forest.monotone import evident_directions, parse_directions
from calibration.parts.record import MONOTONE_SETTINGS, Record
from calibration.parts.scorer import Scorer
from calibration.parts.seen import HASH_RANGE

Json = dict[str, Any]  # as parsed, before any validation


def upgrade(header: Json, version: int) -> Json:
    """Give the header in today's format. One that is malformed may raise any built-in error."""
    for step in _STEPS[version - 1 :]:
        header = step(header)
    return header


def complete(record: Record, scorer: Scorer, version: int) -> Record:
    """Fill in what only the forest can tell: the monotone constraints of format 1.

    That format holds the settings of a forest that leafcal grew, and none of another's.
    """
    params = record.forest_params
    settings = [params[name] for name in MONOTONE_SETTINGS if name in params]
    if version > 1 or not scorer.has_forest or (params and not settings):
        return record
    directions = parse_directions(settings[:1]) or evident_directions(scorer.forest_head.forest)
    pairs = zip(scorer.features, directions, strict=False)
    monotone = {feature.name: direction for feature, direction in pairs if direction}
    return replace(record, monotone=monotone)


def _from_format_1(header: Json) -> Json:
    """Upgrade a header to format 2, which added rates, corrections and features' baselines."""
    record = header["record"] | {"monotone": None, "row_sketch": [], "importance": None}
    record["baseline"] |= {"spreads": {}, "rows": 1.0}
    return header | {"rates": [], "ranking": [], "correction": None, "record": record}


def _from_format_2(header: Json) -> Json:
    """Upgrade a header to format 3, which added classes, grades and CatBoost's counters."""
    record = header["record"] | {"keys": [], "leaf_sketch": [], "classes": []}
    record |= {"grades": None, "moved": None}
    record["baseline"] |= {"design_effects": {}, "repeated_id_share": None}
    return header | {"record": record, "counters": None}


def _from_format_3(header: Json) -> Json:
    """Upgrade a header to format 4, which added base rates, checks and sketches by class."""
    unknown = dict.fromkeys(["base_rate", "graded_class", "unmatched_labels"])
    record = header["record"] | unknown | {"checks": []}
    record["monotone"] = record["monotone"] or {}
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


def _count_hashed_features(header: Json) -> int:
    """Count the features that formats 2 and 3 hashed: all, but those that corrections added."""
    features = list(header["features"])
    rated = {index for table in header["rates"] for index in table["places"]}
    while len(features) > 1 and len(features) - 1 not in rated:
        if not features[-1].get("keeps_unseen") or features[-1].get("hashed"):
            break
        features.pop()
    return len(features)


def _unlabelled_sketch(hashes: list[int]) -> list[Json]:
    """Make a sketch of the 256 smallest hashes of all rows, as formats 2 and 3 kept them.

    The size of the largest tells the number of rows.
    """
    if not hashes:
        return []
    rows = len(hashes) if len(hashes) < 256 else 256 * HASH_RANGE // max(*hashes, 1)
    return [{"rows": rows, "hashes": hashes, "counts": [1] * len(hashes)}]


_STEPS = (_from_format_1, _from_format_2, _from_format_3)
FORMAT = len(_STEPS) + 1
