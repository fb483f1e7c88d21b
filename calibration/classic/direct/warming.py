"""Start a Python worker while the driver plans. Spark uses it again for the direct route."""

from contextlib import suppress
from threading import Thread
from weakref import WeakKeyDictionary

from pyspark import SparkContext
from pyspark.sql import SparkSession

from calibration.routes.shipping import ship_code
from calibration.scoring.batches import prepare_worker

_started: WeakKeyDictionary[SparkContext, Thread] = WeakKeyDictionary()


def start(session: SparkSession) -> Thread:
    """Once for each context. Give the thread that waits for the worker."""
    context = session.sparkContext

    def prepare() -> None:
        with suppress(Exception):  # the job itself will meet any fault, and report it
            context.parallelize([0], 1).foreach(lambda _: prepare_worker())

    if context not in _started:
        ship_code(session)
        _started[context] = Thread(target=prepare, daemon=True)
        _started[context].start()
    return _started[context]
