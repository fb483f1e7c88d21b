"""Find out what kind of source of scores `calibrate` was given."""

import os
from typing import Any

from calibration import storage
from calibration.training import adopting
from calibration.training.adopting.base import Adoption


def of(forest: Any, score_column: str | None) -> Adoption:
    is_folder = isinstance(forest, str | os.PathLike) and storage.is_folder(forest)
    if not is_folder and not type(forest).__module__.startswith("pyspark.ml"):
        return adopting.of(forest, score_column)
    from calibration.spark import pipelines, session

    running = session.active("Running a Spark ML pipeline")
    if is_folder:
        forest = pipelines.load(running, storage.as_uri(forest))
    return pipelines.OfSparkPipeline(running, forest)
