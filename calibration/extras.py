"""Code beside what runs here: libraries that only some features need, and leafcal's own files."""

from collections.abc import Iterator
from importlib import import_module, resources
from importlib.resources.abc import Traversable
from typing import Any

from calibration.errors import InputError

# The start of a warning. leafcal's own use of the two together is tested.
PYSPARK_DOUBTS_PANDAS = "PySpark does not yet fully support pandas"


def require(module: str, extra: str) -> Any:
    """Import an optional library, or say which extra of leafcal installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise InputError(f"{module} is not installed: run pip install 'leafcal[{extra}]'") from None


def own_files() -> Iterator[tuple[str, bytes]]:
    """Give the path and content of each of this package's files. It may itself run from a zip."""

    def files_in(folder: Traversable, path: str) -> Iterator[tuple[str, bytes]]:
        for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
            if entry.is_file():
                yield f"{path}/{entry.name}", entry.read_bytes()
            elif entry.name != "__pycache__":
                yield from files_in(entry, f"{path}/{entry.name}")

    return files_in(resources.files("calibration"), "calibration")
