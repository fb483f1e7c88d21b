"""Refuse the backups and unfinished copies in an input's folder, whose rows would be read twice."""

import re
from collections.abc import Sequence

from calibration.classic.hadoop import Entry
from calibration.errors import InputError

_ENDING = r"\.(?:[ct]sv|txt|jsonl?|ndjson|parquet|orc)"
# What editors, browsers and upload tools leave. A bare `0.part` is data, as Dask writes it.
_LEFTOVER = re.compile(
    r"(?i).*~|~\$.*|#.*#|.*\.(bak|bkp?|backup|old|orig|te?mp|swp|sav|crdownload|filepart)\d*"
    rf"|.*{_ENDING}(\.\w+)?\.(part|partial|new|download|_?gstmp)"
)
# What a copy adds to its original's name: "a copy.csv", "Copy of a.csv", "a.csv.1" or "a.csv.gz".
_MARK_OF_A_COPY = re.compile(
    r"(?i)[ ._-]+(?:copy|bak|backup|old|orig)(?: ?\(?\d+\)?)?(?=\.)|^copy of "
    rf"|({_ENDING})[._ -].*"
)
# "a (1).csv" may be a second download of one file, or the next export.
_NUMBER_OF_A_DOWNLOAD = re.compile(r" ?\(\d+\)(?=\.)")


def refuse_backups(files: Sequence[Entry]) -> None:
    sizes = {file.path: file.size for file in files}
    for file in files:
        original = _MARK_OF_A_COPY.sub(r"\1", file.name)
        is_copy = original != file.name and f"{file.folder}/{original}" in sizes
        original = _NUMBER_OF_A_DOWNLOAD.sub("", file.name)
        is_download = original != file.name and sizes.get(f"{file.folder}/{original}") == file.size
        if is_copy or is_download or _LEFTOVER.fullmatch(file.name):
            raise InputError(
                f"{file.path} is named like a backup or an unfinished copy, so its rows may be "
                "read twice.\nMove it out of the input, or name the other files with a glob. If it "
                "does belong to the input, rename it."
            )
