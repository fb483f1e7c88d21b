"""Other libraries' fitted models as neutral forests: one file or folder for each library.

A library's module has `convert`, which gives a `base.Converted`, and `load` if it has files.
"""

from importlib import import_module
from typing import Any

from calibration import extras
from calibration.errors import InputError, option

_LIBRARIES = ("catboost", "lightgbm", "sklearn", "xgboost")


def library_named(package: str) -> Any:
    extras.require(package, extra=package)
    return import_module(f"{__name__}.{package}")


def package_of(model: object) -> str:
    for parent in type(model).__mro__:
        if (package := parent.__module__.partition(".")[0]) in _LIBRARIES:
            return package
    raise unsupported(model)


def library_of(model: object) -> Any:
    return library_named(package_of(model))


def unsupported(model: object) -> InputError:
    return InputError(
        f"leafcal cannot convert a {type(model).__name__}.\n"
        "It takes classifiers of LightGBM, XGBoost and CatBoost, and scikit-learn's random "
        "forests, ExtraTrees and AdaBoost.\n"
        "calibrate also takes scikit-learn's gradient boosting, and pipelines.\n"
        f"For any other model, calibrate a column of its scores, with {option('score-column')}."
    )
