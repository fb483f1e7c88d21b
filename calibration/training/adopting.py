"""What every source of scores that leafcal adopts must do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration import limits, names
from calibration.calibrators import Calibrator
from calibration.calibrators.correction import Correction
from calibration.errors import InputError, listed, option
from calibration.features import Feature
from calibration.features.columns import family
from calibration.features.infer import categories_of
from calibration.forest.arrays import Forest
from calibration.importers import exactness
from calibration.model import Model
from calibration.model.parts import ModelParts
from calibration.model.rates import slots_of
from calibration.model.scorer import ScoreColumn, Scorer, Stage
from calibration.training import fitting, monotone, overlap
from calibration.training.design import Design
from calibration.training.given import FitInputs, ScoreSource


class Adoption(ABC):
    """A source of scores that leafcal keeps as it is, and calibrates."""

    parent: ModelParts | None = None
    is_score_column = False
    known_columns: Sequence[str] = ()  # the features' names, where no table is needed to tell

    @abstractmethod
    def columns(self, offered: Sequence[str]) -> list[str]:
        """The features' names, given the table's columns that have no other role."""

    @abstractmethod
    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        """The features, given their columns of the sample."""

    @abstractmethod
    def _origin(self, design: Design, inputs: FitInputs) -> ScoreSource: ...

    def calibrate(self, inputs: FitInputs, features: Sequence[Feature]) -> Model:
        # The sample's columns come in the features' order, but under the table's own spelling.
        spellings = [feature.name for feature in features]
        if inputs.correct_by and names.has(spellings, inputs.correct_by):
            inputs = replace(inputs, correct_by=names.find(spellings, inputs.correct_by, "feature"))
        elif inputs.correct_by:
            spellings.append(inputs.correct_by)
        columns = dict(zip(spellings, inputs.sample.columns.values(), strict=True))
        for feature in features:
            if (column := columns[feature.name]).null_count < len(column):
                feature.check(family(column.type), column.type)
        inherited = self.parent.scorer.corrections if self.parent else []
        also = [*filter(None, [inputs.correct_by]), *(one.feature.name for one in inherited)]
        design = Design.of(
            replace(inputs.sample, columns=columns), features, inputs.seed, also=also
        )
        if rates := self.parent.scorer.rates if self.parent else ():
            slots = cache(lambda place: slots_of(design.rows.matrix[:, place]))
            found = [table.look_up([*map(slots, table.places)]) for table in rates]
            design = design.with_rate_inputs(np.vstack(found))
        return fitting.calibrate(inputs, design, self._origin(design, inputs))


class OfOriginal(Adoption):
    """Another library's model, which can be asked for its own scores."""

    classes: Sequence[object] = ()  # none for a booster, which does not know them
    tolerance = 1e-9

    @abstractmethod
    def _converted_source(self, design: Design, rows: pd.DataFrame) -> ScoreSource:
        """For the model's second class. `rows` are some of the user's own."""

    @abstractmethod
    def _own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        """What the original gives the user's rows, for its second class."""

    def _is_reversed(self, inputs: FitInputs) -> bool:
        return bool(self.classes and inputs.sample.classes.means_positive(self.classes[0]))

    def _origin(self, design: Design, inputs: FitInputs) -> ScoreSource:
        origin = self._converted_source(design, _rows_of(inputs))
        return for_other_class(origin) if self._is_reversed(inputs) else origin

    def calibrate(self, inputs: FitInputs, features: Sequence[Feature]) -> Model:
        def ask(rows: pd.DataFrame) -> np.ndarray:
            scores = np.asarray(self._own_scores(rows, features), dtype=np.float64)
            return 1 - scores if self._is_reversed(inputs) else scores

        model = super().calibrate(inputs, features)
        exactness.check_on_real_rows(model, _rows_of(inputs), ask, self.tolerance)
        return model


def _rows_of(inputs: FitInputs) -> pd.DataFrame:
    return inputs.sample.as_given().rename(columns=str).reset_index(drop=True)


