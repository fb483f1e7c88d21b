"""How a command talks: progress on stderr, its result on stdout, and its exit status."""

import json
import logging
import os
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from typing import TYPE_CHECKING, NamedTuple, Self, TextIO

import rich.console
from rich.text import Text

from calibration.errors import InputError, first_line, hidden_in_uris, naming_flags
from calibration.extras import PYSPARK_DOUBTS_PANDAS
from calibration.outages import is_sparks
from calibration.settings.secrets import Secrets

if TYPE_CHECKING:
    from calibration.display import Result

DONE, FAILED, BAD_INPUT, GATE_FAILED = range(4)
_QUIET_SECONDS = 60.0
_JVM_DIED = (
    "Spark's JVM has ended: it was killed, or it ran out of memory.\n"
    "Give it more with --set spark.driver.memory=8g, or with spark-submit's --driver-memory."
)
_log = logging.getLogger("leafcal")


class Outcome(NamedTuple):
    status: int
    result: "Result | None" = None
    error: str | None = None


class Console(ExitStack):
    """While it is open, leafcal's log goes to stderr, without the `secrets`.

    `tasks_done` is set once Spark runs.
    """

    def __init__(self, *, verbose: bool = False) -> None:
        super().__init__()
        self.secrets, self.tasks_done, self._verbose = Secrets({}), lambda: "", verbose

    def __enter__(self) -> Self:
        if "PYSPARK_GATEWAY_PORT" in os.environ:
            from calibration.classic.session import JvmStderr

            self.enter_context(redirect_stderr(JvmStderr()))
        self.enter_context(naming_flags())
        self.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", PYSPARK_DOUBTS_PANDAS)
        warnings.showwarning = lambda message, *_: _log.warning("%s", message)
        kind = _Terminal if sys.stderr.isatty() else _Lines
        self._handler: logging.Handler = kind(lambda: self.tasks_done())
        self._handler.addFilter(self._hide_secrets)
        _log.addHandler(self._handler)
        self.callback(_log.removeHandler, self._handler)
        self.callback(self._handler.close)
        self.callback(_log.setLevel, _log.level)
        _log.setLevel(logging.INFO)
        return self

    def _hide_secrets(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.secrets.hidden_in(record.getMessage()), ()
        return True

    def attempt(self, command: Callable[[], "Result"]) -> Outcome:
        try:
            with redirect_stdout(sys.stderr):  # a library that prints must not spoil the JSON
                result = command()
        except Exception as error:
            if self._verbose:
                print(self.secrets.hidden_in(traceback.format_exc()), file=sys.stderr)
            status, message = _explained(error)
            return Outcome(status, None, self.secrets.hidden_in(message))
        failure = self.secrets.hidden_in("\n".join(result.failed_gates))
        return Outcome(GATE_FAILED if failure else DONE, result, failure or None)

    def show(self, outcome: Outcome, *, as_json: bool = False) -> int:
        """Give the exit status."""
        self._handler.close()
        if result := outcome.result:
            is_page = sys.stdout.isatty() and not as_json
            text = result.page.text() if is_page else json.dumps(result.data, indent=2)
            print(hidden_in_uris(text), flush=True)
        if outcome.error:
            print(f"leafcal: {outcome.error}", file=sys.stderr)
        return outcome.status


def _explained(error: Exception) -> tuple[int, str]:
    if is_sparks(error) or isinstance(error, ConnectionError):
        from calibration.classic import jvm

        if jvm.has_died():  # and with it the text of its error
            return FAILED, _JVM_DIED
    cause: Exception | None = error if isinstance(error, InputError) else None
    short_cause = f"{type(error).__name__}: {first_line(error)}"
    if is_sparks(error):
        from calibration.spark import failures

        cause, short_cause = failures.as_input_error(error), failures.short_cause(error)
    if cause:
        return BAD_INPUT, str(cause)
    return FAILED, f"{short_cause}\nRun with --verbose for Spark's log and the traceback."


class _Lines(logging.StreamHandler[TextIO]):
    """A line for each record, and one more each minute while a step lasts."""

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
        while not self._is_over.wait(_QUIET_SECONDS):
            if (seconds := time.monotonic() - self._since) >= _QUIET_SECONDS:
                line = f"{self._step}: {seconds:.0f} s so far"
                with suppress(Exception):  # Spark may be starting or stopping
                    line = ", ".join(filter(None, [line, self._tasks_done()]))
                super().emit(logging.makeLogRecord({"msg": line, "levelname": "INFO"}))

    def close(self) -> None:
        self._is_over.set()
        super().close()


class _Terminal(logging.Handler):
    """The current step under a spinner, with its time and Spark's tasks. Earlier ones scroll up."""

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
