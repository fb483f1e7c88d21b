"""`--result`: a file that tells a scheduler how a run ended."""

import json
import logging
from collections.abc import Iterable

from calibration import storage
from calibration.cli.console import as_json_text
from calibration.errors import InputError, first_line
from calibration.jobs.endings import STATUSES, Ending

_MOST_BYTES = 2**28
_log = logging.getLogger("leafcal")


class ResultFile:
    """The file of `--result`. Making one deletes an earlier result, and tests that it can write.

    So a run that is killed leaves no result, and never a stale one.
    """

    def __init__(self, path: str, used: Iterable[str]) -> None:
        """`used` are the run's other files and folders, which the result must not overlap."""
        storage.refuse_overlap([path], used, may_hide=False)
        with storage.staged(path, b""):
            if storage.exists(path) and not _holds_result(path):
                raise InputError(
                    f"--result {path} would replace a file that is not an earlier result.\n"
                    "Choose another path, or remove that file."
                )
            self._access = storage.access_of(path)
            storage.delete(path)
        self._path = path

    def write(self, ending: Ending) -> None:
        """Write the status, any error, and the result. A failure to do so changes no status."""
        content = as_json_text(ending.as_json()).encode()
        try:
            storage.write(self._path, content, access=self._access)
        except (InputError, OSError) as error:
            _log.warning("The result was not written: %s", first_line(error))


def _holds_result(path: str) -> bool:
    """Whether a file holds an earlier run's result, or nothing, as one from mktemp does."""
    try:
        content = json.loads(storage.read(path, "result", _MOST_BYTES).strip() or "{}")
    except ValueError:  # also where it is too long
        return False
    if not isinstance(content, dict):
        return False
    return not content or (content.get("status") in STATUSES and "error" in content)
