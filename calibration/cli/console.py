"""How a command talks: progress on stderr, its result on stdout, and its exit status."""

import json
import logging
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    redirect_stderr,
    redirect_stdout,
)
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from calibration.errors import InputError, first_line, naming_flags
from calibration.settings.gates import GateError
from calibration.settings.secrets import redacted

DONE, FAILED, BAD_INPUT, GATE_FAILED = range(4)
_log = logging.getLogger("leafcal")


def run(command: Callable[[], Any], *, verbose: bool = False, as_json: bool = False) -> int:
    """Run a command that gives a result with `data` and `page`, and give the exit status."""
    with _launchers_stderr():
        return _run(command, verbose, as_json)


def warn(message: str) -> None:
    """Warn before a command has begun."""
    with _launchers_stderr(), _progress():
        _log.warning("%s", message)


def _launchers_stderr() -> AbstractContextManager[Any]:
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        return nullcontext()
    from calibration.spark.session import JvmStderr

    return redirect_stderr(JvmStderr())


def _run(command: Callable[[], Any], verbose: bool, as_json: bool) -> int:
    result, status, message = None, DONE, None
    try:
        # A library that prints must not spoil the JSON.
        with naming_flags(), _progress(), redirect_stdout(sys.stderr):
            result = command()
    except GateError as error:
        result, status, message = error.result, GATE_FAILED, str(error)
    except Exception as error:
        if verbose:
            print(redacted(traceback.format_exc()), file=sys.stderr)
        status, message = _explain(error)
    if result is not None:
        on_terminal = sys.stdout.isatty() and not as_json
        print(result.page.text() if on_terminal else json.dumps(result.data, indent=2), flush=True)
    if message:
        print(f"leafcal: {redacted(message)}", file=sys.stderr)
    return status


def _explain(error: Exception) -> tuple[int, str]:
    cause: Exception | None = error if isinstance(error, InputError) else None
    short_cause = f"{type(error).__name__}: {first_line(error)}"
    if type(error).__module__.startswith(("pyspark", "py4j")):
        from calibration.spark import failures

        cause, short_cause = failures.as_input_error(error), failures.short_cause(error)
    if cause:
        return BAD_INPUT, str(cause)
    return FAILED, f"{short_cause}\nRun with --verbose for Spark's log and the traceback."


@contextmanager
def _progress() -> Iterator[None]:
    with ExitStack() as stack:
        handler: logging.Handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%F %T"))
        if sys.stderr.isatty():
            handler = _Terminal()
            stack.enter_context(handler.live)
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_: _log.warning("%s", message)
        handler.addFilter(_hide_secrets)
        _log.addHandler(handler)
        stack.callback(_log.removeHandler, handler)
        stack.callback(_log.setLevel, _log.level)
        _log.setLevel(logging.INFO)
        # pyspark logs a failed query as JSON before it raises the same as an error.
        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            logging.getLogger(name).disabled = True
        yield


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = redacted(record.getMessage()), ()
    return True


class _Terminal(logging.Handler):
    """The current step under a spinner, with its time and Spark's tasks. Earlier ones scroll up."""

    def __init__(self) -> None:
        super().__init__()
        self._step, self._since = "Starting", time.monotonic()
        self._spinner = Spinner("dots")
        console = Console(stderr=True, highlight=False)
        self.live = Live(
            console=console, transient=True, refresh_per_second=5, get_renderable=self._line
        )

    def _line(self) -> Spinner:
        session = sys.modules.get("calibration.spark.session")
        tasks = getattr(session, "tasks_done", str)()
        self._spinner.text = Text(f"{self._step}  {time.monotonic() - self._since:.0f} s  {tasks}")
        return self._spinner

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno > logging.INFO:
            self.live.console.print(Text(f"! {message}", "yellow"))
            return
        if not getattr(record, "passing", False):  # such as each of many folds
            self.live.console.print(Text(f"  {message}", "dim"))
        self._step, self._since = message, time.monotonic()
