"""Give a forest monotone constraints. A feature's direction is 1, -1, or 0 for none."""

from collections.abc import Mapping, Sequence

from calibration import names
from calibration.calibrators import reads_leaves
from calibration.errors import InputError, listed, option, shown
from calibration.features import Feature
from calibration.forest.monotone import parse_directions
from calibration.parts.record import MONOTONE_SETTINGS
from calibration.training.growers import KINDS
from calibration.training.growers.base import Estimator, ForestCandidates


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
    """List the `monotone` option's directions in the features' order. Refuse one on a category."""
    known = [feature.name for feature in features]
    by_name = dict(zip(names.find_all(known, wanted, "monotone"), wanted.values(), strict=True))
    if len(by_name) < len(wanted):
        raise InputError(f"{option('monotone')} names a column twice: {listed(wanted)}.")
    for feature in features:
        if by_name.get(feature.name) and feature.kind == "category":
            raise InputError(
                f"{shown(feature.name)} is a category, whose values have no order to be monotone "
                f"in.\nGive it as numbers, or leave it out of {option('monotone')}."
            )
    return [by_name.get(name, 0) for name in known]


def constrain(candidates: ForestCandidates, directions: Sequence[int]) -> None:
    """Set the directions on each estimator, in place. Refuse a forest that cannot take them."""
    setting = KINDS[candidates.kind].monotone_setting
    if not setting:
        able = [name for name, kind in KINDS.items() if kind.monotone_setting]
        raise InputError(
            f"{candidates.kind} has no monotone constraints.\n"
            f"Leave out {option('monotone')}, or choose from {', '.join(able)}."
        )
    for estimator in candidates.estimators:
        if any(estimator.get_params().get(name) is not None for name in MONOTONE_SETTINGS):
            raise InputError(
                f"The forest's own settings hold monotone constraints, and so does "
                f"{option('monotone')}.\nGive them in one place."
            )
        estimator.set_params(**{setting: list(directions)})


def pad_constraints(estimator: Estimator, n_features: int, n_inputs: int) -> None:
    """Pad an estimator's monotone constraints with zeros, in place, for the inputs of rates."""
    for name, setting in estimator.get_params().items():
        if name in MONOTONE_SETTINGS and not isinstance(setting, Mapping):
            directions = parse_directions(setting)
            if len(directions) == n_features < n_inputs:
                estimator.set_params(**{name: directions + [0] * (n_inputs - n_features)})
