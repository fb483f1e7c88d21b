"""What leafcal knows of each forest library: its settings, how to fit it, and how to read it."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from calibration import extras
from calibration.errors import InputError, option, shown, suggestion

if TYPE_CHECKING:  # the command line lists the kinds, and should not wait for pandas
    from calibration.importers.base import Library


class _Kind(NamedTuple):
    """`package` names both the library and the module here that knows it."""

    package: str
    file_start: bytes | None = None  # of a model file that the library saves
    monotone_setting: str | None = None


KINDS = {
    "lightgbm": _Kind("lightgbm", b"t", "monotone_constraints"),
    "extra_trees": _Kind("sklearn", None, "monotonic_cst"),
    "random_forest": _Kind("sklearn", None, "monotonic_cst"),
    "adaboost": _Kind("sklearn"),
    "xgboost": _Kind("xgboost", b"{", "monotone_constraints"),
}


def of_kind(kind: str) -> "Library":
    if kind not in KINDS:
        raise InputError(f"Unknown forest {shown(kind)}.\n{suggestion(kind, KINDS)}")
    return _load(KINDS[kind].package)


def of_estimator(estimator: object) -> "Library":
    packages = {kind.package for kind in KINDS.values()}
    for parent in type(estimator).__mro__:
        if (package := parent.__module__.partition(".")[0]) in packages:
            return _load(package)
    raise unsupported(estimator)


def kind_of_file(data: bytes) -> str | None:
    starts = {name: kind.file_start for name, kind in KINDS.items() if kind.file_start}
    return next((name for name, start in starts.items() if data.startswith(start)), None)


def unsupported(estimator: object) -> InputError:
    return InputError(
        f"leafcal cannot convert a {type(estimator).__name__}.\n"
        f"It takes binary classifiers of these kinds: {', '.join(KINDS)}.\n"
        "calibrate also takes scikit-learn's gradient boosting, and pipelines.\n"
        f"For any other model, calibrate a column of its scores, with {option('score-column')}."
    )


def _load(package: str) -> "Library":
    extras.require(package, extra=package)
    library: Library = import_module(f"{__name__}.{package}")
    return library
