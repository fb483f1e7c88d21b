"""Class weights name the label's own values, but a forest is handed labels of 0 and 1."""

from collections.abc import Callable, Mapping
from typing import Any

from calibration.errors import InputError, listed
from calibration.spelling import spell

MeansPositive = Callable[[object], bool | None]  # None for a value that is neither class


def recoded(params: Mapping[str, Any], means_positive: MeansPositive) -> dict[str, Any]:
    """Of an estimator's settings, its class weights, keyed by 0 and 1.

    >>> recoded({"class_weight": {"churn": 5}, "max_depth": 3}, lambda value: value == "churn")
    {'class_weight': {0: 1, 1: 5}}
    """
    return {
        name: _by_code(weights, means_positive)
        for name, weights in params.items()
        if name.endswith("class_weight") and isinstance(weights, Mapping)
    }


def _by_code(weights: Mapping[Any, float], means_positive: MeansPositive) -> dict[int, float]:
    if all(means_positive(key) is not None for key in weights):
        coded = {int(bool(means_positive(key))): weight for key, weight in weights.items()}
    elif {spell(key) for key in weights} <= {"0", "1"}:
        coded = {int(spell(key)): weight for key, weight in weights.items()}
    else:
        unknown = [key for key in weights if means_positive(key) is None]
        raise InputError(
            f"class_weight names {listed(unknown)}, which the label does not hold.\n"
            "Key it by the label's own two values."
        )
    return {0: 1, 1: 1} | coded
