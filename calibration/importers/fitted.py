"""Import a fitted forest that stands alone, with no preprocessing: an estimator or a booster."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from calibration import limits, names
from calibration.errors import InputError, listed, option, shown
from calibration.features import Feature
from calibration.forest.monotone import evident_directions
from calibration.importers import exactness
from calibration.importers.base import (
    Columns,
    Converted,
    ImportedForest,
    Importer,
    refusal,
    refuse_features,
)
from calibration.spelling import spell

# For each wrapper, by its class's name: the attribute that holds its forest or forests.
_WRAPPED_ATTRIBUTES = {
    "BaseSearchCV": "best_estimator_",
    "FrozenEstimator": "estimator",
    "BaseThresholdClassifier": "estimator_",
    "CalibratedClassifierCV": "calibrated_classifiers_",
    "_CalibratedClassifier": "estimator",
    "CVBooster": "boosters",
}


class FittedForest(Importer):
    """Imports a forest whose inputs are the user's own columns."""

    trees: Converted
    _category_values: Mapping[int, Sequence[object]]  # by feature, once `features` has run

    def __init__(
        self, converted: Converted, classes: Sequence[object], features: Sequence[str]
    ) -> None:
        super().__init__(converted, classes, has_names=converted.names is not None)
        if features and self.has_names:
            raise refuse_features()
        self.known_columns = converted.names or features

    def columns(self, offered: Sequence[str]) -> list[str]:
        if self.has_names:
            return [self._column_for(name, offered) for name in self.known_columns]
        return self._columns_by_position(self.trees.n_features, offered)

    def _column_for(self, stored: str, offered: Sequence[str]) -> str:
        """Find the column behind a stored name, which the library may have altered.

        Where several could be meant, one of exactly the stored name wins.
        """
        wanted = names.folded(stored)
        matches = [name for name in offered if names.folded(self.trees.name_form(name)) == wanted]
        if len(matches) == 1:
            return matches[0]
        if matches:
            ambiguity = f"The forest's feature {shown(stored)} could be any of {listed(matches)}"
            if not names.has(matches, stored):
                raise InputError(f"{ambiguity}.\nLeave out the others with {option('drop')}.")
            self.notes.append(f"{ambiguity}: the one of exactly that name is used.")
        return stored

    def features(self, sampled: Columns) -> Sequence[Feature]:
        self._category_values, self._assumed_categories = self.trees.categories(sampled)
        features = [Feature(name, "number") for name in sampled]
        for index, values in self._category_values.items():
            texts = tuple(value if isinstance(value, str) else spell(value) for value in values)
            features[index] = Feature(features[index].name, "category", texts, exact_case=True)
        return features

    def convert(
        self, features: Sequence[Feature], matrix: np.ndarray, rows: pd.DataFrame
    ) -> ImportedForest:
        exactness.check(self.trees, matrix)
        directions = self.trees.monotone
        if directions is None:
            directions = evident_directions(self.trees.forest)
        return self._imported(features, self.trees.forest, directions)

    def own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        table = rows[[feature.name for feature in features]].copy()
        # The libraries take a category only as a pandas one, which a Spark table cannot hold.
        for index, values in self._category_values.items():
            feature = features[index]
            if not isinstance(table[feature.name].dtype, pd.CategoricalDtype):
                codes = np.nan_to_num(feature.read(table[feature.name]), nan=-1).astype(int)
                table[feature.name] = pd.Categorical.from_codes(codes, list(values))
        table.columns = self.trees.names or range(len(features))
        return self.trees.score(table)


def classes_of(model: BaseEstimator) -> list[object]:
    """List a classifier's classes, and refuse one that is not fitted. A booster has none."""
    name = type(model).__name__
    if not _is_fitted(model):
        raise InputError(f"This {name} is not fitted.\nFit it, or hand it to train.")
    classes = list(getattr(model, "classes_", ()))
    if len(classes) == 1:
        raise InputError(f"This {name} has one class: {listed(classes)}.\nFit it on two or more.")
    limits.check(len(classes), limits.CLASSES, f"classes in this {name}", "Group some.")
    return classes


def _is_fitted(model: BaseEstimator) -> bool:
    """Whether a model of any of the libraries has been fitted."""
    if hasattr(model, "is_fitted"):  # CatBoost
        return model.is_fitted()
    try:
        if hasattr(model, "fit"):  # a booster has no such method, and is always fitted
            check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def unwrapped(model: object) -> BaseEstimator:
    """Take the one fitted model out of any searches and other wrappers round it."""
    ancestors = (parent.__name__ for parent in type(model).__mro__)
    attributes = [_WRAPPED_ATTRIBUTES[name] for name in ancestors if name in _WRAPPED_ATTRIBUTES]
    if not attributes:
        return model
    name = type(model).__name__
    forests = getattr(model, attributes[0], [])
    if not isinstance(forests, list):
        forests = [forests]
    if not forests:
        raise InputError(f"This {name} holds no fitted forest.\nFit it; a search needs refit=True.")
    if len(forests) > 1:
        raise refusal(
            f"This {name} holds {len(forests)} forests, and leafcal calibrates one.",
            f"Hand over one from its {attributes[0]}",
        )
    return unwrapped(forests[0])
