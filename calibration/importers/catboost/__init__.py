"""Convert CatBoost's models.

This module converts those on numbers, and those that leafcal has grown on its own codes. For a
user's model with categories, see importer.py.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import catboost
import numpy as np
import pandas as pd

from calibration.features.hashing import category_hash
from calibration.forest.arrays import Forest
from calibration.importers.base import Converted, Table, as_scores
from calibration.importers.catboost.document import Document, document_of, questions_of
from calibration.parts.lookups.counters import Element

MOST_ONE_HOT = 255  # the most values of a category for which CatBoost can do without counters


def load(data: bytes) -> catboost.CatBoost:
    """Load the content of a file that `save_model` wrote, in CatBoost's own format or as JSON."""
    if data.startswith(b"CBM1"):
        return catboost.CatBoost().load_model(blob=data)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        path.write_bytes(data)
        return catboost.CatBoost().load_model(str(path), format="json")


def convert(model: catboost.CatBoost) -> Converted:
    """Convert a model whose categories, if any, are one-hot and were fitted on `with_codes`."""
    document = document_of(model)
    questions = questions_of(document.number_splits)
    for category in document.categories:
        code_of_hash = {category_hash(str(code)): code for code in range(-1, MOST_ONE_HOT)}
        for value in category.get("values", ()):
            code = code_of_hash[value % 2**32]
            borders = (code - 1.0, float(code))
            questions.append(
                Element(category["flat_feature_index"], borders, missing_right=code < 0)
            )
    prepare = partial(with_codes, inputs=document.category_inputs)
    return as_converted(model, document, document.forest(questions), prepare)


def as_converted(
    model: catboost.CatBoost, document: Document, forest: Forest, prepare: Callable[[Table], Table]
) -> Converted:
    """Put a forest together with its model's own answers. `prepare` readies rows for the model."""

    def pool(rows: Table) -> catboost.Pool:
        """Put rows into CatBoost's own kind of table."""
        table = pd.DataFrame(prepare(rows))
        # With their names, the columns are found even after `drop_unused_features`.
        table = table.set_axis(document.names or range(table.shape[1]), axis=1)
        return catboost.Pool(table, cat_features=document.category_inputs)

    def score(rows: Table) -> np.ndarray:
        probabilities = model.predict(pool(rows), prediction_type="Probability")
        return as_scores(probabilities, document.scored_classes)

    def leaves(rows: np.ndarray) -> np.ndarray:
        return model.calc_leaf_indexes(pool(rows))

    return Converted(
        kind="catboost",
        forest=forest,
        score=score,
        # CatBoost numbers the leaves of other trees anew when it reads its own JSON.
        leaves=leaves if document.is_symmetric else None,
        n_features=len(document.directions),
        names=document.names,
        monotone=document.directions,
        leaf_sizes=document.leaf_sizes,
        scored_classes=document.scored_classes,
    )


def with_codes(matrix: Table, inputs: list[int]) -> Table:
    """Give CatBoost these inputs as whole numbers, with -1 for missing, as its categories need."""
    if not inputs:
        return np.asarray(matrix, np.float64)
    rows = pd.DataFrame(matrix)
    rows[inputs] = np.ceil(rows[inputs].fillna(-1)).astype(int)
    return rows
