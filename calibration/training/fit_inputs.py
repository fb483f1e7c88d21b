"""What a fit is given: the sample and its settings, and the scores to calibrate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from calibration.calibrators import KINDS
from calibration.calibrators.correction import Correction
from calibration.checks import Checks
from calibration.errors import InputError, option, shown, suggestion
from calibration.features import Feature
from calibration.forest.arrays import Forest
from calibration.logits import PerOutput
from calibration.measures.sample import Sample
from calibration.outcome import Outcome
from calibration.parts.heads import Head
from calibration.parts.lookups import Lookup
from calibration.parts.record import BaseRate, Params, Timeline
from calibration.parts.scorer import Scorer
from calibration.parts.seen import SeenRows
from calibration.settings.grades import Grades

if TYPE_CHECKING:
    from calibration.training.design import Design


class CalibratorParams(BaseModel):
    """`calibrator.params.*`. All but `folds` belong to the regression on the leaves."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    folds: int | None = Field(None, ge=2, le=20)
    C: float | None = Field(None, gt=0)
    fit_intercept: bool = True
    rescale: bool = True
    tol: float | None = Field(None, gt=0)
    max_iter: int = Field(1000, ge=1)

    def n_folds(self, n_rows: int) -> int:
        """Give the number of folds: the user's, or else fewer for a large sample."""
        return self.folds or (5 if n_rows <= 50_000 else 3)


def checked_params(kind: str, params: Mapping[str, object]) -> CalibratorParams:
    """Give a calibrator's settings, and refuse an unknown calibrator or setting."""
    kinds = ["auto", *KINDS]
    if kind not in kinds:
        raise InputError(f"Unknown calibrator {shown(kind)}.\n{suggestion(str(kind), kinds)}")
    known = CalibratorParams.model_fields
    unknown = [name for name in params if name not in known]
    if unknown:
        raise InputError(
            f"Unknown setting {shown(unknown[0])} in {option('calibrator.params')}.\n"
            + suggestion(str(unknown[0]), known)
        )
    try:
        return CalibratorParams.model_validate(dict(params))
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"Setting {fault['loc'][0]} in {option('calibrator.params')} is "
            f"{shown(fault['input'])}.\n{fault['msg']}."
        ) from None


@dataclass(frozen=True)
class FitInputs:
    """The sample, and the settings that `train` and `calibrate` share."""

    sample: Sample
    outcome: Outcome
    calibrator: str
    options: CalibratorParams
    seed: int
    checks: Checks
    warnings: Sequence[str] = ()  # about the table, which the model keeps among its notes
    unmatched_labels: int = 0
    base_rate: BaseRate | None = None  # which the sample already stands for
    grades: object = None
    correct_by: str | None = None
    keep_ranking: bool = False


@dataclass(frozen=True)
class Origin:
    """A forest or score column that is to be calibrated, with what is known of it.

    `parent_scorer` is a parent model's scorer, cut after its last stage that reorders the rows.
    `monotone` has a direction for each feature. `sampling_offset` must be added to the logits of a
    forest that was trained on downsampled classes.
    """

    head: Head
    kind: str
    params: Params
    sampling_offset: PerOutput = 0.0
    parent: str | None = None
    weight: str | None = None  # a parent's, which is remembered even if this table lacks it
    seen: SeenRows = field(default_factory=SeenRows)
    parent_scorer: Scorer | None = None
    parent_is_in_sample: bool = False  # the parent fitted its leaf weights on these rows
    monotone: Sequence[int] = ()
    notes: Sequence[str] = ()
    lookup: Lookup | None = None
    grades: Grades | None = None
    graded_class: str | None = None
    parents_probability: np.ndarray | None = None  # for the sample
    is_imported: bool = False
    fold_forests: Sequence[Forest] = ()  # where leafcal grew the forest
    # There too: grows the same forest again, on the rows that a mask marks.
    regrow: "Callable[[Design, np.ndarray], Forest] | None" = None
    timeline: Timeline | None = None  # a parent's

    @property
    def corrections(self) -> list[Correction]:
        """The corrections by segment that a parent hands down."""
        return self.parent_scorer.corrections if self.parent_scorer else []

    def constraints(self, features: Sequence[Feature]) -> dict[str, int]:
        """Give the direction of each feature that the forest is monotone in, by name."""
        pairs = zip(features, self.monotone, strict=False)
        return {feature.name: direction for feature, direction in pairs if direction}

    def scorer(self, features: tuple[Feature, ...]) -> Scorer:
        """Give what turns these features into the scores, with no calibrator."""
        return Scorer(features, self.head, (), self.lookup)
