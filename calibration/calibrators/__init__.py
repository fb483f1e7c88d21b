"""The last stages that turn a forest's outputs into probabilities: one file per method."""

from typing import TypeAlias, get_args

from calibration.calibrators.beta import Beta
from calibration.calibrators.isotonic import Isotonic
from calibration.calibrators.leaves import Blend, LeafRegression
from calibration.calibrators.platt import Platt
from calibration.calibrators.shift import Shift, Uncalibrated

# Simplest first, which is the order in which `auto` settles a near tie.
Calibrator: TypeAlias = Uncalibrated | Shift | Platt | Beta | Isotonic | LeafRegression | Blend
BY_KIND: dict[str, type[Calibrator]] = {method.kind: method for method in get_args(Calibrator)}
OnLeaves: TypeAlias = LeafRegression | Blend
