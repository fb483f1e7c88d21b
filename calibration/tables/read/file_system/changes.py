"""Notice that an input's files were replaced while they were being read.

Each task reads its own part of a file, by offsets that were planned beforehand. From a file that
has been replaced since, the tasks would together read some rows twice and others not at all.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from calibration.classic.disk import files_at
from calibration.classic.hadoop import Entry, HadoopFiles
from calibration.storage.buckets import store_of


@contextmanager
def unchanged(files: Sequence[Entry]) -> Iterator[None]:
    """Raise an OSError, which is worth a retry, if one of these files has changed by the end.

    It takes the place of an error in the block, which a changed file then has most likely caused.
    """
    try:
        yield
    except Exception:
        _require_unchanged(files)
        raise
    _require_unchanged(files)


def _require_unchanged(files: Sequence[Entry]) -> None:
    by_store: dict[str, list[Entry]] = defaultdict(list)
    for file in files:
        by_store[store_of(file.path)].append(file)
    for in_store in by_store.values():
        system = files_at(in_store[0].path)
        now = _look_again(system, in_store)
        # A store may give a file's time to the millisecond in a listing, and else to the second.
        tolerance = 0 if system.renames_folders_at_once else 1
        for file in in_store:
            found = now.get(file.path)
            is_same = (
                found is not None
                and found.size == file.size
                and abs(found.modified - file.modified) <= tolerance
            )
            if not is_same:
                raise OSError(f"{file.path} changed while it was being read: run the job again")


def _look_again(system: HadoopFiles, files: Sequence[Entry]) -> dict[str, Entry]:
    """Give by their paths those of the files that are still there, as they are now."""
    by_folder: dict[str, list[str]] = defaultdict(list)
    for file in files:
        by_folder[file.folder].append(file.path)

    def look(folder: str) -> list[Entry]:
        paths = by_folder[folder]
        if len(paths) > 1:
            return system.entries(folder)
        # One file may have been named in a folder that is huge, or that this user may not list.
        return [system.entry(path) for path in paths if system.exists(path)]

    return {entry.path: entry for found in system.each(look, [*by_folder]) for entry in found}
