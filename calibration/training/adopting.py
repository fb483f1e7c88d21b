"""Take over a forest that was trained elsewhere, or a column of another system's scores."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from calibration import limits, names, storage
from calibration.errors import InputError, counted, first_line, listed, option, shown
from calibration.features import Feature
from calibration.features.columns import family
from calibration.forest.arrays import Forest
from calibration.model import Model
from calibration.scorer import ScoreColumn
from calibration.spelling import spell
from calibration.training import exactness, fitting, libraries
from calibration.training.design import Design
from calibration.training.fitting import Job, Origin


class Adoption(ABC):
    """A source of scores that leafcal keeps as it is, and calibrates."""

    parent: Model | None = None
    is_score_column = False

    @abstractmethod
    def columns(self, offered: Sequence[str]) -> list[str]:
        """The features' names, given the table's columns that have no other role."""

    @abstractmethod
    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        """The features, given their columns of the sample."""

    @abstractmethod
    def _origin(self, design: Design, job: Job) -> Origin: ...

    def calibrate(self, job: Job, features: Sequence[Feature]) -> Model:
        # The sample's columns come in the features' order, but under the table's own spelling.
        columns = dict(zip((f.name for f in features), job.sample.columns.values(), strict=True))
        for feature in features:
            if (column := columns[feature.name]).null_count < len(column):
                feature.check(family(column.type), column.type)
        design = Design.of(replace(job.sample, columns=columns), features, job.seed)
        return fitting.calibrate(job, design, self._origin(design, job))


def of(forest: Any, score_column: str | None) -> Adoption:
    """`forest` is a leafcal model, a fitted estimator or booster, or the path of a booster."""
    if score_column is not None:
        return _OfScoreColumn(score_column)
    if isinstance(forest, Model):
        return _OfModel(forest)
    return _OfFitted(_load(forest) if isinstance(forest, str | os.PathLike) else forest)


class _OfModel(Adoption):
    parent: Model

    def __init__(self, parent: Model) -> None:
        self.parent = parent
        self.is_score_column = isinstance(parent._scorer.source, ScoreColumn)

    def columns(self, offered: Sequence[str]) -> list[str]:
        return self.parent.features

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        return self.parent._scorer.features

    def _origin(self, design: Design, job: Job) -> Origin:
        scorer, record = self.parent._scorer, self.parent._record
        source, correction = scorer.source, record.score_correction
        if isinstance(source, Forest) and not job.sample.classes.means_positive(record.positive):
            # The other class, or the same one under another name: the scores show which.
            score, _ = design.predict(scorer)
            if score[design.label].mean() < score[~design.label].mean():
                source, correction = source.for_other_class(), -correction
        seen = record.id_sketch if job.target.ids == record.ids else ()
        return Origin(
            source, record.forest, record.forest_params, correction, self.parent.model_id, seen
        )


class _OfScoreColumn(Adoption):
    is_score_column = True

    def __init__(self, name: str) -> None:
        self._name = name

    def columns(self, offered: Sequence[str]) -> list[str]:
        return [self._name]

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        return [Feature(name, "number") for name in sampled]

    def _origin(self, design: Design, job: Job) -> Origin:
        values = design.rows.matrix[:, 0]
        if infinite := int(np.isinf(values).sum()):
            raise InputError(
                f"Score column {shown(self._name)} is infinite in {counted(infinite)}.\n"
                f"Correct them, or leave them out with {option('where')}."
            )
        source = ScoreColumn()
        if values.min() < 0 or values.max() > 1:
            centre = float(values.mean())
            # No score may become a logit so large that the sigmoid makes ties.
            spread = max(values.std(), np.abs(values - centre).max() / 15)
            source = ScoreColumn(centre, float(spread) or 1.0)
        return Origin(source, "score_column", {})


class _OfFitted(Adoption):
    def __init__(self, model: Any) -> None:
        library, kind = libraries.of_estimator(model), type(model).__name__
        try:
            if hasattr(model, "fit"):
                check_is_fitted(model)
        except NotFittedError:
            raise InputError(f"This {kind} is not fitted.\nFit it, or hand it to train.") from None
        self._classes = list(getattr(model, "classes_", ()))  # a booster does not know them
        if len(self._classes) not in (0, 2):
            raise InputError(
                f"This {kind} is multiclass or has one class: {listed(self._classes)}.\n"
                "leafcal calibrates binary classifiers only."
            )
        self._converted = library.convert(model)

    def columns(self, offered: Sequence[str]) -> list[str]:
        converted = self._converted
        if converted.names is not None:
            stored = {names.folded(converted.name_form(name)): name for name in offered}
            return [stored.get(names.folded(name), name) for name in converted.names]
        if len(offered) != converted.n_features:
            raise InputError(
                f"The forest knows its {converted.n_features} features by position only, and the "
                f"table offers {len(offered)}: {listed(offered)}.\n"
                "Put them in training order, and name the other columns with "
                f"{option('id')} or {option('drop')}."
            )
        return list(offered)

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        texts = {
            place: tuple(value if isinstance(value, str) else spell(value) for value in values)
            for place, values in self._converted.categories(list(sampled.values())).items()
        }
        return [
            Feature(name, "category", texts[place]) if place in texts else Feature(name, "number")
            for place, name in enumerate(sampled)
        ]

    def _origin(self, design: Design, job: Job) -> Origin:
        exactness.check(self._converted, design.rows.matrix)
        forest = self._converted.forest
        if self._classes and job.sample.classes.means_positive(self._classes[0]):
            forest = forest.for_other_class()
        return Origin(forest, self._converted.kind, {})


def _load(location: str | os.PathLike[str]) -> Any:
    data = storage.read(location, "forest file", limits.MODEL_BYTES)
    kind = {b"t": "lightgbm", b"{": "xgboost"}.get(data[:1])
    if kind is None:
        raise InputError(
            f"{location} is not a LightGBM text model or an XGBoost JSON or UBJSON model.\n"
            "Write one with the library's save_model. "
            f"For a leafcal model use {option('from')}. leafcal opens no pickle."
        )
    library: Any = libraries.of_kind(kind)
    try:
        return library.load(data)
    except Exception as error:  # each library has its own error classes
        raise InputError(f"Cannot read {location} as a {kind} model: {first_line(error)}") from None
