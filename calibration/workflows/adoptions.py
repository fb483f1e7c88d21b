"""Find out what kind of source of scores `calibrate` was given."""

import os
from collections.abc import Sequence
from typing import Any

from calibration import storage
from calibration.training import adopting
from calibration.training.adopting.base import Adoption


def of(forest: Any, score_column: str | None, features: Sequence[str]) -> Adoption:
    if len(features) == 1:  # as in --features A,B,C
        features = [name.strip() for name in features[0].split(",")]
    is_folder = isinstance(forest, str | os.PathLike) and storage.is_folder(forest)
    if not is_folder and not type(forest).__module__.startswith("pyspark.ml"):
        return adopting.of(forest, score_column, features)
    if features:
        raise adopting.fitted.refuse_features()
    from calibration.spark import pipelines, session

    running = session.active("Running a Spark ML pipeline")
    if is_folder:
        forest = pipelines.load(running, storage.as_uri(forest))
    return pipelines.OfSparkPipeline(running, forest)
