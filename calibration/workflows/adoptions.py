"""Find out what kind of source of scores `calibrate` was given."""

import os
from collections.abc import Sequence
from typing import Any

from calibration import storage
from calibration.importers import fitted
from calibration.importers.base import refuse_features
from calibration.importers.sklearn.pipeline import SklearnPipeline, has_steps
from calibration.model import Model, parts_of
from calibration.training.adopting import Adoption, OfImported, OfModel
from calibration.training.score_column import OfScoreColumn


def adoption_of(forest: Any, score_column: str | None, features: Sequence[str]) -> Adoption:
    """`forest` is a leafcal model, a fitted estimator, pipeline or booster, or the path of one."""
    if len(features) == 1:  # as in --features A,B,C
        features = [name.strip() for name in features[0].split(",")]
    is_path = isinstance(forest, str | os.PathLike)
    is_sparks = (
        storage.is_folder(forest) if is_path else type(forest).__module__.startswith("pyspark.ml")
    )
    if features and (is_sparks or score_column is not None or isinstance(forest, Model)):
        raise refuse_features()
    if score_column is not None:
        return OfScoreColumn(score_column)
    if isinstance(forest, Model):
        return OfModel(parts_of(forest))
    if is_sparks:
        from calibration.importers.spark_ml import SparkPipeline

        return OfImported(SparkPipeline(storage.as_uri(forest) if is_path else forest))
    model = fitted.load_booster(forest) if is_path else fitted.unwrapped(forest)
    importer = SklearnPipeline if has_steps(model) else fitted.FittedForest
    return OfImported(importer(model, features))
