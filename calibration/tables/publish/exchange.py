"""Replace a folder on an object store, where a rename is a copy of each file and can stop anywhere.

    1. Write a record into the folder: which files are the old ones, and which the new.
    2. Delete `_SUCCESS`, and move the old files aside.     The new ones are whole in staging.
    3. Move the new files in.                               The old ones are whole aside.
    4. Check the folder, write `_SUCCESS`, delete the record.

The folder never holds old and new rows together. Whoever finds a record takes the same steps
backwards. It lies in the folder itself, so that deleting the folder also cancels the recovery.
"""

import json
import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Self

from calibration.errors import first_line
from calibration.storage import FileSystem
from calibration.tables.publish import ownership
from calibration.tables.publish.ownership import MARKERS, RECORD, SUCCESS
from calibration.tables.publish.replacement import Replacement

_PAUSES = (0.5, 2.0)  # seconds before each retry
_MOST_BYTES = 2**28
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class _Side:
    """The old scores or the new. `home` is where their files lie while they are out of place."""

    home: str
    sizes: dict[str, int]  # of the files of scores, by name
    markers: dict[str, str]  # the content of each, in the order of writing

    @classmethod
    def of(cls, files: FileSystem, folder: str, home: str) -> Self:
        """Describe the scores that a folder now holds."""
        sizes = _sizes(files, folder)
        names = set(ownership.written(files, folder))
        markers = {
            name: files.read(f"{folder}/{name}", _MOST_BYTES).decode()
            for name in MARKERS
            if name in sizes
        }
        return cls(home, {name: size for name, size in sizes.items() if name in names}, markers)


class Exchange(Replacement):
    """Replace a folder file by file, under a record from which any run can take that back."""

    _sides: tuple[_Side, _Side] | None = None  # old and new, once this run has begun to commit

    def recover(self) -> bool:
        runs = self._staging.others()
        if self._files.exists(self._record):
            is_any_alive = not all(map(self._staging.is_dead, runs))
            if is_any_alive and not self._staging.waits_for_rivals:
                return True
            with self._staging.alone():
                self._take_back()
        self._discard_dead()
        return bool(runs)

    @property
    def _record(self) -> str:
        """The path of the file that records a commit in progress."""
        return f"{self._target}/{RECORD}"

    def commit(self, check: Callable[[str], None]) -> None:
        new = _Side.of(self._files, self.staged, self.staged)
        self._require_staged_files()
        new.markers.setdefault(SUCCESS, "")
        self._files.delete(f"{self.staged}/{SUCCESS}")
        with self._staging.alone():
            self._take_back()
            check(self._target)
            old = _Side.of(self._files, self._target, f"{self._staging.run}/_old")
            self._sides = old, new
            try:
                self._replace(old, new)
            except BaseException:
                self._take_back()
                raise

    def undo(self) -> None:
        assert self._sides is not None
        old, new = self._sides
        with self._staging.alone():
            if new.sizes.keys() <= _sizes(self._files, self._target).keys():
                self._replace(new, old)

    def end(self) -> None:
        # While a record stands, or the store does not say, a recovery may need this run's files.
        keep_files = self._sides is not None
        try:
            if keep_files:
                keep_files = self._files.exists(self._record)
            self._discard_dead()
        finally:
            self._staging.end(keep_files=keep_files)

    def _discard_dead(self) -> None:
        """Remove dead runs' folders, unless a record shows that one holds the earlier scores."""
        # In this order: a run that is dead cannot write a record afterwards.
        dead = list(filter(self._staging.is_dead, self._staging.others()))
        if dead and not self._files.exists(self._record):
            for run in dead:
                self._staging.discard(run.path)

    def _replace(self, leaving: _Side, coming: _Side) -> None:
        """Write the record, exchange the files, and delete the record, each with retries."""
        record = json.dumps({"leaving": asdict(leaving), "coming": asdict(coming)}).encode()
        _with_retries(lambda: self._files.create(self._record, record))
        _with_retries(lambda: self._exchange(leaving, coming))
        _with_retries(lambda: self._files.delete(self._record))

    def _take_back(self) -> None:
        """Put back the scores that an unfinished commit was replacing, if there was one."""
        if not self._files.exists(self._record):
            return
        # With `_SUCCESS` there, the commit had either not begun or got to its end.
        if not self._files.exists(f"{self._target}/{SUCCESS}"):
            _log.warning("Restoring %s, which a run left half replaced", self._target)
            record = json.loads(self._files.read(self._record, _MOST_BYTES))
            earlier, later = _Side(**record["leaving"]), _Side(**record["coming"])
            remaining = _sizes(self._files, self._target) | _sizes(self._files, earlier.home)
            if not earlier.sizes.keys() <= remaining.keys():
                _log.warning("The earlier scores are gone from %s, so it is emptied", earlier.home)
                later = _Side(later.home, later.sizes | earlier.sizes, {})
                earlier = _Side(earlier.home, {}, {})
            _with_retries(lambda: self._exchange(later, earlier))
        self._files.delete(self._record)

    def _exchange(self, leaving: _Side, coming: _Side) -> None:
        """Move the leaving files out and the coming ones in, and write the markers.

        It may be repeated, and goes on from wherever an earlier attempt stopped.
        """
        self._staging.require_alive()
        for name in reversed(MARKERS):
            self._files.delete(f"{self._target}/{name}")
        self._move(leaving, self._target, leaving.home)
        self._move(coming, coming.home, self._target)
        in_place = _sizes(self._files, self._target)
        have_all_come = coming.sizes.items() <= in_place.items()
        have_all_left = in_place.keys().isdisjoint(leaving.sizes)
        if not (have_all_come and have_all_left):
            raise OSError(f"{self._target} does not hold the files that were moved into it")
        for name, content in coming.markers.items():
            self._staging.require_alive()
            self._files.create(f"{self._target}/{name}", content.encode())

    def _move(self, side: _Side, source: str, target: str) -> None:
        """Move those of a side's files that are still in `source` to `target`."""
        waiting = [name for name in _sizes(self._files, source) if name in side.sizes]
        if not waiting:
            return
        self._files.make_folder(target)
        arrived = _sizes(self._files, target)

        def move(name: str) -> None:
            self._staging.require_alive()
            if arrived.get(name) == side.sizes[name]:  # copied before, but not yet deleted
                self._files.delete(f"{source}/{name}")
            elif not self._files.rename(f"{source}/{name}", f"{target}/{name}"):
                raise OSError(f"cannot move {source}/{name}")

        self._files.each(move, waiting)


def _sizes(files: FileSystem, folder: str) -> dict[str, int]:
    """Give the size of each file in a folder, by name."""
    return {entry.name: entry.size for entry in files.entries(folder) if not entry.is_folder}


def _with_retries(step: Callable[[], None]) -> None:
    """Try a step a few times, since one refused request should not cost a night's scores."""
    for pause in _PAUSES:
        try:
            return step()
        except OSError as error:
            _log.warning("Trying again after: %s", first_line(error))
        time.sleep(pause)
    return step()
