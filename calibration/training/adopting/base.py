"""What every source of scores that leafcal adopts must do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from calibration.features import Feature
from calibration.features.columns import family
from calibration.forest.arrays import Forest
from calibration.model import Model
from calibration.model.parts import ModelParts
from calibration.model.rates import slots_of
from calibration.training import fitting, inheriting
from calibration.training.design import Design
from calibration.training.given import FitInputs, ScoreSource
from calibration.values import names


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


def for_other_class(origin: ScoreSource) -> ScoreSource:
    assert isinstance(origin.source, Forest)
    return replace(
        origin,
        source=origin.source.for_other_class(),
        score_correction=-origin.score_correction,
        ranking=origin.ranking and inheriting.mirrored(origin.ranking),
        monotone=[-way for way in origin.monotone],
    )
