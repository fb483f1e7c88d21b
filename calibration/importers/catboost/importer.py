"""Keep a CatBoost model that has categories, alone or at the end of a scikit-learn pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.errors import InputError, option, shown
from calibration.features import Feature, as_arrow
from calibration.features.columns import distinct_values
from calibration.features.hashing import category_hash, hash_of_entry
from calibration.forest.arrays import Forest
from calibration.importers import exactness
from calibration.importers.base import Converted, Importer
from calibration.importers.catboost import described, document_of, hashed_features as known
from calibration.importers.catboost.document import Reading
from calibration.importers.fitted import FittedForest
from calibration.importers.folding import folded
from calibration.importers.sklearn.pipeline import SklearnPipeline
from calibration.parts.heads import ForestHead
from calibration.parts.scorer import Scorer

_UNSEEN = "\x01unseen"


class _WithCategories(Importer):
    """A *place* is among CatBoost's own inputs, and its *source* is the feature behind it."""

    _features: Sequence[Feature]
    _source_of: Mapping[int, int]  # for each category's place

    def _convert(self, model: Any) -> Converted:
        """The forest is only known once the features are."""
        self._document = document_of(model)
        self._hashes = self._document.known_hashes()
        self._for_missing: dict[int, str] = {}
        outputs = (0.0,) * self._document.n_outputs
        stand_in = replace(self._document.number_splits, offset=outputs)
        self._original = described(model, self._document, stand_in, lambda rows: rows)
        return self._original

    def _hashed(self, name: str, values: pa.Array, place: int) -> Feature:
        feature = known.feature_of(name, values, self._hashes[place])
        text = known.text_for_missing(feature, values, self._hashes[place])
        if text is not None:
            self._for_missing[place] = text
        return feature

    def known_codes(self, source: int, feature: Feature) -> np.ndarray:
        (place,) = (place for place in self._source_of if self._source_of[place] == source)
        hashes = map(hash_of_entry, feature.categories)
        return np.flatnonzero([value in self._hashes[place] for value in hashes])

    def rows_by_category(self, matrix: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        found = []
        for place, source in self._source_of.items():
            hashes = np.array([*map(hash_of_entry, self._features[source].categories)], np.int64)
            by_class = self._document.rows_by_class(place, hashes)
            if by_class is not None:
                codes = np.nan_to_num(matrix[:, source], nan=-1).clip(-1).astype(np.int64)
                found.append((codes % len(by_class), by_class))
        return found

    def _checked(self, numbers: Forest, rows: pd.DataFrame) -> Forest:
        """The made-up rows are real ones, with numbers on the borders and categories shuffled."""
        filled = tuple((self._source_of[place], text) for place, text in self._for_missing.items())
        reading = Reading(len(self._features), numbers, self._source_of, filled)
        forest, self.lookup = self._document.neutral(reading)
        scorer = Scorer(tuple(self._features), ForestHead(forest), lookup=self.lookup)
        forest.validate(len(scorer.sources))
        random, made_up = np.random.default_rng(0), rows.copy()
        for place, feature in enumerate(self._features):
            column, borders = rows[feature.name], reading.numbers.borders_of(place)
            if feature.kind == "category":
                made_up[feature.name] = column.sample(frac=1, random_state=random).array
            elif column.dtype == np.float64 and len(borders := borders[abs(borders) < 1e30]):
                tried = random.choice([*borders, *np.nextafter(borders, np.inf)], len(rows))
                made_up[feature.name] = column.mask(random.random(len(rows)) < 0.3, tried)
        if not exactness.check_on_real_rows(scorer, made_up, self):
            raise exactness.refuse(self.kind, "it scores none of these rows, so nothing is checked")
        return forest

    def _scores(self, inputs: pd.DataFrame) -> np.ndarray:
        inputs = inputs.set_axis(range(inputs.shape[1]), axis=1).copy()
        for place in inputs:
            if place in self._source_of:
                inputs[place] = self._as_catboost_takes(inputs[place], place)
            else:
                inputs[place] = Feature(str(place), "number").read(inputs[place]).astype(np.float64)
        return self._original.score(inputs)

    def _as_catboost_takes(self, column: pd.Series, place: int) -> pd.Series:
        """Leave each of the user's values untouched, so that CatBoost reads it for itself.

        Only two kinds are written as leafcal writes them: one that CatBoost would refuse, such as a
        float, and one that the forest knows in that spelling alone.
        """
        feature, hashes = self._features[self._source_of[place]], self._hashes[place]
        cells: list[str | int] = []
        for given, read in zip(column.tolist(), distinct_values(as_arrow(column)), strict=True):
            if pd.isna(given):
                cells.append(self._for_missing.get(place, _UNSEEN))
                continue
            ours = feature.hashed_text(read)
            if not isinstance(given, str | int):
                cells.append(ours)
                continue
            theirs = given if isinstance(given, str) else str(int(given))
            is_better = category_hash(ours) in hashes and category_hash(theirs) not in hashes
            cells.append(ours if is_better else given)
        return pd.Series(cells, column.index, dtype=object)


class CatBoostForest(_WithCategories, FittedForest):
    def __init__(self, model: Any, features: Sequence[str] = ()) -> None:
        super().__init__(model, features)
        self._source_of = {place: place for place in self._hashes}
        self.known_texts = [name for n, name in enumerate(self.known_columns) if n in self._hashes]

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        self._features = [
            self._hashed(name, values, place) if place in self._hashes else Feature(name, "number")
            for place, (name, values) in enumerate(sampled.items())
        ]
        return self._features

    def forest(self, matrix: np.ndarray, rows: pd.DataFrame) -> tuple[Forest, Sequence[int]]:
        return self._checked(self._document.number_splits, rows), self._converted.monotone or ()

    def own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        return self._scores(rows[[feature.name for feature in features]])


class CatBoostPipeline(_WithCategories, SklearnPipeline):
    """Its steps may change the numbers, and fill in missing categories."""

    def _find_passed_on(self, sampled: Mapping[str, pa.Array]) -> None:
        self._source_of = {place: self._sources[place] for place in self._hashes}
        for place, source in self._source_of.items():
            origin, name = self._origins[place], list(sampled)[source]
            marks = self._trace.missing_marks[origin.column]
            if origin.is_coded or origin.is_scaled or self._sources.count(source) > 1 or any(marks):
                raise InputError(
                    f"The pipeline changes the category {shown(name)} before CatBoost hashes it.\n"
                    f"Pass it on as it is, or calibrate the scores with {option('score-column')}."
                )
            example = sampled[name].drop_null()[:1].to_pylist() or [""]
            self._trace.categories[origin.column] += example
            self._origins[place] = origin._replace(is_coded=True)

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        found, columns = list(super().features(sampled)), list(sampled.items())
        for place, source in self._source_of.items():
            found[source] = self._hashed(*columns[source], place)
        self._features = found
        return found

    def _inputs(self, rows: np.ndarray, *, widened: bool) -> np.ndarray:
        table = pd.DataFrame(self._through(self._steps, rows, widened=widened)).copy()
        for place in self._source_of:
            table.isetitem(place, 0.0)
        return np.asarray(table.to_numpy(np.float64, na_value=np.nan))

    def forest(self, matrix: np.ndarray, rows: pd.DataFrame) -> tuple[Forest, Sequence[int]]:
        numbers = folded(self._document.number_splits, self._preprocessing(rows))
        of_missing = pd.DataFrame(self._through(self._steps, np.full((1, matrix.shape[1]), np.nan)))
        for place, source in self._source_of.items():
            if not pd.isna(value := of_missing.iat[0, place]):
                self._for_missing[place] = self._features[source].hashed_text(value)
        return self._checked(numbers, rows), ()

    def own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        table = self._own_table(rows.where(rows.notna(), np.nan))
        for _, step in self._steps:
            table = step.transform(table)
        return self._scores(pd.DataFrame(table))
