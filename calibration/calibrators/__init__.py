"""The stages that turn a forest's scores into probabilities."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias, get_args

from calibration.calibrators.base import Prediction
from calibration.calibrators.correction import Correction
from calibration.calibrators.isotonic import Isotonic
from calibration.calibrators.leaves import Blend, LeafRegression
from calibration.calibrators.scaling import Beta, Platt, Shift, Uncalibrated

# Simplest first, which is the order in which `auto` settles a near tie.
Calibrator: TypeAlias = Uncalibrated | Shift | Platt | Beta | Isotonic | LeafRegression | Blend
BY_KIND: dict[str, type[Calibrator]] = {method.kind: method for method in get_args(Calibrator)}
Stage: TypeAlias = Calibrator | Correction


def through(stages: Iterable[Stage], first: Prediction) -> list[Prediction]:
    """The head's prediction, and then each stage's: for scores, reasons and ONNX alike."""
    predictions = [first]
    for stage in stages:
        predictions.append(replace(first, score=stage.apply(predictions[-1])))
    return predictions
