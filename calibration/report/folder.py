"""The files of a report. In a folder, leafcal replaces only those that it wrote."""

import re
from collections.abc import Iterable

from calibration import storage
from calibration.errors import InputError
from calibration.storage import PathOrUri

PAGE, PICTURE, METRICS = "report.html", "reliability.png", "metrics.json"
# How each file begins, in any release. The picture has no sign of its own, and goes with the page.
_BEGINNINGS = {
    PAGE: rb"(?s)<!doctype html>.{0,300}default-src 'none'; img-src data:",
    "bins.csv": rb"column,segment_by,segment,",
    "gains.csv": rb"column,cutoff,rows,",
    "grades.csv": rb"column,grade,upper,",
    "confusion.csv": rb"column,label,prediction,rows",
    "migration.csv": rb"first,second,from_grade,",
    METRICS: rb'(?s)\{.{0,1000}"assumed_negative":',
}
_IN_EVERY_REPORT = (PAGE, PICTURE, "bins.csv", "gains.csv", METRICS)
_MOST_BYTES = 2**30


def files_in(folder: str) -> list[str]:
    """List the paths of all files that a report may write in a folder."""
    return [storage.join(folder, name) for name in (PICTURE, *_BEGINNINGS)]


def check_folder(folder: PathOrUri) -> None:
    """Refuse a path at which there is a file."""
    if storage.exists(folder) and not storage.is_folder(folder):
        raise InputError(f"{folder} is a file.\nA report is written to a folder.")


def check_report_folder(folder: PathOrUri, names: Iterable[str] = _IN_EVERY_REPORT) -> None:
    """Refuse a folder in which the files of these names would replace someone else's."""
    check_folder(folder)
    for name in names:
        if _is_file(folder, name) and not is_leafcals(folder, name):
            raise InputError(
                f"The report would replace {storage.join(folder, name)}, which leafcal did not "
                "write.\nMove that file, or write the report to another folder."
            )


def is_leafcals(folder: PathOrUri, name: str) -> bool:
    """Say whether the folder has this file from an earlier report."""
    signed = PAGE if name == PICTURE else name
    if not _is_file(folder, signed):
        return False
    content = storage.read(storage.join(folder, signed), "file", _MOST_BYTES)
    return bool(re.match(_BEGINNINGS[signed], content))


def _is_file(folder: PathOrUri, name: str) -> bool:
    path = storage.join(folder, name)
    return storage.exists(path) and not storage.is_folder(path)
