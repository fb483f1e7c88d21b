"""Import the fitted forests and pipelines of other libraries, as neutral forests.

`importer_for` is the way in. The `Importer` that it gives finds the model's columns in a table, and
then converts the model. The parts are:

- one module or folder for each library, whose `convert` turns its trees into a `Forest`;
- `fitted`, which imports a forest alone, and `pipeline` and `folding`, for one with preprocessing;
- `exactness`, which refuses a conversion that does not score as the original does;
- `checks`, which judges whether the user's rows suit the forest.
"""

from collections.abc import Sequence

from calibration.importers.base import Importer, unsupported
from calibration.importers.fitted import FittedForest, classes_of, unwrapped
from calibration.importers.libraries import convert, load_booster, package_of
from calibration.importers.sklearn.pipeline import SklearnPipeline, split_pipeline

__all__ = ["convert", "importer_for", "load_booster", "package_of", "unsupported"]


def importer_for(model: object, features: Sequence[str] = ()) -> Importer:
    """Begin to import a fitted estimator, booster or scikit-learn pipeline.

    `features` lists the columns in the order of training, for a model that has no names for them.
    A Spark ML pipeline needs a session, and comes in through `calibration.classic.spark_ml`.
    """
    model = unwrapped(model)
    pipeline = split_pipeline(model)
    forest = pipeline.bare_forest
    classes = classes_of(forest)
    is_alone = forest is model
    if package_of(forest) == "catboost" and forest.get_cat_feature_indices():
        from calibration.importers.catboost.importer import CatBoostForest, CatBoostPipeline

        if is_alone:
            return CatBoostForest(forest, classes, features)
        return CatBoostPipeline(pipeline, classes, features)
    if is_alone:
        return FittedForest(convert(forest), classes, features)
    return SklearnPipeline(pipeline, convert(forest), classes, features)
