"""The public functions. Each takes a Spark DataFrame, classic or Connect, or a pandas one."""

from calibration.api.evaluating import evaluate, split
from calibration.api.fitting import calibrate, train
from calibration.api.scoring import load, register, score

__all__ = ["calibrate", "evaluate", "load", "register", "score", "split", "train"]
