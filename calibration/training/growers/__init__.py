"""Grow forests: one file for each library, with its defaults and its way to fit."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from calibration import extras
from calibration.errors import InputError, shown, suggestion

if TYPE_CHECKING:  # the command line lists the kinds, and should not wait for pandas
    from calibration.training.growers.base import Grower


class _Kind(NamedTuple):
    """A kind of forest. `package` names both the library and its module here."""

    package: str
    monotone_setting: str | None = None


KINDS = {
    "lightgbm": _Kind("lightgbm", "monotone_constraints"),
    "extra_trees": _Kind("sklearn", "monotonic_cst"),
    "random_forest": _Kind("sklearn", "monotonic_cst"),
    "adaboost": _Kind("sklearn"),
    "xgboost": _Kind("xgboost", "monotone_constraints"),
    "catboost": _Kind("catboost", "monotone_constraints"),
}


def of_kind(kind: str) -> "Grower":
    """Give the module that grows this kind of forest, and refuse an unknown kind."""
    if kind not in KINDS:
        raise InputError(f"Unknown forest {shown(kind)}.\n{suggestion(kind, KINDS)}")
    return of_package(KINDS[kind].package)


def of_package(package: str) -> "Grower":
    """Import a library's grower only now, as the library is slow to load or may be absent."""
    extras.require(package, extra=package)
    grower: Grower = import_module(f"{__name__}.{package}")
    return grower
