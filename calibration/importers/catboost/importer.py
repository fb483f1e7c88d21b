"""Import a CatBoost model that has categories, alone or at the end of a scikit-learn pipeline.

Its trees read hashes and counters, so they can only be converted once the features are known.
"""

from collections.abc import Sequence
from dataclasses import replace

import catboost
import numpy as np
import pandas as pd

from calibration.errors import shown
from calibration.features import Feature, as_arrow
from calibration.features.arrow_columns import distinct_values
from calibration.features.hashing import category_hash, hash_of_entry
from calibration.importers import exactness
from calibration.importers.base import Columns, ImportedForest, Importer, refusal
from calibration.importers.catboost import as_converted, ctrs
from calibration.importers.catboost.document import document_of
from calibration.importers.catboost.hashed_features import hashed_feature, text_for_missing
from calibration.importers.fitted import FittedForest
from calibration.importers.folding import fold_preprocessing
from calibration.importers.sklearn.pipeline import PipelineParts, SklearnPipeline

_UNSEEN = "\x01unseen"


class _HashedInputs:
    """A CatBoost model's categorical inputs, for both importers. Mappings are by input index."""

    def __init__(self, model: catboost.CatBoost) -> None:
        self.document = document_of(model)
        self.hashes = ctrs.known_hashes(self.document)
        self.source_of = {index: index for index in self.hashes}  # the feature behind each
        self.text_for_missing: dict[int, str] = {}
        # It has the model's own answers. Its forest is only a stand-in.
        self.original = as_converted(
            model, self.document, self.document.number_splits, pd.DataFrame
        )
        self._features: dict[int, Feature] = {}

    def with_hashed(self, features: Sequence[Feature], sampled: Columns) -> list[Feature]:
        """Replace each category's feature with one that spells its values as training did."""
        features = list(features)
        for index, source in self.source_of.items():
            name = features[source].name
            feature = hashed_feature(name, sampled[name], self.hashes[index])
            features[source] = self._features[index] = feature
            text = text_for_missing(feature, sampled[name], self.hashes[index])
            if text is not None:
                self.text_for_missing[index] = text
        return features

    def complete(
        self, numbers: ImportedForest, rows: pd.DataFrame, importer: Importer
    ) -> ImportedForest:
        """Convert the whole model and check it, given an import of its `number_splits` alone."""
        n_features = len(numbers.features)
        filled = tuple(
            (self.source_of[index], text) for index, text in self.text_for_missing.items()
        )
        forest, lookup = ctrs.convert_with_counters(
            self.document, numbers.forest, n_features, self.source_of, filled
        )
        forest.validate(n_features + len(lookup.sources if lookup else ()))

        known_codes, category_counts = {}, {}
        for index, source in self.source_of.items():
            hashes = list(map(hash_of_entry, self._features[index].categories))
            known_codes[source] = np.flatnonzero([value in self.hashes[index] for value in hashes])
            counts = ctrs.training_counts(self.document, index, hashes)
            if counts is not None:
                category_counts[source] = counts
        imported = replace(
            numbers,
            forest=forest,
            lookup=lookup,
            known_codes=known_codes,
            category_counts=category_counts,
        )
        if not exactness.check_real_rows(imported, _made_up_rows(numbers, rows), importer):
            raise exactness.inexact(
                "catboost", "it scores none of these rows, so nothing is checked"
            )
        return imported

    def own_scores(self, inputs: pd.DataFrame) -> np.ndarray:
        """Ask CatBoost for its scores of a table with a column for each of its inputs."""
        columns = {}
        for index, (_, column) in enumerate(inputs.items()):
            if index in self.hashes:
                columns[index] = pd.Series(self._cells(column, index), dtype=object)
            else:
                columns[index] = Feature(str(index), "number").read(column).astype(np.float64)
        return self.original.score(pd.DataFrame(columns))

    def _cells(self, column: pd.Series, index: int) -> list[str | int]:
        """Convert a categorical column for CatBoost, leaving most of the user's values as they are.

        Only two kinds are written as leafcal writes them: one that CatBoost would refuse, such as a
        float, and one that the forest knows in that spelling alone.
        """
        known = self.hashes[index]
        cells: list[str | int] = []
        for value, read in zip(column.tolist(), distinct_values(as_arrow(column)), strict=True):
            if pd.isna(value):
                cells.append(self.text_for_missing.get(index, _UNSEEN))
                continue
            our_text = self._features[index].hashed_text(read)
            if not isinstance(value, str | int):
                cells.append(our_text)
                continue
            its_text = value if isinstance(value, str) else str(int(value))
            if category_hash(our_text) in known and category_hash(its_text) not in known:
                value = our_text
            cells.append(value)
        return cells


