"""Replace a folder whole, so that a killed run loses nothing and two runs never mix their rows.

Each run writes in a folder of its own inside a hidden staging, and then renames twice: the old
output into its own folder, and its new one into place. No lock is held, so none can go stale.
"""

import logging
import os
import re
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from calibration.errors import first_line
from calibration.storage.hadoop import Entry, HadoopFiles

_HOST = re.sub(r"\W", "_", socket.gethostname())
_RUN = re.compile(r"run-(\w*)-(\d+)-\w+")
_ABANDONED_AFTER = 24 * 3600  # seconds, for a run on another machine, which cannot be asked
_ATTEMPTS = 5
_log = logging.getLogger("leafcal")


class Swap:
    """One run's replacement of `target`. `staging` must be on the same file system."""

    def __init__(self, files: HadoopFiles, target: str, staging: str) -> None:
        self._files, self._target, self._workshop = files, target, staging
        token = uuid.uuid4().hex
        self._run = f"{staging}/run-{_HOST}-{os.getpid()}-{token}"
        # The name is hidden from readers, should a race ever move it into another run's output.
        self.staged = f"{self._run}/_new-{token}"
        self._last_error = "the file system refused"

    def recover(self) -> bool:
        """Restore an output that was left moved aside, and clear dead runs. Say if any run was."""
        runs = sorted(self._files.entries(self._workshop), key=lambda run: -run.modified)
        for run in runs:
            if _RUN.fullmatch(run.name):
                self._restore(run.path)
        for run in filter(_is_dead, runs):
            self._discard(run.path)
        return bool(runs)

    def begin(self) -> None:
        self._files.make_folder(self._run)
        self._copy_access(self._run)  # so that the scores are no more open while they are written

    def commit(self, check: Callable[[str], None]) -> None:
        """`check` raises if a folder must not be replaced.

        It sees the old folder again once that is aside, where nothing more can be saved into it.
        """
        old = f"{self._run}/_old"
        self._copy_access(self.staged)
        for _ in range(_ATTEMPTS):  # more than one only where another run swaps at this moment
            if not self._files.exists(self.staged):
                break
            if self._files.exists(self._target):
                check(self._target)
                self._files.delete(old, recursive=True)
                self._move(self._target, old)
                check(old)
            if self._move(self.staged, self._target):
                return
        raise OSError(f"cannot move the new scores to {self._target}: {self._last_error}")

    def undo(self) -> None:
        """Take the new scores out again. `end` then puts the old ones back."""
        self._move(self._target, self.staged)

    def _copy_access(self, folder: str) -> None:
        try:
            if self._files.exists(self._target):
                self._files.grant(folder, self._files.access(self._target))
        except OSError as error:
            _log.warning("Cannot keep the mode and group of %s: %s", self._target, error)

    def end(self) -> None:
        """Remove what this run made, once the output is in place or back in place."""
        self._restore(self._run)
        self._discard(self._run)
        with suppress(OSError):  # not empty: another run is at work
            self._files.delete(self._workshop)

    def _restore(self, run: str) -> None:
        old = f"{run}/_old"
        if self._files.exists(old) and not self._files.exists(self._target):
            _log.warning("Restoring %s, which a run left moved aside", self._target)
            if not self._move(old, self._target) and not self._files.exists(self._target):
                raise OSError(f"cannot restore {self._target} from {old}")

    def _move(self, source: str, target: str) -> bool:
        """Rename a folder to a name that is free. Hadoop would nest it in one that is not."""
        try:
            moved = not self._files.exists(target) and self._files.rename(source, target)
        except OSError as error:
            _log.warning("Cannot move %s: %s", source, error)
            self._last_error = first_line(error)
            return False
        nested = f"{target}/{source.rpartition('/')[2]}"
        if moved and self._files.exists(nested):
            self._files.rename(nested, source)
            return False
        return moved

    def _discard(self, run: str) -> None:
        # Renamed first: a run that was wrongly thought dead must not publish half of its files.
        trash = f"{self._workshop}/trash-{uuid.uuid4().hex}"
        if self._files.exists(run) and self._move(run, trash):
            self._files.delete(trash, recursive=True)


def _is_dead(run: Entry) -> bool:
    if not (name := _RUN.fullmatch(run.name)):
        return run.name.startswith("trash-")
    if name[1] == _HOST and os.name == "posix":
        try:
            os.kill(int(name[2]), 0)  # sends nothing: it only asks whether the process exists
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
    return time.time() - run.modified > _ABANDONED_AFTER
