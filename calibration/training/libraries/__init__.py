"""What leafcal knows of each forest library: its settings, how to fit it, and how to read it."""

from importlib import import_module

from calibration.errors import InputError, option, shown, suggestion
from calibration.training.libraries.base import Library

KINDS = {
    "lightgbm": "lightgbm",
    "extra_trees": "sklearn",
    "random_forest": "sklearn",
    "adaboost": "sklearn",
    "xgboost": "xgboost",
}


def of_kind(kind: str) -> Library:
    if kind not in KINDS:
        raise InputError(f"Unknown forest {shown(kind)}.\n{suggestion(kind, KINDS)}")
    return _load(KINDS[kind])


def of_estimator(estimator: object) -> Library:
    for parent in type(estimator).__mro__:
        if (package := parent.__module__.partition(".")[0]) in KINDS.values():
            return _load(package)
    raise unsupported(estimator)


def unsupported(estimator: object) -> InputError:
    return InputError(
        f"leafcal cannot convert a {type(estimator).__name__}.\n"
        "It takes LightGBM and XGBoost classifiers, and scikit-learn's ExtraTrees, RandomForest "
        "and AdaBoost.\nFor any other model, calibrate a column of its scores, "
        f"with {option('score-column')}."
    )


def _load(package: str) -> Library:
    try:
        library: Library = import_module(f"{__name__}.{package}")
    except ModuleNotFoundError as error:
        if error.name != "xgboost":
            raise
        raise InputError(
            "XGBoost is not installed.\n"
            "Run `pip install xgboost`, or install leafcal with its xgboost extra."
        ) from None
    return library
