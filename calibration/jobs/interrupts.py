"""Notice Ctrl-C and SIGTERM in a job that goes on after errors."""

import signal
import threading
from contextlib import ExitStack
from types import FrameType
from typing import Any, Self


class Interrupts(ExitStack):
    """While it is open, `have_come` says whether the process was told to stop.

    The exception alone would not tell, as pyspark may turn it into an error of its own. The
    handlers that were in place still run, and a SIGTERM that had none acts as Ctrl-C does. Only the
    main thread gets signals, so on any other this does nothing.
    """

    def __init__(self) -> None:
        super().__init__()
        self.have_come = False
        self._is_holding = False
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():
            return self
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(number)
            if handler in (signal.SIG_IGN, None):
                continue
            self.callback(signal.signal, number, handler)
            if not callable(handler):
                handler = self._handlers.get(signal.SIGINT, signal.default_int_handler)
            self._handlers[number] = handler
            signal.signal(number, self._handle)
        return self

    def hold(self) -> None:
        """Let the work go on through a first signal, until `release`. A second one stops it."""
        self._is_holding = True

    def release(self) -> None:
        """Have any signal stop the work at once again. Raise if one has come."""
        self._is_holding = False
        if self.have_come:
            raise KeyboardInterrupt

    def _handle(self, number: int, frame: FrameType | None) -> None:
        may_wait = self._is_holding and not self.have_come
        self.have_come = True
        if not may_wait:
            self._handlers[number](number, frame)
