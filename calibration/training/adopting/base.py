"""What every source of scores that leafcal adopts must do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration import names
from calibration.errors import InputError, listed, option
from calibration.features import Feature
from calibration.features.columns import family
from calibration.forest.arrays import Forest
from calibration.model import Model
from calibration.model.parts import ModelParts
from calibration.model.rates import slots_of
from calibration.training import fitting, inheriting
from calibration.training.adopting import original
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
        original.check(model, _rows_of(inputs), ask, self.tolerance)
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
        ranking=origin.ranking and inheriting.mirrored(origin.ranking),
        monotone=[-way for way in origin.monotone],
    )