def by_position(
    n_features: int, offered: Sequence[str], named: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The columns of a model that has no names, and a note unless the user has named them."""
    columns = list(named or offered)
    if len(columns) != n_features:
        raise InputError(
            f"The forest knows its {n_features} features by position only, and "
            f"{'it was given' if named else 'the table offers'} {len(columns)}: "
            f"{listed(columns)}.\n"
            f"Name them in training order, with {option('features')}."
        )
    note = (
        f"The forest has no names for its features, so they are taken in the table's order: "
        f"{listed(columns, len(columns))}. If training had another, the scores are wrong: "
        f"name them with {option('features')}."
    )
    return columns, [] if named else [note]


def for_other_class(origin: ScoreSource) -> ScoreSource:
    assert isinstance(origin.source, Forest)
    return replace(
        origin,
        source=origin.source.for_other_class(),
        score_correction=-origin.score_correction,
        ranking=origin.ranking and mirrored(origin.ranking),
        monotone=[-way for way in origin.monotone],
    )


class OfModel(Adoption):
    parent: ModelParts

    def __init__(self, parent: ModelParts) -> None:
        self.parent = parent
        self.known_columns = [feature.name for feature in parent.scorer.features]
        self.is_score_column = isinstance(parent.scorer.source, ScoreColumn)

    def columns(self, offered: Sequence[str]) -> list[str]:
        return list(self.known_columns)

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        return [
            _as_filled(feature, column) if self.parent.was_empty(feature) else feature
            for feature, column in zip(self.parent.scorer.features, sampled.values(), strict=True)
        ]

    def _origin(self, design: Design, inputs: FitInputs) -> ScoreSource:
        scorer, record = self.parent.scorer, self.parent.record
        known_ids = record.sketch_of(inputs.target.names)
        origin = ScoreSource(
            scorer.source,
            record.forest,
            record.forest_params,
            record.score_correction,
            parent=self.parent.model_id,
            id_sketch=known_ids,
            row_sketch=record.row_sketch,
            leaf_sketch=record.leaf_sketch,
            ranking=ranking_of(scorer, inputs.correct_by),
            rates=scorer.rates,
        )
        if isinstance(scorer.source, ScoreColumn):
            return origin
        if record.monotone is None:
            directions = monotone.of_format_1(scorer.source, record.forest_params)
        else:
            directions = [record.monotone.get(name, 0) for name in self.known_columns]
        notes = overlap.notes(design, inputs.sample, self.parent, known_ids)
        origin = replace(origin, monotone=directions, notes=notes)
        if inputs.sample.classes.means_positive(record.positive):
            return origin
        # The other class, or the same one under another name: the scores show which.
        score, _ = design.predict(scorer)
        is_reversed = score[design.label].mean() < score[~design.label].mean()
        return for_other_class(origin) if is_reversed else origin


def _as_filled(feature: Feature, column: pa.Array) -> Feature:
    """The forest never reads a column that was empty, so it may hold anything that is no number."""
    if family(column.type) in ("number", "empty"):
        return feature
    names = categories_of(column)
    return Feature(feature.name, "category", names if len(names) <= limits.SEGMENTS else ())


def ranking_of(parent: Scorer, corrected_anew: str | None) -> Scorer | None:
    """Its stages up to the last that changes the order. A new correction replaces its column's."""
    stages = [
        stage
        for stage in parent.stages
        if not (isinstance(stage, Correction) and stage.feature.name == corrected_anew)
    ]
    while stages and not (stages[-1].reads_leaves or isinstance(stages[-1], Correction)):
        stages.pop()
    return _with_stages(parent, stages) if stages else None


def mirrored(ranking: Scorer) -> Scorer:
    """The same for the other class."""
    weight = None if ranking.leaf_weight is None else -ranking.leaf_weight
    flipped = replace(ranking, source=ranking.forest.for_other_class(), leaf_weight=weight)
    return _with_stages(flipped, [stage.mirrored() for stage in ranking.stages])


def _with_stages(scorer: Scorer, stages: Sequence[Stage]) -> Scorer:
    correction = stages[-1] if isinstance(stages[-1], Correction) else None
    *ranking, calibrator = stages[:-1] if correction else stages
    return replace(
        scorer,
        ranking=tuple(ranking),
        calibrator=cast(Calibrator, calibrator),
        correction=correction,
    )
