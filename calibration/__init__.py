"""leafcal: calibrated batch scoring for tree models on Spark.

The names in `__all__` are the whole public interface; the modules below are internal. Each name is
imported on first use, so an executor loads neither Spark's driver side nor a training library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from calibration.api.evaluating import evaluate, split
    from calibration.api.fitting import calibrate, train
    from calibration.api.nightly import drift, history, publish
    from calibration.api.scoring import register, score
    from calibration.errors import GateError, InputError
    from calibration.estimator import CalibratedForestClassifier
    from calibration.ml import CalibratedForest, CalibratedForestModel
    from calibration.model import Model, load
    from calibration.report import Report

__version__ = "1.2.0"
__all__ = [
    "CalibratedForest",
    "CalibratedForestClassifier",
    "CalibratedForestModel",
    "GateError",
    "InputError",
    "Model",
    "Report",
    "calibrate",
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
_HOMES = {
    "api.evaluating": ("evaluate", "split"),
    "api.fitting": ("calibrate", "train"),
    "api.nightly": ("drift", "history", "publish"),
    "api.scoring": ("register", "score"),
    "errors": ("GateError", "InputError"),
    "estimator": ("CalibratedForestClassifier",),
    "ml": ("CalibratedForest", "CalibratedForestModel"),
    "model": ("Model", "load"),
    "report": ("Report",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"calibration.{home}"), name)
    raise AttributeError(f"module 'calibration' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
