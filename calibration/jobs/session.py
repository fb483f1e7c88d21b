"""The Spark session of one job, which starts only when the job first needs it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property

from pyspark.sql import SparkSession

from calibration import storage
from calibration.classic.session import refuse_if_temporary
from calibration.parts import ModelParts
from calibration.scoring import Models
from calibration.settings.declaring import required
from calibration.spark.compat import without_query_logs
from calibration.spark.failures import unwrapping_input_errors
from calibration.spark.settings import against_skipping, borrowed, hinting, overriding
from calibration.storage.models import load_model


class JobSession(ExitStack):
    """Lets a job refuse bad options before it waits for Spark. Leaving it restores the settings.

    `opened` has the models that need not be loaded again, by their paths.
    """

    def __init__(
        self, start: Callable[[], SparkSession], opened: Mapping[str, ModelParts] | None = None
    ) -> None:
        super().__init__()
        self._opened = opened or {}
        self._start = start

    @cached_property
    def spark(self) -> SparkSession:
        self.enter_context(without_query_logs())
        spark = self._start()
        self.enter_context(hinting(spark, against_skipping(spark)))
        return spark

    def override(self, settings: Mapping[str, str]) -> None:
        """Change some of Spark's settings until the job ends."""
        self.enter_context(overriding(self.spark, settings))

    def reach(self, path: str) -> None:
        """Start Spark if a path needs the cluster's file systems. A local one does not."""
        if storage.is_remote(path):
            _ = self.spark

    def destination(self, path: str | None, flag: str) -> str:
        """Give the path of a file or folder that the driver must write, once it can be reached."""
        path = required(path, flag)
        refuse_if_temporary(flag, path)
        self.reach(path)
        return path

    def open_models(self, given: Mapping[str, ModelParts | str]) -> Models:
        """Load each model that is given by its path."""
        models = {}
        for name, model in given.items():
            if isinstance(model, str):
                self.reach(model)
                model = self._opened.get(model) or load_model(model)
            models[name] = model
        return models


@contextmanager
def on_callers_session(spark: SparkSession) -> Iterator[JobSession]:
    """Run a public function's job on the caller's session, and leave that as it was."""
    with unwrapping_input_errors(), borrowed(spark, {}), JobSession(lambda: spark) as session:
        yield session
