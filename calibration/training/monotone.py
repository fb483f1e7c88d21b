"""Monotone constraints: giving them to a forest, and knowing which ones a forest has."""

from collections.abc import Mapping, Sequence
from typing import Any

from calibration import names
from calibration.calibrators import reads_leaves
from calibration.errors import InputError, listed, option, shown
from calibration.features import Feature
from calibration.forest.arrays import Forest
from calibration.forest.monotone import evident_directions, parse_directions
from calibration.training.growers import KINDS
from calibration.training.growers.base import ForestCandidates

_SETTINGS = ("monotone_constraints", "monotone_constraint", "mc", "monotonic_cst")


def check(wanted: Mapping[str, int], calibrator: str, *, several_classes: bool) -> None:
    """Refuse a `monotone` option that no table could meet."""
    if any(wanted.values()) and several_classes:
        raise InputError(
            f"{option('monotone')} is for two classes: as one of several rises, others must fall.\n"
            "Leave it out, or train one class against the rest."
        )
    if any(wanted.values()) and reads_leaves(calibrator):
        raise InputError(
            f"{calibrator} gives each leaf a free weight, so the probability would not obey "
            f"{option('monotone')}.\nLeave the calibrator at auto, or choose platt."
        )


def in_order(wanted: Mapping[str, int], features: Sequence[Feature]) -> list[int]:
    """Each feature's direction, from the `monotone` option."""
    known = [feature.name for feature in features]
    found = dict(zip(names.find_all(known, wanted, "monotone"), wanted.values(), strict=True))
    if len(found) < len(wanted):
        raise InputError(f"{option('monotone')} names a column twice: {listed(wanted)}.")
    for feature in features:
        if found.get(feature.name) and feature.kind == "category":
            raise InputError(
                f"{shown(feature.name)} is a category, whose values have no order to be monotone "
                f"in.\nGive it as numbers, or leave it out of {option('monotone')}."
            )
    return [found.get(name, 0) for name in known]


def constrain(candidates: ForestCandidates, directions: Sequence[int]) -> None:
    """Put the directions into the settings of each estimator."""
    setting = KINDS[candidates.kind].monotone_setting
    if not setting:
        able = [name for name, kind in KINDS.items() if kind.monotone_setting]
        raise InputError(
            f"{candidates.kind} has no monotone constraints.\n"
            f"Leave out {option('monotone')}, or choose from {', '.join(able)}."
        )
    for estimator in candidates.estimators:
        if any(estimator.get_params().get(name) is not None for name in _SETTINGS):
            raise InputError(
                f"The forest's own settings hold monotone constraints, and so does "
                f"{option('monotone')}.\nGive them in one place."
            )
        estimator.set_params(**{setting: list(directions)})


def leave_free(estimator: Any, n_features: int, n_inputs: int) -> None:
    """Extend a list of the features' constraints over the inputs that follow them."""
    for name, given in estimator.get_params().items():
        is_list = name in _SETTINGS and not isinstance(given, Mapping)
        if is_list and len(directions := parse_directions(given)) == n_features < n_inputs:
            estimator.set_params(**{name: directions + [0] * (n_inputs - n_features)})


def of_format_1(forest: Forest, params: Mapping[str, Any]) -> list[int]:
    """That format holds the settings of a forest that leafcal grew, and none of another's."""
    given = [params[name] for name in _SETTINGS if name in params]
    if params and not given:
        return []
    return (parse_directions(given[0]) if given else []) or evident_directions(forest)
