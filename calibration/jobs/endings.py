"""How a run ends: its exit status, its result, and a short message for any error."""

from collections.abc import Callable
from typing import NamedTuple

from calibration.classic import session
from calibration.display import Result
from calibration.errors import InputError, first_line
from calibration.spark import failures

STATUSES = DONE, FAILED, BAD_INPUT, GATE_FAILED = range(4)
_JVM_DIED = (
    "Spark's JVM has ended: it was killed, or it ran out of memory.\n"
    "Give it more with --set spark.driver.memory=8g, or with spark-submit's --driver-memory."
)


class Ending(NamedTuple):
    """How a run ended. A failed gate has both a result and an error. `cause` is what was raised."""

    status: int
    result: Result | None = None
    error: str | None = None
    cause: BaseException | None = None

    def as_json(self) -> dict[str, object]:
        """Give the status and any error, and then the keys of any result."""
        data = self.result.data if self.result else {}
        return {"status": self.status, "error": self.error, **data}


def attempt(run: Callable[[], Result | Ending]) -> Ending:
    """Call a function, and turn its result, or the error that it raises, into an ending."""
    try:
        result = run()
    except Exception as error:
        status, message = _status_and_message(error)
        return Ending(status, error=message, cause=error)
    if isinstance(result, Ending):
        return result
    if result.failed_gates:
        return Ending(GATE_FAILED, result, "\n".join(result.failed_gates))
    return Ending(DONE, result)


def _status_and_message(error: Exception) -> tuple[int, str]:
    """Give the exit status for an error, and a short message that names its cause."""
    # The text of a Java error cannot be fetched from a JVM that has died.
    if not isinstance(error, InputError) and session.has_died():
        return FAILED, _JVM_DIED
    cause = failures.as_input_error(error)
    if cause:
        return BAD_INPUT, str(cause)
    if failures.is_from_spark(error):
        return FAILED, failures.short_cause(error)
    return FAILED, f"{type(error).__name__}: {first_line(error)}"
