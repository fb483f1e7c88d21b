"""Find or start the session of a job: a classic one, one over Spark Connect, or one on Sail."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec

import pyspark
from pyspark.errors import PySparkException, PySparkRuntimeError, PySparkValueError
from pyspark.sql import SparkSession

from calibration import extras
from calibration.classic import session as classic
from calibration.errors import InputError, first_line, hidden_in_uris
from calibration.outages import has_lost_server
from calibration.spark import compat
from calibration.spark.settings import borrowed

SAIL = "sail"
_REMOTE = "spark.remote"
_CONNECT_MODE = "SPARK_CONNECT_MODE_ENABLED"  # by which pyspark chooses its kind of `Column`
_NEWEST_FOR_SAIL = (4, 2)  # pyspark's version, as in setup.py
_ON_LOOPBACK = classic.ON_LOOPBACK | {"spark.connect.grpc.binding.address": "127.0.0.1"}
_SAIL_DEFAULTS = {
    "RUST_LOG": "error",
    # These four take a third off a night of 16 M rows. Scores seldom repeat, and hardly compress.
    "SAIL_EXECUTION__BATCH_SIZE": "65536",
    "SAIL_PARQUET__COMPRESSION": "snappy",
    "SAIL_PARQUET__DICTIONARY_PAGE_SIZE_LIMIT": "65536",
    "SAIL_PARQUET__STATISTICS_ENABLED": "chunk",
    # With statistics, Sail reads a Parquet column of one number and NaN as that number throughout.
    "SAIL_EXECUTION__COLLECT_STATISTICS": "false",
}
# A server that does not answer gets about 17 s at first, and later 80 s. pyspark would wait ten
# minutes for each request, even at a wrong address.
_FIRST_RETRIES, _RETRIES = 5, 6
_log = logging.getLogger("leafcal")


def running() -> SparkSession | None:
    """Give this thread's active session, or else the process's, or None."""
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


def active(needed_for: str) -> SparkSession:
    """Give the caller's own session, of any kind."""
    session = running()
    if session is None:
        raise InputError(
            f"{needed_for} needs an active Spark session.\n"
            "Start one, as with SparkSession.builder.getOrCreate()."
        )
    return session


def will_be_classic(settings: Mapping[str, str]) -> bool:
    """Whether a command with these settings would run on a classic session."""
    session = running()
    if session is not None and _REMOTE not in settings:
        return compat.is_classic(session)
    return classic.is_installed() and _remote(settings) is None


@contextmanager
def for_command(
    settings: Mapping[str, str], *, catalog: bool, verbose: bool
) -> Iterator[SparkSession]:
    """Give the session that `spark.remote` names, or else the running one, or else start one.

    `catalog` asks a classic session for Hive's catalog, in which tables last.
    """
    with ExitStack() as stack:
        session = running()
        if session is None or _REMOTE in settings:
            remote = _remote(settings)
            if remote is None:
                yield _start_classic(settings, catalog=catalog, verbose=verbose)
                return
            if remote.lower() == SAIL:
                address = stack.enter_context(sail_server(verbose=verbose))
                session = stack.enter_context(connected(address))
                _take_back_interrupts()
            else:
                session = stack.enter_context(connected(remote))
        with borrowed(session, {key: settings[key] for key in settings if key != _REMOTE}):
            yield session


def _remote(settings: Mapping[str, str]) -> str | None:
    """Give the Connect server to use. With none named, it is Sail where nothing else could run."""
    named = settings.get(_REMOTE) or os.environ.get("SPARK_REMOTE")
    if named:
        return named
    is_for_cluster = not settings.get("spark.master", "local").startswith("local")
    if is_for_cluster or not find_spec("pysail") or classic.can_start():
        return None
    return SAIL


def _start_classic(settings: Mapping[str, str], *, catalog: bool, verbose: bool) -> SparkSession:
    """Start a classic session, or refuse a pyspark that has none."""
    if not classic.is_installed():
        raise InputError(
            "This pyspark is only a client of Spark Connect, and no server is named.\n"
            "Set spark.remote or SPARK_REMOTE to sc://HOST:PORT, or to sail."
        )
    return classic.start(settings, catalog=catalog, verbose=verbose)


@contextmanager
def connected(remote: str) -> Iterator[SparkSession]:
    """Open a session of its own on a Connect server, and close it after the block."""
    extras.require("grpc", "connect")
    with ExitStack() as stack:
        if _CONNECT_MODE not in os.environ:
            stack.callback(os.environ.pop, _CONNECT_MODE, None)
        session = _open(remote)
        try:
            yield session
        except BaseException as error:
            if has_lost_server(error):
                compat.abandon(session)
            else:
                session.stop()
            raise
        session.stop()


def _open(remote: str) -> SparkSession:
    """Open a Connect session, and make sure that its server answers."""
    builder = SparkSession.builder.remote(remote)
    with compat.quietly():
        if remote.startswith("local"):  # pyspark then starts the server
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
            warnings.filterwarnings("ignore", "Failed to set")  # again, once the server has them
            return builder.config(map=dict(_ON_LOOPBACK)).getOrCreate()
        try:
            session = builder.create()
        except (PySparkValueError, ValueError) as error:
            raise InputError(
                f"spark.remote is {hidden_in_uris(remote)}: {first_line(error)}\n"
                "Write sc://HOST:PORT, or sail."
            ) from None
    try:
        compat.limit_retries(session, _FIRST_RETRIES)
        _ = session.version
    except PySparkException as error:
        compat.abandon(session)
        raise ConnectionError(
            f"no session on the server {hidden_in_uris(remote)}: {first_line(error)}"
        ) from error
    compat.limit_retries(session, _RETRIES)
    return session


@contextmanager
def sail_server(*, verbose: bool = False) -> Iterator[str]:
    """Run Sail in this process for the length of a block, and give its address."""
    extras.require("pysail", SAIL)
    if compat.minor_version(pyspark.__version__) > _NEWEST_FOR_SAIL:
        raise InputError(
            f"Sail does not take pyspark {pyspark.__version__}.\n"
            "Run pip install 'leafcal[sail]', which brings one that it takes."
        )
    from pysail.spark import SparkConnectServer

    if verbose:
        os.environ.setdefault("RUST_LOG", "info")
    for name, value in _SAIL_DEFAULTS.items():
        os.environ.setdefault(name, value)
    _log.info("Starting Sail, which runs the job on this machine with no Java")
    server = SparkConnectServer("127.0.0.1", 0)
    server.start(background=True)
    try:
        host, port = server.listening_address
        yield f"sc://{host}:{port}"
    finally:
        server.stop()


def _take_back_interrupts() -> None:
    """Have Ctrl-C reach Python alone. Sail would stop on it, before the job has tidied."""
    with suppress(ValueError, TypeError):  # off the main thread, or under a handler not Python's
        signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))
