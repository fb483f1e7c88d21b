"""The stages that turn a forest's scores into probabilities.

To add a calibrator for two classes, subclass `Method` in a new file and add it to `TwoClasses`.
Training, the model file, reasons and ONNX all find it there.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias, get_args

import numpy as np

from calibration.calibrators import classes
from calibration.calibrators.base import Prediction
from calibration.calibrators.correction import Correction
from calibration.calibrators.isotonic import Isotonic
from calibration.calibrators.leaves import Blend, LeafRegression
from calibration.calibrators.refresh import Refresh
from calibration.calibrators.scaling import Beta, Platt, Shift, Uncalibrated

# Simplest first, which is the order in which `auto` settles a near tie.
TwoClasses: TypeAlias = Uncalibrated | Shift | Platt | Beta | Isotonic | LeafRegression | Blend
Calibrator: TypeAlias = TwoClasses | classes.ClassScaling | Refresh
Stage: TypeAlias = Calibrator | Correction
Methods: TypeAlias = Mapping[str, type[TwoClasses] | classes.ClassMethod]

_FOR_TWO: Methods = {method.kind: method for method in get_args(TwoClasses)}
KINDS = tuple({**_FOR_TWO, **classes.METHODS})


def methods_for(*, several_classes: bool) -> Methods:
    """Give the calibration methods for two classes or for several, by name and simplest first.

    Each has `fit`, and the attributes of `Method`.
    """
    if several_classes:
        return classes.METHODS
    return _FOR_TWO


def reads_leaves(kind: str) -> bool:
    """Whether the calibrator of this name is built on a regression on the forest's leaves."""
    return kind in _FOR_TWO and _FOR_TWO[kind].reads_leaves


def apply_stages(stages: Iterable[Stage], from_head: Prediction) -> list[np.ndarray]:
    """Run the stages in turn. Give the head's scores, then each stage's probabilities: `(K, n)`."""
    by_step = [from_head.score]
    for stage in stages:
        by_step.append(stage.apply(replace(from_head, score=by_step[-1])))
    return by_step
