"""Notice that an input's files were replaced while they were being read.

Each task reads its own part of a file, by offsets that were planned beforehand. From a file that
has been replaced since, the tasks would together read some rows twice and others not at all.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from calibration.storage import Entry, FileSystem
from calibration.tables.read.file_system import for_each


@contextmanager
def unchanged(files: Sequence[Entry]) -> Iterator[None]:
    """Raise an OSError, which is worth a retry, if one of these files has changed by the end.

    The OSError replaces any error in the block, since the changed file is its likeliest cause.
    """
    try:
        yield
    except Exception:
        _require_unchanged(files)
        raise
    _require_unchanged(files)


def _require_unchanged(files: Sequence[Entry]) -> None:
    """List the files again, and raise an OSError if one is gone or has another size or time."""
    by_folder = defaultdict(list)
    for file in files:
        by_folder[file.folder].append(file)

    def check_folder(system: FileSystem, folder: str) -> None:
        before = by_folder[folder]
        if len(before) > 1:
            entries = system.entries(folder)
        else:  # one file may have been named in a folder that is huge, or that may not be listed
            entries = [system.entry(file.path) for file in before if system.exists(file.path)]
        now = {entry.path: entry for entry in entries}
        # A store may give a file's time to the millisecond in a listing, and else to the second.
        tolerance = 0 if system.renames_folders_at_once else 1
        for file in before:
            has_same_size = file.path in now and now[file.path].size == file.size
            if not has_same_size or abs(now[file.path].modified - file.modified) > tolerance:
                raise OSError(f"{file.path} changed while it was being read: run the job again")

    for_each(check_folder, by_folder)
