"""How a command talks: progress on stderr, its result on stdout, and its exit status."""

import json
import logging
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, NamedTuple, Self

import rich.console
from rich.text import Text

from calibration.errors import InputError, first_line, naming_flags
from calibration.outages import is_sparks
from calibration.settings.secrets import Secrets

if TYPE_CHECKING:
    from calibration.display import Result

DONE, FAILED, BAD_INPUT, GATE_FAILED = range(4)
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
            from calibration.spark.session import JvmStderr

            self.enter_context(redirect_stderr(JvmStderr()))
        self.enter_context(naming_flags())
        self.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_: _log.warning("%s", message)
        self._handler: logging.Handler = logging.StreamHandler(sys.stderr)
        self._handler.setFormatter(
            logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%F %T")
        )
        if sys.stderr.isatty():
            self._handler = _Terminal(lambda: self.tasks_done())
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
            print(result.page.text() if is_page else json.dumps(result.data, indent=2), flush=True)
        if outcome.error:
            print(f"leafcal: {outcome.error}", file=sys.stderr)
        return outcome.status


def _explained(error: Exception) -> tuple[int, str]:
    cause: Exception | None = error if isinstance(error, InputError) else None
    short_cause = f"{type(error).__name__}: {first_line(error)}"
    if is_sparks(error):
        from calibration.spark import failures

        cause, short_cause = failures.as_input_error(error), failures.short_cause(error)
    if cause:
        return BAD_INPUT, str(cause)
    return FAILED, f"{short_cause}\nRun with --verbose for Spark's log and the traceback."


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
