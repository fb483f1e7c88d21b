"""Keep a CatBoost model that has categories, alone or at the end of a scikit-learn pipeline.

The model holds no category's text, so the features list those of the calibration rows, for drift.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration import limits
from calibration.errors import InputError, listed, option, shown
from calibration.features import Feature, as_arrow
from calibration.features.columns import distinct_values, family
from calibration.features.feature import category_hash
from calibration.forest.arrays import Forest
from calibration.importers import exactness
from calibration.importers.base import Converted, Importer, as_scores
from calibration.importers.catboost import described, document_of
from calibration.importers.catboost.document import Document, Reading
from calibration.importers.fitted import FittedForest
from calibration.importers.folding import folded
from calibration.importers.sklearn.pipeline import SklearnPipeline
from calibration.model.heads import ForestHead
from calibration.model.scorer import Scorer

_UNSEEN = "\x01unseen"


class _WithCategories(Importer):
    _features: Sequence[Feature]

    def _convert(self, model: Any) -> Converted:
        """The forest is only known once the features are."""
        self._booster, self._document = model, document_of(model)
        self._places = model.get_cat_feature_indices()
        outputs = (0.0,) * self._document.n_outputs
        stand_in = replace(self._document.number_splits, offset=outputs)
        return described(model, self._document, stand_in, lambda rows: rows)

    def _hashed(self, name: str, values: pa.Array, place: int) -> Feature:
        feature, is_known = _feature(name, values, place, self._document)
        if is_known:
            return feature
        fault = (
            f"The forest knows no value of {shown(name)}, such as {listed(feature.categories, 3)}"
        )
        spaced = np.array([category_hash(f" {text}") for text in feature.categories], np.int64)
        if np.any(self._document.knows(place, spaced)):
            raise InputError(
                f"{fault}: it was trained with a space before each.\nKeep those spaces. In a CSV "
                "file, that takes input.options.ignoreLeadingWhiteSpace=false."
            )
        note = (
            f"{fault}. CatBoost matches exact text, so check the type, letter case and spaces of "
            "training. A CSV file's values are trimmed."
        )
        self.notes = [*self.notes, note]
        return feature

    def _checked(self, reading: Reading, rows: pd.DataFrame) -> Forest:
        """The made-up rows are real ones, with numbers on the borders and categories shuffled."""
        forest, self.counters = self._document.neutral(reading)
        scorer = Scorer(tuple(self._features), ForestHead(forest), counters=self.counters)
        forest.validate(len(scorer.inputs))
        random, made_up = np.random.default_rng(0), rows.copy()
        for place, feature in enumerate(self._features):
            column, borders = rows[feature.name], reading.numbers.borders_of(place)
            if feature.kind == "category":
                made_up[feature.name] = column.sample(frac=1, random_state=random).array
            elif column.dtype == np.float64 and len(borders := borders[abs(borders) < 1e30]):
                tried = random.choice([*borders, *np.nextafter(borders, np.inf)], len(rows))
                made_up[feature.name] = column.mask(random.random(len(rows)) < 0.3, tried)
        exactness.check_on_real_rows(scorer, made_up, self)
        return forest

    def _scores(self, inputs: pd.DataFrame, texts: Mapping[int, Feature]) -> np.ndarray:
        """CatBoost takes no missing category, nor floats for one."""
        inputs = inputs.set_axis(range(inputs.shape[1]), axis=1).copy()
        for place in inputs:
            if place in texts:
                values = as_arrow(inputs[place]).to_pylist()
                inputs[place] = [
                    _UNSEEN if pd.isna(one) else texts[place].hashed_text(one) for one in values
                ]
            else:
                inputs[place] = Feature(str(place), "number").read(inputs[place]).astype(np.float64)
        inputs = inputs.set_axis(self._booster.feature_names_, axis=1)
        return as_scores(self._booster.predict(inputs, prediction_type="Probability"))


def _feature(name: str, values: pa.Array, place: int, document: Document) -> tuple[Feature, bool]:
    """Text is read as numbers only if the forest knows more of it so. Say whether it knows any."""
    counted = values.drop_null().value_counts()
    commonest = np.argsort(-counted.field(1).to_numpy(), kind="stable")[: limits.SPLIT_CATEGORIES]
    distinct = [one for one in distinct_values(counted.field(0).take(commonest)) if one == one]
    readings = []
    for way in ("text", "number") if family(values.type) == "text" else ("number",):
        feature = Feature(name, "category", (), True, way)
        texts = tuple(sorted({*map(feature.hashed_text, distinct)}))
        known = document.knows(place, np.array([*map(category_hash, texts)], np.int64))
        readings.append((replace(feature, categories=texts), 1 if known is None else known.sum()))
    feature, n_known = max(readings, key=lambda reading: reading[1])
    return feature, bool(n_known or not distinct)


class CatBoostForest(_WithCategories, FittedForest):
    def __init__(self, model: Any, features: Sequence[str] = ()) -> None:
        super().__init__(model, features)
        self.known_texts = [name for n, name in enumerate(self.known_columns) if n in self._places]

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        self._features = [
            self._hashed(name, values, place) if place in self._places else Feature(name, "number")
            for place, (name, values) in enumerate(sampled.items())
        ]
        return self._features

    def forest(self, matrix: np.ndarray, rows: pd.DataFrame) -> tuple[Forest, Sequence[int]]:
        places = {place: place for place in self._places}
        reading = Reading(len(self._features), self._document.number_splits, places)
        return self._checked(reading, rows), self._converted.monotone or ()

    def own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        inputs = rows[[feature.name for feature in features]]
        return self._scores(inputs, {place: features[place] for place in self._places})


class CatBoostPipeline(_WithCategories, SklearnPipeline):
    """Its steps may change the numbers, and fill in missing categories."""

    def _find_passed_on(self, sampled: Mapping[str, pa.Array]) -> None:
        for place in self._places:
            origin, name = self._origins[place], list(sampled)[self._sources[place]]
            marks = self._trace.missing_marks[origin.column]
            if (
                origin.is_coded
                or origin.is_scaled
                or self._sources.count(self._sources[place]) > 1
                or any(marks)
            ):
                raise InputError(
                    f"The pipeline changes the category {shown(name)} before CatBoost hashes it.\n"
                    f"Pass it on as it is, or calibrate the scores with {option('score-column')}."
                )
            self._trace.categories[origin.column] += sampled[name].drop_null()[:1].to_pylist() or [
                ""
            ]
            self._origins[place] = origin._replace(is_coded=True)

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        found, columns = list(super().features(sampled)), list(sampled.items())
        for place in self._places:
            name, values = columns[self._sources[place]]
            found[self._sources[place]] = self._hashed(name, values, place)
        self._features = found
        return found

    def _inputs(self, rows: np.ndarray, *, widened: bool) -> np.ndarray:
        table = pd.DataFrame(self._through(self._steps, rows, widened=widened)).copy()
        for place in self._places:
            table.isetitem(place, 0.0)
        return np.asarray(table.to_numpy(np.float64, na_value=np.nan))

    def forest(self, matrix: np.ndarray, rows: pd.DataFrame) -> tuple[Forest, Sequence[int]]:
        numbers = folded(self._document.number_splits, self._preprocessing(rows))
        of_missing = pd.DataFrame(self._through(self._steps, np.full((1, matrix.shape[1]), np.nan)))
        sources = {place: self._sources[place] for place in self._places}
        filled = tuple(
            (source, self._features[source].hashed_text(value))
            for place, source in sources.items()
            if not pd.isna(value := of_missing.iat[0, place])
        )
        return self._checked(Reading(len(self._features), numbers, sources, filled), rows), ()

    def own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        table = self._own_table(rows.where(rows.notna(), np.nan))
        for _, step in self._steps:
            table = step.transform(table)
        texts = {place: features[self._sources[place]] for place in self._places}
        return self._scores(pd.DataFrame(table), texts)
