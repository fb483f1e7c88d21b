"""Keep a forest that its own library fitted: an estimator, a booster or a model file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from calibration import importers, limits, names
from calibration.errors import InputError, listed, option, shown
from calibration.features import Feature
from calibration.forest.arrays import Forest
from calibration.forest.monotone import evident_directions
from calibration.importers import exactness
from calibration.importers.base import Importer, by_position, refuse_features
from calibration.spelling import spell

# For each wrapper, by its class's name: the attribute that holds its forest or forests.
_HOLDERS = {
    "BaseSearchCV": "best_estimator_",
    "FrozenEstimator": "estimator",
    "BaseThresholdClassifier": "estimator_",
    "CalibratedClassifierCV": "calibrated_classifiers_",
    "_CalibratedClassifier": "estimator",
    "CVBooster": "boosters",
}


class FittedForest(Importer):
    def __init__(self, model: Any, features: Sequence[str] = ()) -> None:
        importers.library_of(model)
        classes = classes_of(model)
        self._converted = self._convert(model)
        self.classes = self._converted.of_outputs(classes)
        self.leaf_sizes = self._converted.leaf_sizes
        self.kind, self.tolerance = self._converted.kind, self._converted.tolerance
        self.n_outputs = self._converted.forest.n_outputs
        if features and self._converted.names is not None:
            raise refuse_features()
        self.known_columns = self._converted.names or features
        self.has_names = self._converted.names is not None
        self.notes: list[str] = list(self._converted.notes)
        self._categories: Mapping[int, Sequence[object]] = {}

    def columns(self, offered: Sequence[str]) -> list[str]:
        converted = self._converted
        if converted.names is not None:
            return [self._column_for(name, offered) for name in converted.names]
        columns, notes = by_position(converted.n_features, offered, self.known_columns)
        self.notes += notes
        return columns

    def _column_for(self, stored: str, offered: Sequence[str]) -> str:
        """The library may have altered a name. A column of exactly the stored name wins."""
        form = self._converted.name_form
        alike = [name for name in offered if names.folded(form(name)) == names.folded(stored)]
        if len(alike) > 1:
            doubt = f"The forest's feature {shown(stored)} could be any of {listed(alike)}"
            if not names.has(alike, stored):
                raise InputError(f"{doubt}.\nLeave out the others with {option('drop')}.")
            self.notes.append(f"{doubt}: the one of exactly that name is used.")
        return alike[0] if len(alike) == 1 else stored

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        categories = self._converted.categories(sampled)
        self._categories = categories.values
        self.assumed_categories = categories.assumed
        texts = {
            place: tuple(value if isinstance(value, str) else spell(value) for value in values)
            for place, values in categories.values.items()
        }
        return [
            Feature(name, "category", texts[place], exact_case=True)
            if place in texts
            else Feature(name, "number")
            for place, name in enumerate(sampled)
        ]

    def forest(self, matrix: np.ndarray, rows: pd.DataFrame) -> tuple[Forest, Sequence[int]]:
        forest, directions = self._converted.forest, self._converted.monotone
        exactness.check(self._converted, matrix)
        return forest, evident_directions(forest) if directions is None else directions

    def own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        """The libraries take a category only as a pandas one, which a Spark table cannot hold."""
        table = rows[[feature.name for feature in features]].copy()
        for place, values in self._categories.items():
            feature = features[place]
            if not isinstance(table[feature.name].dtype, pd.CategoricalDtype):
                codes = np.nan_to_num(feature.read(table[feature.name]), nan=-1).astype(int)
                table[feature.name] = pd.Categorical.from_codes(codes, list(values))
        stored = self._converted.names
        return self._converted.score(table.set_axis(stored or range(len(features)), axis=1))


def classes_of(model: Any) -> list[Any]:
    """A fitted classifier's classes; none for a booster, which does not know them."""
    kind = type(model).__name__
    try:
        if not getattr(model, "is_fitted", lambda: True)():
            raise NotFittedError
        if hasattr(model, "fit") and not hasattr(model, "is_fitted"):
            check_is_fitted(model)
    except NotFittedError:
        raise InputError(f"This {kind} is not fitted.\nFit it, or hand it to train.") from None
    classes = list(getattr(model, "classes_", ()))
    if len(classes) == 1:
        raise InputError(f"This {kind} has one class: {listed(classes)}.\nFit it on two or more.")
    limits.check(len(classes), limits.CLASSES, f"classes in this {kind}", "Group some.")
    return classes


def unwrapped(model: Any) -> Any:
    wrappers = [kind.__name__ for kind in type(model).__mro__ if kind.__name__ in _HOLDERS]
    if not wrappers:
        return model
    name, attribute = type(model).__name__, _HOLDERS[wrappers[0]]
    held = getattr(model, attribute, [])
    forests = held if isinstance(held, list) else [held]
    if not forests:
        raise InputError(f"This {name} holds no fitted forest.\nFit it; a search needs refit=True.")
    if len(forests) > 1:
        raise InputError(
            f"This {name} holds {len(forests)} forests, and leafcal calibrates one.\n"
            f"Hand over one from its {attribute}, or calibrate a column of its scores with "
            f"{option('score-column')}."
        )
    return unwrapped(forests[0])
