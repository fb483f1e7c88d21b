"""Find out what kind of source of scores `calibrate` was given."""

import os
from collections.abc import Sequence
from typing import Any

from calibration import storage
from calibration.importers.fitted import refuse_features
from calibration.training import sources
from calibration.training.adopting import Adoption


def of(forest: Any, score_column: str | None, features: Sequence[str]) -> Adoption:
    if len(features) == 1:  # as in --features A,B,C
        features = [name.strip() for name in features[0].split(",")]
    is_folder = isinstance(forest, str | os.PathLike) and storage.is_folder(forest)
    if not is_folder and not type(forest).__module__.startswith("pyspark.ml"):
        return sources.of(forest, score_column, features)
    if features:
        raise refuse_features()
    from calibration.importers import spark_ml
    from calibration.spark import session

    running = session.active("Running a Spark ML pipeline")
    if is_folder:
        forest = spark_ml.load(running, storage.as_uri(forest))
    return spark_ml.OfSparkPipeline(running, forest)
