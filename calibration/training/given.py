"""What a fit is given: the sample and its settings, and the scores to calibrate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from calibration.forest.arrays import Forest
from calibration.frames.labels import Target
from calibration.frames.sample import Sample
from calibration.model.rates import RateTable
from calibration.model.scorer import ScoreColumn, Scorer
from calibration.training.stages.calibrator_params import CalibratorParams


@dataclass(frozen=True)
class FitInputs:
    """What `train` and `calibrate` share."""

    sample: Sample
    target: Target
    calibrator: str
    options: CalibratorParams
    seed: int
    warnings: Sequence[str] = ()  # about the table, which the model keeps among its notes
    correct_by: str | None = None


@dataclass(frozen=True)
class ScoreSource:
    """A forest or score column, where it came from, and what is known of it.

    `ranking` is what a parent adds to the forest's order of rows. `monotone` has a direction for
    each feature.
    """

    source: Forest | ScoreColumn
    kind: str
    params: dict[str, Any]
    score_correction: float = 0.0
    parent: str | None = None
    id_sketch: tuple[int, ...] = ()
    row_sketch: tuple[int, ...] = ()
    leaf_sketch: tuple[int, ...] = ()
    ranking: Scorer | None = None
    monotone: Sequence[int] = ()
    notes: Sequence[str] = ()
    rates: tuple[RateTable, ...] = ()
