"""Bring the description of an older model file up to today's format, one version at a time.

The file itself is never rewritten, so it keeps its id. What an older format lacks is left empty.
"""

from collections.abc import Callable
from typing import Any

Header = dict[str, Any]


def _from_format_1(header: Header) -> Header:
    record = header["record"] | {"monotone": None, "row_sketch": [], "importance": None}
    record["baseline"] |= {"spreads": None, "rows": None}
    return header | {"rates": [], "ranking": [], "correction": None, "record": record}


def _from_format_2(header: Header) -> Header:
    record = header["record"] | {"keys": [], "leaf_sketch": []}
    record["baseline"] |= {"design_effects": {}}
    return header | {"record": record}


_STEPS: dict[int, Callable[[Header], Header]] = {1: _from_format_1, 2: _from_format_2}
FORMAT = max(_STEPS) + 1


def migrated(header: Header, version: int) -> Header:
    for older in range(version, FORMAT):
        header = _STEPS[older](header)
    return header
