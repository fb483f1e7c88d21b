"""Find the cause inside what Spark raises."""

import re

from pyspark.errors import AnalysisException, PythonException
from pyspark.sql import Column
from pyspark.sql import functions as F

from calibration.errors import InputError, StrayTextError, first_line
from calibration.outages import is_outage

_OURS = re.compile(
    r"^calibration\.[\w.]+\.(InputError|StrayTextError): (.*(?:\n\S.*){0,3})", re.MULTILINE
)
_PYTHON_ERROR = re.compile(r"^(?!org\.|java\.)[\w.]+(?:Error|Exception): .*", re.MULTILINE)
# A Java error's message. A first line that ends in a colon leads in to the lines that tell.
_CAUSE = re.compile(r"^(?:: |Caused by: )(?:[\w.$]+: )?(.+(?:(?<=:)(?:\n\S.*)+)?)", re.MULTILINE)
# What Spark says when the fault lies in the data.
_BAD_DATA = re.compile(
    r"FAILED_READ_FILE|CANNOT_READ_FILE|MALFORMED_RECORD|CAST_INVALID_INPUT|DIVIDE_BY_ZERO"
    r"|is not a Parquet file|Parquet column cannot be converted|Unexpected end of input stream"
    r"|Encountered error while reading file|Could not read footer"
)


def short_cause(error: BaseException) -> str:
    """The error and its deepest cause, in a line or two, with no stack."""
    text = str(error)
    if isinstance(error, PythonException) or "api.python.PythonException" in text:
        raised_in_worker = _PYTHON_ERROR.findall(text)
        return (raised_in_worker[-1] if raised_in_worker else text)[:600]
    causes = _CAUSE.findall(text)
    # "Job aborted" only repeats what the causes below it say.
    telling = [cause for cause in causes if not cause.startswith("Job aborted")] or causes
    if not telling:
        return first_line(error)
    outermost, deepest = telling[0][:400], telling[-1][:400]
    return outermost if outermost == deepest else f"{outermost}\n{deepest}"


def refusal(message: str) -> Column:
    """An expression that stops its job with an error that `as_input_error` finds again."""
    return F.raise_error(f"\n{InputError.__module__}.InputError: {message}\n\n")


def as_input_error(error: BaseException) -> InputError | None:
    """The user's fault that lies behind a failure, if it is one."""
    if isinstance(error, InputError):
        return error
    if ours := _OURS.search(str(error)):
        message = re.split(r"\n(?:JVM stacktrace|Driver stacktrace)", ours[2])[0]
        return (InputError if ours[1] == "InputError" else StrayTextError)(message)
    if is_outage(error):  # Spark wraps a catalog's in an AnalysisException
        return None
    if isinstance(error, AnalysisException) or _BAD_DATA.search(str(error)):
        return InputError(f"Spark cannot use the input: {short_cause(error)}")
    return None
