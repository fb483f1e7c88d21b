"""The public functions. Each takes a Spark DataFrame, classic or Connect, or a pandas one."""

from calibration.api.evaluating import evaluate, split
from calibration.api.fitting import calibrate, train
from calibration.api.nightly import drift, history, publish
from calibration.api.scoring import register, score
from calibration.model import load

__all__ = [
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
