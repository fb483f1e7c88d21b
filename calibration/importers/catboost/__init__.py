"""CatBoost's models. This file takes those on numbers, and categories.py the others."""

import json
import tempfile
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import pandas as pd

from calibration.errors import InputError, listed, option
from calibration.features.hashing import category_hash
from calibration.importers import unsupported
from calibration.importers.base import Categories, Converted, as_scores
from calibration.importers.catboost.document import Document

MOST_ONE_HOT = 255


def load(data: bytes) -> catboost.CatBoost:
    if data.startswith(b"CBM1"):
        return catboost.CatBoost().load_model(blob=data)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(data)
        return catboost.CatBoost().load_model(str(path), format="json")


def document_of(model: Any) -> Document:
    if not isinstance(model, catboost.CatBoost):
        raise unsupported(model)
    if places := [*model.get_text_feature_indices(), *model.get_embedding_feature_indices()]:
        raise InputError(
            "leafcal cannot read this CatBoost model's text or embedding features "
            f"{listed(model.feature_names_[place] for place in places)}.\n"
            f"Calibrate a column of its scores, with {option('score-column')}."
        )
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(str(path := Path(folder, "model")), format="json")
        return Document(json.loads(path.read_bytes()))


def convert(model: Any) -> Converted:
    """Any categories must be leafcal's own codes, as where it has grown the forest."""
    document = document_of(model)
    places = document.category_places
    codes = {category_hash(str(code)): code for code in range(-1, MOST_ONE_HOT if places else -1)}
    return described(
        model, document, document.with_codes(codes), lambda rows: with_codes(rows, places)
    )


def described(model: Any, document: Document, forest: Any, as_given: Any) -> Converted:
    """`as_given` makes of a matrix what the model takes."""
    directions = document.params.get("tree_learner_options", {}).get("monotone_constraints", {})
    outputs = document.outputs or slice(None)

    def pool(rows: Any) -> catboost.Pool:
        """With their names, the columns are found even after `drop_unused_features`."""
        table = pd.DataFrame(as_given(rows))
        table = table.set_axis(document.names or range(table.shape[1]), axis=1)
        return catboost.Pool(table, cat_features=document.category_places)

    def score(rows: Any) -> np.ndarray:
        return as_scores(model.predict(pool(rows), prediction_type="Probability")[:, outputs])

    def leaves(rows: np.ndarray) -> np.ndarray:
        return np.asarray(model.calc_leaf_indexes(pool(rows)))

    return Converted(
        kind="catboost",
        forest=forest,
        score=score,
        # CatBoost numbers the leaves of other trees anew when it reads its own JSON.
        leaves=leaves if document.is_symmetric else None,
        n_features=len(document.training_places),
        names=document.names,
        categories=lambda columns: Categories({}),
        monotone=[directions.get(str(place), 0) for place in document.training_places],
        leaf_sizes=document.leaf_sizes,
        outputs=outputs,
    )


def with_codes(matrix: Any, places: list[int]) -> Any:
    """CatBoost takes a category only as text or whole numbers, and none that is missing."""
    if not places:
        return np.asarray(matrix, np.float64)
    rows = pd.DataFrame(matrix)
    rows[places] = np.ceil(rows[places].fillna(-1)).astype(int)
    return rows
