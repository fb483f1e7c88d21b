"""What every source of scores that leafcal adopts must do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, cast

import numpy as np
import pyarrow as pa

from calibration import limits, names
from calibration.calibrators.correction import Correction
from calibration.features import Feature
from calibration.features.columns import family
from calibration.features.infer import categories_of
from calibration.model import Model
from calibration.model.heads import ForestHead
from calibration.model.parts import ModelParts
from calibration.model.rates import slots_of
from calibration.model.scorer import Scorer
from calibration.training import fitting, monotone, own_rows
from calibration.training.design import Design
from calibration.training.given import FitInputs, Origin

_GRADES_LOST = "The parent's grades are for the other class, so this model does not keep them."


class Adoption(ABC):
    """A source of scores that leafcal keeps as it is, and calibrates."""

    parent: ModelParts | None = None
    n_score_columns = 0
    known_columns: Sequence[str] = ()  # the features' names, where no table is needed to tell
    known_texts: Sequence[str] = ()  # those that a CSV file must give as they are typed

    def outputs(self, classes: Sequence[str]) -> tuple[Sequence[str], int]:
        """Its own names for its classes, if any, and their number. `classes` are the user's."""
        return (), 2

    def columns(self, offered: Sequence[str]) -> list[str]:
        """The features' names, given the table's columns that have no other role."""
        return list(self.known_columns)

    @abstractmethod
    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        """The features, given their columns of the sample."""

    @abstractmethod
    def _origin(self, design: Design, inputs: FitInputs) -> Origin: ...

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
        origin = self._origin(design, inputs)
        own, count = self.outputs(inputs.outcome.classes)
        if (
            origin.is_imported
            and own
            and count == 2
            and inputs.sample.classes.means_positive(own[0])
        ):
            origin = _for_other_class(origin)
        return fitting.calibrate(inputs, design.with_counters(origin.counters), origin)


def _for_other_class(origin: Origin) -> Origin:
    assert isinstance(origin.head, ForestHead)
    if ranking := origin.ranking:
        stages = tuple(cast(Any, stage).mirrored() for stage in ranking.stages)
        ranking = replace(ranking, head=ranking.forest_head.mirrored(), stages=stages)
    return replace(
        origin,
        head=origin.head.mirrored(),
        score_correction=-origin.score_correction,
        ranking=ranking,
        grades=None,
        notes=[*origin.notes, *([_GRADES_LOST] if origin.grades else [])],
        earlier=None,
        monotone=[-way for way in origin.monotone],
    )


class OfModel(Adoption):
    parent: ModelParts

    def __init__(self, parent: ModelParts) -> None:
        self.parent = parent
        self.known_columns = [feature.name for feature in parent.scorer.features]
        self.n_score_columns = 0 if parent.scorer.has_forest else len(parent.scorer.head.reads)

    def outputs(self, classes: Sequence[str]) -> tuple[Sequence[str], int]:
        return self.parent.scorer.classes, len(self.parent.scorer.classes) or 2

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        return [
            _as_filled(feature, column) if self.parent.was_empty(feature) else feature
            for feature, column in zip(self.parent.scorer.features, sampled.values(), strict=True)
        ]

    def _origin(self, design: Design, inputs: FitInputs) -> Origin:
        scorer, record = self.parent.scorer, self.parent.record
        known_ids = record.sketch_of(inputs.outcome.names)
        origin = Origin(
            scorer.head,
            record.forest,
            record.forest_params,
            record.score_correction,
            parent=self.parent.model_id,
            id_sketch=known_ids,
            seen=record.seen,
            ranking=ranking_of(scorer, inputs.correct_by),
            rates=scorer.rates,
            counters=scorer.counters,
            grades=record.grades,
            earlier=design.predict(scorer),
        )
        if not scorer.has_forest:
            return origin
        if record.monotone is None:
            directions = monotone.of_format_1(scorer.forest_head.forest, record.forest_params)
        else:
            directions = [record.monotone.get(name, 0) for name in self.known_columns]
        inputs.checks.enforce(own_rows.check_seen(self.parent, design))
        origin = replace(
            origin,
            monotone=directions,
            ranking_is_in_sample=bool(own_rows.own_share(record.seen.leaves, self.parent, design)),
        )
        if scorer.classes or inputs.sample.classes.means_positive(record.positive):
            return origin
        # The other class, or the same one under another name: the scores show which.
        score = design.predict(replace(scorer, stages=()))
        is_reversed = score[design.label].mean() < score[~design.label].mean()
        return _for_other_class(origin) if is_reversed else origin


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
    return replace(parent, stages=tuple(stages)) if stages else None
