"""Open the forest that a user brings to `calibrate`: a fitted object, a file or a folder."""

import os
from collections.abc import Sequence

from calibration import storage
from calibration.importers import fitted
from calibration.importers.base import Importer, refuse_features
from calibration.importers.libraries import is_spark_model, load_booster
from calibration.importers.sklearn.pipeline import SklearnPipeline, has_steps, last_step

__all__ = ["is_spark_model", "open_forest"]


def open_forest(forest: object, features: Sequence[str]) -> Importer:
    """Begin to import another library's forest or pipeline, given as an object or by its path."""
    is_sparks = type(forest).__module__.startswith(("pyspark.ml", "xgboost.spark"))
    if isinstance(forest, str | os.PathLike):
        is_sparks = is_spark_model(forest)
        forest = storage.as_uri(forest) if is_sparks else load_booster(forest)
    if is_sparks:
        from calibration.importers.spark_ml import SparkPipeline

        if features:
            raise refuse_features()
        return SparkPipeline(forest)
    model = fitted.unwrapped(forest)
    last = last_step(model)
    fitted.classes_of(last)  # refuses one that is not fitted
    if getattr(last, "get_cat_feature_indices", list)():
        from calibration.importers.catboost.importer import CatBoostForest, CatBoostPipeline

        return (CatBoostPipeline if has_steps(model) else CatBoostForest)(model, features)
    return (SklearnPipeline if has_steps(model) else fitted.FittedForest)(model, features)
