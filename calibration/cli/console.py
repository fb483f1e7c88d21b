"""How a command talks: progress on stderr, its result on stdout, and its exit status."""

import json
import logging
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from typing import Any, Self, TextIO

import rich.console
from rich.text import Text

from calibration.classic import session
from calibration.display import Result
from calibration.errors import hidden_in_uris, with_flags
from calibration.extras import PYSPARK_DOUBTS_PANDAS
from calibration.jobs import endings
from calibration.jobs.endings import FAILED, Ending
from calibration.outages import has_lost_server
from calibration.settings.secrets import Secrets

_QUIET_SECONDS = 60.0
_log = logging.getLogger("leafcal")


class Console(ExitStack):
    """While it is open, leafcal's log and Python's warnings go to stderr, without the `secrets`.

    Once Spark runs, set `tasks_done` to a function that says how far its tasks are.
    """

    def __init__(self, *, verbose: bool = False) -> None:
        super().__init__()
        self.secrets = Secrets({})
        self.tasks_done: Callable[[], str] = lambda: ""
        self._verbose = verbose
        self._lost_server: BaseException | None = None

    def __enter__(self) -> Self:
        if session.is_submitted():
            self.enter_context(redirect_stderr(session.JvmStderr()))
        self.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", PYSPARK_DOUBTS_PANDAS)
        warnings.showwarning = lambda message, *_: _log.warning("%s", message)

        handler_class = _Terminal if sys.stderr.isatty() else _Lines
        self._handler: logging.Handler = handler_class(lambda: self.tasks_done())
        self._handler.addFilter(self._reword_record)
        _log.addHandler(self._handler)
        self.callback(_log.removeHandler, self._handler)
        self.callback(self._handler.close)
        self.callback(_log.setLevel, _log.level)
        _log.setLevel(logging.INFO)
        return self

    def __exit__(self, *details: Any) -> bool | None:
        error = self._lost_server
        if error:  # which tells the session not to wait for that server again as it closes
            super().__exit__(type(error), error, None)
        return super().__exit__(*details)

    def _for_user(self, message: str) -> str:
        """Rewrite a message to name flags in place of keywords, and to hide secrets."""
        return self.secrets.hidden_in(with_flags(message))

    def _reword_record(self, record: logging.LogRecord) -> bool:
        """Rewrite a log record in place with `_for_user`. As a filter, it lets all pass."""
        record.msg = self._for_user(record.getMessage())
        record.args = ()
        return True

    def attempt(self, command: Callable[[], Result | Ending]) -> Ending:
        """Run a command, and turn whatever it raises into a status and a short message."""
        with redirect_stdout(sys.stderr):  # a library that prints must not spoil the JSON
            return self.worded(endings.attempt(command))

    def worded(self, ending: Ending) -> Ending:
        """Word an ending's error for the command line. With `verbose`, print its traceback."""
        if ending.error is None:
            return ending
        if ending.cause and not session.has_died() and has_lost_server(ending.cause):
            self._lost_server = ending.cause
        message = ending.error
        if ending.cause and self._verbose:
            trace = "".join(traceback.format_exception(ending.cause))
            print(self._for_user(trace), file=sys.stderr)
        elif ending.cause and ending.status == FAILED:
            message += "\nRun with --verbose for Spark's log and the traceback."
        return ending._replace(error=self._for_user(message), cause=None)

    def show(self, ending: Ending, *, as_json: bool = False) -> int:
        """Print the result and any error, and give the exit status. Only a terminal gets a page."""
        self._handler.close()
        if ending.result and sys.stdout.isatty() and not as_json:
            print(hidden_in_uris(with_flags(ending.result.page.text())), flush=True)
        elif ending.result:
            print(as_json_text(ending.result.data), flush=True)
        if ending.error:
            print(f"leafcal: {ending.error}", file=sys.stderr)
        return ending.status


def as_json_text(data: Mapping[str, object]) -> str:
    """Write a result as JSON whose messages name flags, and whose URIs hide their secrets."""
    return hidden_in_uris(json.dumps(_naming_flags(data), indent=2))


def _naming_flags(value: object) -> object:
    """Apply `with_flags` to every text inside a JSON value."""
    if isinstance(value, str):
        return with_flags(value)
    if isinstance(value, Mapping):
        return {key: _naming_flags(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_naming_flags(item) for item in value]
    return value


class _Lines(logging.StreamHandler[TextIO]):
    """Writes a line for each record, and one more each minute while a step lasts."""

    def __init__(self, tasks_done: Callable[[], str]) -> None:
        super().__init__(sys.stderr)
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%F %T"))
        self._step, self._since, self._tasks_done = "Starting", time.monotonic(), tasks_done
        self._is_over = threading.Event()
        threading.Thread(target=self._show_progress, daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        super().emit(record)
        if record.levelno == logging.INFO:
            self._step, self._since = record.getMessage(), time.monotonic()

    def _show_progress(self) -> None:
        """Log the current step each minute, once it has lasted that long. Runs in a thread."""
        while not self._is_over.wait(_QUIET_SECONDS):
            seconds = time.monotonic() - self._since
            if seconds < _QUIET_SECONDS:
                continue
            line = f"{self._step}: {seconds:.0f} s so far"
            with suppress(Exception):  # Spark may be starting or stopping
                line = f"{line}, {self._tasks_done()}".removesuffix(", ")
            super().emit(logging.makeLogRecord({"msg": line, "levelname": "INFO"}))

    def close(self) -> None:
        self._is_over.set()
        super().close()


class _Terminal(logging.Handler):
    """Shows the current step under a spinner, with its time and tasks. Earlier ones scroll up."""

    def __init__(self, tasks_done: Callable[[], str]) -> None:
        super().__init__()
        self._step, self._since, self._tasks_done = "Starting", time.monotonic(), tasks_done
        self._screen = rich.console.Console(stderr=True, highlight=False)
        self._status = self._screen.status(self, refresh_per_second=5)
        self._status.start()

    def __rich__(self) -> Text:
        return Text(f"{self._step}  {time.monotonic() - self._since:.0f} s  {self._tasks_done()}")

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno > logging.INFO:
            self._screen.print(Text(f"! {message}", "yellow"))
            return
        if not getattr(record, "passing", False):  # such as each step of a search
            self._screen.print(Text(f"  {message}", "dim"))
        self._step, self._since = message, time.monotonic()

    def close(self) -> None:
        self._status.stop()
        super().close()
