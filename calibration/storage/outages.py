"""Tell a store or cluster that is down from a user's mistake: only the first is worth a retry."""

import errno
import re

_ERROR_NUMBERS = {
    errno.EIO,
    errno.ESTALE,
    errno.ENOSPC,
    errno.EMFILE,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.ENOTCONN,
}
_WORDS = (
    # Spark
    *("ExecutorLostFailure", "OutOfMemoryError", "SparkContext was shut down"),
    # Java's sockets, and the disk
    *("ConnectException", "SocketTimeoutException", "ConnectTimeoutException", "SocketException"),
    *("NoRouteToHostException", "UnknownHostException", "Connection refused", "Connection reset"),
    *("No space left on device", "Input/output error", "Stale file handle"),
    # HDFS
    *("SafeModeException", "StandbyException", "BlockMissingException", "RetriableException"),
    # Object stores, through Hadoop and through pyarrow
    *("Unable to execute HTTP request", r"Status Code: (5\d\d|429)", r"HTTP status (5\d\d|429)"),
    *("NETWORK_CONNECTION", "SERVICE_UNAVAILABLE", "SLOW_DOWN", "INTERNAL_FAILURE", "THROTTLING"),
)


def is_outage(error: BaseException) -> bool:
    """Whether the same request may well work on another try."""
    return (
        isinstance(error, ConnectionError | TimeoutError)
        or type(error).__name__ == "Py4JNetworkError"
        or getattr(error, "errno", None) in _ERROR_NUMBERS
        or bool(re.search("|".join(_WORDS), str(error)))
    )