def _made_up_rows(numbers: ImportedForest, rows: pd.DataFrame) -> pd.DataFrame:
    """Copy the user's rows, with each category shuffled and some doubles moved onto borders."""
    random = np.random.default_rng(0)
    made_up = rows.copy()
    for index, feature in enumerate(numbers.features):
        column = rows[feature.name]
        borders = numbers.forest.borders_of(index)
        borders = borders[abs(borders) < 1e30]
        if feature.kind == "category":
            made_up[feature.name] = column.sample(frac=1, random_state=random).array
        elif column.dtype == np.float64 and len(borders):
            tried = random.choice(np.append(borders, np.nextafter(borders, np.inf)), len(rows))
            made_up[feature.name] = column.mask(random.random(len(rows)) < 0.3, tried)
    return made_up


class CatBoostForest(FittedForest):
    """Imports a CatBoost model with categories, whose inputs are the user's own columns."""

    def __init__(
        self, model: catboost.CatBoost, classes: Sequence[object], features: Sequence[str]
    ) -> None:
        self._hashed = _HashedInputs(model)
        super().__init__(self._hashed.original, classes, features)
        columns = enumerate(self.known_columns)
        self.known_texts = [name for index, name in columns if index in self._hashed.hashes]

    def features(self, sampled: Columns) -> Sequence[Feature]:
        return self._hashed.with_hashed(super().features(sampled), sampled)

    def convert(
        self, features: Sequence[Feature], matrix: np.ndarray, rows: pd.DataFrame
    ) -> ImportedForest:
        document = self._hashed.document
        numbers = self._imported(features, document.number_splits, document.directions)
        return self._hashed.complete(numbers, rows, self)

    def own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        return self._hashed.own_scores(rows[[feature.name for feature in features]])


class CatBoostPipeline(SklearnPipeline):
    """Imports such a model after steps, which may change numbers and fill in missing categories."""

    def __init__(
        self, parts: PipelineParts, classes: Sequence[object], features: Sequence[str]
    ) -> None:
        self._hashed = _HashedInputs(parts.forest)
        super().__init__(parts, self._hashed.original, classes, features)
        self._hashed.source_of = {index: self._sources[index] for index in self._hashed.hashes}

    def _trace_forest(self, sampled: Columns) -> None:
        """Add to the trace the inputs that CatBoost hashes, and refuse any that a step changes."""
        for index, source in self._hashed.source_of.items():
            lineage = self._inputs[index]
            name = list(sampled)[source]
            has_mark = any(self._trace.missing_marks[lineage.column])
            if lineage.is_coded or lineage.is_scaled or has_mark or self._sources.count(source) > 1:
                raise refusal(
                    f"The pipeline changes the category {shown(name)} before CatBoost hashes it.",
                    "Pass it on as it is",
                )
            # The steps need some value of the column to run on, and any will do.
            self._mark_as_category(index, sampled[name].drop_null()[:1].to_pylist() or [""])

    def features(self, sampled: Columns) -> Sequence[Feature]:
        return self._hashed.with_hashed(super().features(sampled), sampled)

    def _input_matrix(self, matrix: np.ndarray, *, widened: bool) -> np.ndarray:
        """Run the steps for the numbers' sake, and give zeros for the categories."""
        table = pd.DataFrame(self._run(self._parts.steps, matrix, widened=widened)).copy()
        for index in self._hashed.hashes:
            table.isetitem(index, 0.0)
        return table.to_numpy(np.float64, na_value=np.nan)

    def convert(
        self, features: Sequence[Feature], matrix: np.ndarray, rows: pd.DataFrame
    ) -> ImportedForest:
        splits = fold_preprocessing(self._hashed.document.number_splits, self._preprocessing(rows))
        # An imputer's value for a missing category is what CatBoost hashes in its place.
        imputed = pd.DataFrame(self._run(self._parts.steps, np.full((1, len(features)), np.nan)))
        for index, source in self._hashed.source_of.items():
            value = imputed.iat[0, index]
            if not pd.isna(value):
                self._hashed.text_for_missing[index] = features[source].hashed_text(value)
        return self._hashed.complete(self._imported(features, splits, ()), rows, self)

    def own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        table = self._table_of_rows(rows.where(rows.notna(), np.nan))
        for _, step in self._parts.steps:
            table = step.transform(table)
        return self._hashed.own_scores(pd.DataFrame(table))
