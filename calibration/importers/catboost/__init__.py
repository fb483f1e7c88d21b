"""CatBoost's models. This file takes those on numbers, and categories.py the others."""

import json
import tempfile
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import pandas as pd

from calibration.errors import InputError, listed, option
from calibration.features.feature import category_hash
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
    document, places = document_of(model), model.get_cat_feature_indices()
    codes = {category_hash(str(code)): code for code in range(-1, MOST_ONE_HOT if places else -1)}
    return described(
        model, document, document.with_codes(codes), lambda rows: with_codes(rows, places)
    )


def described(model: Any, document: Document, forest: Any, as_given: Any) -> Converted:
    """`as_given` makes of a matrix what the model takes."""
    names = model.feature_names_
    directions = document.params.get("tree_learner_options", {}).get("monotone_constraints", {})
    return Converted(
        kind="catboost",
        forest=forest,
        score=lambda rows: as_scores(model.predict(as_given(rows), prediction_type="Probability")),
        # CatBoost numbers the leaves of other trees anew when it reads its own JSON.
        leaves=(lambda rows: model.calc_leaf_indexes(as_given(rows)))
        if document.is_symmetric
        else None,
        n_features=len(names),
        names=None if names == list(map(str, range(len(names)))) else names,
        categories=lambda columns: Categories({}),
        monotone=[directions.get(str(place), 0) for place in range(len(names))],
    )


def with_codes(matrix: Any, places: list[int]) -> Any:
    """CatBoost takes a category only as text or whole numbers, and none that is missing."""
    if not places:
        return np.asarray(matrix, np.float64)
    rows = pd.DataFrame(matrix)
    rows[places] = np.ceil(rows[places].fillna(-1)).astype(int)
    return rows
