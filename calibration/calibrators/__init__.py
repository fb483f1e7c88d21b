"""The stages that turn a forest's scores into probabilities."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias, get_args

from calibration.calibrators import classes
from calibration.calibrators.base import Prediction
from calibration.calibrators.correction import Correction
from calibration.calibrators.isotonic import Isotonic
from calibration.calibrators.leaves import Blend, LeafRegression
from calibration.calibrators.scaling import Beta, Platt, Shift, Uncalibrated

# Simplest first, which is the order in which `auto` settles a near tie.
TwoClasses: TypeAlias = Uncalibrated | Shift | Platt | Beta | Isotonic | LeafRegression | Blend
BY_KIND: dict[str, type[TwoClasses]] = {method.kind: method for method in get_args(TwoClasses)}
KINDS = (*BY_KIND, *(kind for kind in classes.METHODS if kind not in BY_KIND))
Calibrator: TypeAlias = TwoClasses | classes.ClassScaling
Stage: TypeAlias = Calibrator | Correction


def methods_for(*, several_classes: bool) -> Mapping[Any, Any]:
    """By kind: each has `fit`, and the attributes of `Method`."""
    return classes.METHODS if several_classes else BY_KIND


def through(stages: Iterable[Stage], first: Prediction) -> list[Prediction]:
    """The head's prediction, and then each stage's: for scores, reasons and ONNX alike."""
    predictions = [first]
    for stage in stages:
        predictions.append(replace(first, score=stage.apply(predictions[-1])))
    return predictions
