"""Why a row cannot count. The conditions hold for numpy arrays and Spark's columns alike.

Each engine gives a row the first fault that applies. `is_missing` is its own test for null.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any

from calibration.evaluation.scan import Fault

IsMissing = Callable[[Any], Any]


def in_sample(weight: Any, score: Any, is_missing: IsMissing) -> dict[str, Any]:
    return {
        "bad_weight": _is_bad(weight),
        "null_weight": is_missing(weight),
        "zero_weight": weight == 0,
        "null_score": is_missing(score),
    }


def in_report(
    prediction: Any, all_predictions: Sequence[Any], weight: Any, is_missing: IsMissing
) -> dict[int, Any]:
    """A row that lacks one prediction is left out for all, so that they stay comparable."""
    return {
        Fault.OUT_OF_RANGE.value: (prediction < 0) | (prediction > 1),
        Fault.BAD_WEIGHT.value: _is_bad(weight),
        Fault.NULL_PREDICTION.value: reduce(or_, map(is_missing, all_predictions)),
        Fault.NULL_WEIGHT.value: is_missing(weight),
        Fault.ZERO_WEIGHT.value: weight == 0,
    }


def _is_bad(weight: Any) -> Any:
    return (weight < 0) | (weight == math.inf)
