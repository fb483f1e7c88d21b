"""What the two ways to replace a folder have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from calibration.errors import listed
from calibration.spark.output import ownership
from calibration.spark.output.replacing.staging import Staging
from calibration.storage.hadoop import HadoopFiles


class Replacement(ABC):
    """One run's replacement of `target` by what it writes to `staged`, on the same file system."""

    def __init__(self, files: HadoopFiles, target: str, staging: Staging) -> None:
        self._files, self._target, self._staging = files, target, staging
        # The name is hidden from readers, should a race ever move it into another run's output.
        self.staged = f"{staging.run}/_new-{staging.token}"

    @abstractmethod
    def recover(self) -> bool:
        """Mend an output that a killed run left half replaced. Say if any run left anything."""

    def begin(self) -> None:
        self._staging.begin()

    def _require_staged_files(self) -> list[str]:
        """A run that stalled may have been taken for dead, and have lost its files."""
        names = ownership.written(self._files, self.staged)
        if missing := set(names).difference(ownership.contents(self._files, self.staged)):
            raise OSError(f"{listed(sorted(missing), 3)} went missing from {self.staged}")
        if not names:
            raise OSError(f"the staged scores are gone from {self.staged}")
        return names

    @abstractmethod
    def commit(self, check: Callable[[str], None]) -> None:
        """`check` raises if a folder must not be replaced."""

    @abstractmethod
    def undo(self) -> None:
        """Take a commit back. The old scores are in place again by the time that `end` returns."""

    @abstractmethod
    def end(self) -> None:
        """Remove what this run and dead ones made, once the output is whole."""
