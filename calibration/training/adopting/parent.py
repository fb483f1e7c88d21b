"""Keep the forest of a leafcal model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from calibration import limits
from calibration.features import Feature
from calibration.features.columns import family
from calibration.features.infer import categories_of
from calibration.model.parts import ModelParts
from calibration.model.scorer import ScoreColumn
from calibration.training import inheriting, monotone
from calibration.training.adopting.base import Adoption, for_other_class
from calibration.training.design import Design
from calibration.training.given import FitInputs, ScoreSource
from calibration.training.recording import overlap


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
            ranking=inheriting.ranking_of(scorer, inputs.correct_by),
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
