"""leafcal: calibrated batch scoring for tree models on Spark.

The names in `__all__` are the whole public interface; the modules below are internal. Each name is
imported on first use, so an executor loads neither Spark's driver side nor a training library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from calibration.api import (
        calibrate,
        column,
        drift,
        evaluate,
        history,
        publish,
        register,
        score,
        split,
        train,
    )
    from calibration.errors import GateError, InputError
    from calibration.estimator import CalibratedForestClassifier
    from calibration.ml import CalibratedForest, CalibratedForestModel
    from calibration.model import Model, load
    from calibration.report import Report

__version__ = "2.0.0"
__all__ = [
    "CalibratedForest",
    "CalibratedForestClassifier",
    "CalibratedForestModel",
    "GateError",
    "InputError",
    "Model",
    "Report",
    "calibrate",
    "column",
    "drift",
    "evaluate",
    "history",
    "load",
    "publish",
    "register",
    "score",
    "split",
    "train",
]
# The module of each name. The functions, which are not listed, are in api.py.
_MODULES = {
    "CalibratedForest": "ml",
    "CalibratedForestClassifier": "estimator",
    "CalibratedForestModel": "ml",
    "GateError": "errors",
    "InputError": "errors",
    "Model": "model",
    "Report": "report",
    "load": "model",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'calibration' has no attribute {name!r}")
    module = import_module(f"calibration.{_MODULES.get(name, 'api')}")
    return getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
