"""Calibrate a column of another system's scores."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from calibration.errors import InputError, counted, option, shown
from calibration.features import Feature
from calibration.model.scorer import ScoreColumn
from calibration.training.adopting.base import Adoption
from calibration.training.design import Design
from calibration.training.given import FitInputs, ScoreSource


class OfScoreColumn(Adoption):
    is_score_column = True

    def __init__(self, name: str) -> None:
        self._name, self.known_columns = name, [name]

    def columns(self, offered: Sequence[str]) -> list[str]:
        return [self._name]

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        return [Feature(name, "number") for name in sampled]

    def _origin(self, design: Design, inputs: FitInputs) -> ScoreSource:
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
        return ScoreSource(source, "score_column", {})
