"""Take over a forest that was trained elsewhere, or a column of another system's scores."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from calibration import limits, storage
from calibration.calibrators import OnLeaves
from calibration.errors import InputError, counted, first_line, listed, option, shown
from calibration.features import Feature
from calibration.features.columns import family
from calibration.forest.arrays import Forest
from calibration.model import Model
from calibration.model.scorer import ScoreColumn, Scorer
from calibration.training import exactness, fitting, libraries, monotone, seen
from calibration.training.adopting.wrappers import unwrapped
from calibration.training.design import Design
from calibration.training.fitting import Job, Origin
from calibration.values import names
from calibration.values.spelling import spell


class Adoption(ABC):
    """A source of scores that leafcal keeps as it is, and calibrates."""

    parent: Model | None = None
    is_score_column = False
    known_columns: Sequence[str] = ()  # the features' names, where no table is needed to tell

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
    return _OfFitted(_load(forest) if isinstance(forest, str | os.PathLike) else unwrapped(forest))


class _OfModel(Adoption):
    parent: Model

    def __init__(self, parent: Model) -> None:
        self.parent, self.known_columns = parent, parent.features
        self.is_score_column = isinstance(parent._scorer.source, ScoreColumn)

    def columns(self, offered: Sequence[str]) -> list[str]:
        return self.parent.features

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        return self.parent._scorer.features

    def _origin(self, design: Design, job: Job) -> Origin:
        scorer, record = self.parent._scorer, self.parent._record
        same_ids = [*map(names.folded, job.target.ids)] == [*map(names.folded, record.ids)]
        known_ids = record.id_sketch if same_ids else ()
        origin = Origin(
            scorer.source,
            record.forest,
            record.forest_params,
            record.score_correction,
            parent=self.parent.model_id,
            id_sketch=known_ids,
            row_sketch=record.row_sketch,
            ranking=scorer.leaf_ranking(),
        )
        if isinstance(scorer.source, ScoreColumn):
            return origin
        if record.monotone is None:
            directions = monotone.of_format_1(scorer.source, record.forest_params)
        else:
            directions = [record.monotone.get(name, 0) for name in self.parent.features]
        notes = seen.notes(design, job.sample.ids, known_ids, record.row_sketch)
        origin = replace(origin, monotone=directions, notes=notes)
        if job.sample.classes.means_positive(record.positive):
            return origin
        # The other class, or the same one under another name: the scores show which.
        score, _ = design.predict(scorer)
        is_reversed = score[design.label].mean() < score[~design.label].mean()
        return _for_other_class(origin) if is_reversed else origin


def _for_other_class(origin: Origin) -> Origin:
    assert isinstance(origin.source, Forest)
    forest, ranking = origin.source.for_other_class(), origin.ranking
    if ranking:
        stage = cast(OnLeaves, ranking.calibrator)
        weights = -cast(np.ndarray, ranking.leaf_weight)
        ranking = Scorer(
            ranking.features, forest, weights, replace(stage, intercept=-stage.intercept)
        )
    return replace(
        origin,
        source=forest,
        score_correction=-origin.score_correction,
        ranking=ranking,
        monotone=[-way for way in origin.monotone],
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
        self.known_columns = self._converted.names or ()
        self._notes = list(self._converted.notes)

    def columns(self, offered: Sequence[str]) -> list[str]:
        converted = self._converted
        if converted.names is not None:
            return [self._column_for(name, offered) for name in converted.names]
        if len(offered) != converted.n_features:
            raise InputError(
                f"The forest knows its {converted.n_features} features by position only, and the "
                f"table offers {len(offered)}: {listed(offered)}.\n"
                "Put them in training order, and name the other columns with "
                f"{option('id')} or {option('drop')}."
            )
        return list(offered)

    def _column_for(self, stored: str, offered: Sequence[str]) -> str:
        """The library may have altered a name. A column of exactly the stored name wins."""
        form = self._converted.name_form
        alike = [name for name in offered if names.folded(form(name)) == names.folded(stored)]
        if len(alike) > 1:
            doubt = f"The forest's feature {shown(stored)} could be any of {listed(alike)}"
            if not names.has(alike, stored):
                raise InputError(f"{doubt}.\nLeave out the others with {option('drop')}.")
            self._notes.append(f"{doubt}: the one of exactly that name is used.")
        return alike[0] if len(alike) == 1 else stored

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        categories = self._converted.categories(sampled)
        self._notes += categories.notes
        texts = {
            place: tuple(value if isinstance(value, str) else spell(value) for value in values)
            for place, values in categories.values.items()
        }
        return [
            Feature(name, "category", texts[place]) if place in texts else Feature(name, "number")
            for place, name in enumerate(sampled)
        ]

    def _origin(self, design: Design, job: Job) -> Origin:
        converted = self._converted
        exactness.check(converted, design.rows.matrix)
        directions = converted.monotone
        if directions is None:
            directions = monotone.evident(converted.forest)
        origin = Origin(
            converted.forest, converted.kind, {}, monotone=directions, notes=self._notes
        )
        is_reversed = self._classes and job.sample.classes.means_positive(self._classes[0])
        return _for_other_class(origin) if is_reversed else origin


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
