"""What every source of scores that leafcal adopts must do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import pyarrow as pa

from calibration.calibrators import OnLeaves
from calibration.features import Feature
from calibration.features.columns import family
from calibration.forest.arrays import Forest
from calibration.model import Model
from calibration.model.parts import ModelParts
from calibration.model.scorer import Scorer
from calibration.training import fitting
from calibration.training.design import Design
from calibration.training.fitting import FitInputs, ScoreSource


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
        columns = dict(zip((f.name for f in features), inputs.sample.columns.values(), strict=True))
        for feature in features:
            if (column := columns[feature.name]).null_count < len(column):
                feature.check(family(column.type), column.type)
        design = Design.of(replace(inputs.sample, columns=columns), features, inputs.seed)
        return fitting.calibrate(inputs, design, self._origin(design, inputs))


def for_other_class(origin: ScoreSource) -> ScoreSource:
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
