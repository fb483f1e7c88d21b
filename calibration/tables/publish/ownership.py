"""Which files of a folder leafcal wrote. It never deletes another."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from calibration.classic.hadoop import HadoopFiles

SUMMARY = "_LEAFCAL"  # also shows that a folder holds leafcal's scores
MANIFEST = "_LEAFCAL_FILES"
SUCCESS = "_SUCCESS"
STOPPED = "_leafcal_stopped"  # a folder with the summaries of nights that were not published
MARKERS = (MANIFEST, SUMMARY, SUCCESS)
RECORD = "_LEAFCAL_COMMIT"  # stands in a folder on an object store while it is being replaced
_MANIFEST_BYTES = 2**28
_BOOKKEEPING = re.compile(
    rf"{SUMMARY}|{MANIFEST}|{SUCCESS}|{RECORD}|{STOPPED}"
    r"|\..*\.crc|\.DS_Store|_(started|committed)_\d+|\.leafcal"
)
# The first release kept no manifest. Its files are known by the random id in their names.
_PART = re.compile(
    r"part-\d{5,}-[-\w]*[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}[-.\w]*\.(parquet|orc|csv|json)(\.\w+)?"
)


def holds_scores(files: HadoopFiles, folder: str) -> bool:
    return files.exists(f"{folder}/{SUMMARY}")


def contents(files: HadoopFiles, folder: str) -> list[str]:
    """The names in a folder, but for markers and checksums."""
    return [entry.name for entry in files.entries(folder) if not _BOOKKEEPING.fullmatch(entry.name)]


def written(files: HadoopFiles, folder: str) -> list[str]:
    """The names that leafcal wrote in a folder, markers aside."""
    if files.exists(f"{folder}/{MANIFEST}"):
        return files.read(f"{folder}/{MANIFEST}", _MANIFEST_BYTES).decode().splitlines()
    if holds_scores(files, folder):
        return [name for name in contents(files, folder) if _PART.fullmatch(name)]
    return []


def foreign(files: HadoopFiles, folder: str) -> list[str]:
    """The names in a folder that leafcal did not write."""
    ours = set(written(files, folder))
    return [name for name in contents(files, folder) if name not in ours]


def mark(files: HadoopFiles, folder: str, names: Sequence[str], summary: Mapping[str, Any]) -> None:
    files.create(f"{folder}/{MANIFEST}", "".join(f"{name}\n" for name in names).encode())
    files.create(f"{folder}/{SUMMARY}", json.dumps(summary).encode())
