"""Take over a forest that was trained elsewhere, or a column of another system's scores."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from calibration import labels, limits, names, storage
from calibration.errors import InputError, counted, first_line, listed, shown
from calibration.features import Feature
from calibration.features.columns import family
from calibration.model import Model
from calibration.scorer import ScoreColumn
from calibration.spelling import spell
from calibration.training import exactness, fitting, libraries
from calibration.training.design import Design
from calibration.training.fitting import Job, Origin

_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class Adoption:
    """`columns` names the features, given the table's free columns; `features` describes them,
    given the table's spelling; `calibrate` fits on their sample.
    """

    columns: Callable[[Sequence[str]], list[str]]
    features: Callable[[Sequence[str]], Sequence[Feature]]
    calibrate: Callable[[Job, Sequence[Feature]], Model]
    score_column: bool = False
    parent: Model | None = None


def of(forest: Any, score_column: str | None) -> Adoption:
    """`forest` is a leafcal model, a fitted estimator or booster, or the path of a booster."""
    if score_column is not None:
        return _of_score_column(score_column)
    if isinstance(forest, str | os.PathLike):
        return _of_file(forest)
    return _of_model(forest) if isinstance(forest, Model) else _of_fitted(forest)


def _of_model(parent: Model) -> Adoption:
    scorer, record = parent._scorer, parent._record

    def calibrate(job: Job, features: Sequence[Feature]) -> Model:
        if not _is(record.positive, job.sample.positive):
            _log.warning("The parent's positive value was %s", shown(record.positive))
        seen = record.id_sketch if job.target.ids == record.ids else ()
        origin = Origin(scorer.source, record.forest, record.forest_params, parent.model_id, seen)
        return fitting.calibrate(job, _design(job, features), origin)

    is_column = isinstance(scorer.source, ScoreColumn)
    return Adoption(
        lambda _: parent.features, lambda _: scorer.features, calibrate, is_column, parent
    )


def _of_score_column(name: str) -> Adoption:
    def calibrate(job: Job, features: Sequence[Feature]) -> Model:
        design = _design(job, features)
        values = design.rows.matrix[:, 0]
        if np.isinf(values).any():
            raise InputError(
                f"Score column {shown(name)} is infinite in {counted(np.isinf(values).sum())}.\n"
                "Correct them, or leave them out with --where."
            )
        source = ScoreColumn()
        if values.min() < 0 or values.max() > 1:
            centre = float(values.mean())
            # No score may become a logit so large that the sigmoid makes ties.
            spread = max(values.std(), np.abs(values - centre).max() / 15)
            source = ScoreColumn(centre, float(spread) or 1.0)
        return fitting.calibrate(job, design, Origin(source, "score_column", {}))

    return Adoption(lambda _: [name], lambda found: [Feature(found[0], "number")], calibrate, True)


def _of_file(location: str | os.PathLike[str]) -> Adoption:
    data = storage.read(location, "forest file", limits.MODEL_BYTES)
    kind = {b"t": "lightgbm", b"{": "xgboost"}.get(data[:1])
    if kind is None:
        raise InputError(
            f"{location} is not a LightGBM text model or an XGBoost JSON or UBJSON model.\n"
            "Write one with the library's save_model. For a leafcal model use --from. leafcal "
            "opens no pickle."
        )
    library: Any = libraries.of_kind(kind)
    try:
        booster = library.load(data)
    except Exception as error:  # each library has its own error classes
        raise InputError(f"Cannot read {location} as a {kind} model: {first_line(error)}") from None
    return _of_fitted(booster)


def _of_fitted(model: Any) -> Adoption:
    library = libraries.of_estimator(model)
    try:
        if hasattr(model, "fit"):
            check_is_fitted(model)
    except NotFittedError:
        raise InputError(
            f"This {type(model).__name__} is not fitted.\nFit it first, or hand it to train."
        ) from None
    classes = list(getattr(model, "classes_", (0, 1)))
    if len(classes) != 2:
        raise InputError(
            f"This {type(model).__name__} is multiclass or has one class: {listed(classes)}.\n"
            "leafcal calibrates binary classifiers only."
        )
    converted = library.convert(model)

    def columns(offered: Sequence[str]) -> list[str]:
        if converted.names is not None:
            stored = {names.folded(converted.name_form(name)): name for name in offered}
            return [stored.get(names.folded(name), name) for name in converted.names]
        if len(offered) != converted.n_features:
            raise InputError(
                f"The forest knows its {converted.n_features} features by position only, and the "
                f"table offers {len(offered)}: {listed(offered)}.\n"
                "Put them in training order, and name the other columns with --id or --drop."
            )
        return list(offered)

    def describe(found: Sequence[str]) -> list[Feature]:
        return [_feature(name, converted.categories.get(n)) for n, name in enumerate(found)]

    def calibrate(job: Job, features: Sequence[Feature]) -> Model:
        design = _design(job, features)
        exactness.check(converted, design.rows.matrix)
        forest = converted.forest
        if hasattr(model, "classes_") and _is(classes[0], job.sample.positive):
            forest = forest.for_other_class()
        return fitting.calibrate(job, design, Origin(forest, converted.kind, {}))

    return Adoption(columns, describe, calibrate)


def _is(value: object, positive: str) -> bool:
    return labels.meaning(value) == labels.meaning(positive)


def _feature(name: str, categories: Sequence[object] | None) -> Feature:
    if categories is not None:
        texts = (value if isinstance(value, str) else spell(value) for value in categories)
        return Feature(name, "category", tuple(texts))
    return Feature(name, "number")


def _design(job: Job, features: Sequence[Feature]) -> Design:
    """The sample's columns come in the features' order, but under the table's own spelling."""
    columns = dict(zip((f.name for f in features), job.sample.columns.values(), strict=True))
    for feature in features:
        if (column := columns[feature.name]).null_count < len(column):
            feature.check(family(column.type), column.type)
    return Design.of(replace(job.sample, columns=columns), features, job.seed)
