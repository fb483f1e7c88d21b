"""Find the library that a model or a model file belongs to, and hand it to that library's module.

Each such module has `convert(model)`, and `load(data)` if the library has files. It is imported
only when it is needed, as the library may not be installed.
"""

import re
from codecs import BOM_UTF8
from importlib import import_module
from types import ModuleType

from calibration import extras
from calibration.errors import InputError, first_line, option
from calibration.importers.base import Converted, unsupported

_PACKAGES = ("catboost", "lightgbm", "sklearn", "xgboost")
# How the files of each library's `save_model` begin.
_FILE_STARTS = {
    "lightgbm": rb"tree\s",
    "catboost": rb'CBM1|\{.*"features_info"\s*:',
    "xgboost": rb'\{.*?("learner"\s*:|\x07learner)',
}


def package_of(model: object) -> str:
    """Name the library that a model's class, or one of its base classes, comes from."""
    for parent in type(model).__mro__:
        package = parent.__module__.partition(".")[0]
        if package in _PACKAGES:
            return package
    raise unsupported(model)


def _module_for(package: str) -> ModuleType:
    """Import leafcal's module for a library, or say how to install the library."""
    extras.require(package, extra=package)
    return import_module(f"calibration.importers.{package}")


def convert(model: object) -> Converted:
    """Convert a fitted forest of any library. The caller checks it, with `exactness.check`."""
    return _module_for(package_of(model)).convert(model)


def load_booster(data: bytes, name: str) -> object:
    """Load the content of a model file with its library. `name` is for messages."""
    data = data.removeprefix(BOM_UTF8).lstrip()
    if data.startswith(b"LEAFCAL"):
        raise InputError(
            f"{name} is a leafcal model.\n"
            f"Give it with {option('from')}. In Python, open it with calibration.load first."
        )
    packages = [package for package, start in _FILE_STARTS.items() if re.match(start, data, re.S)]
    if not packages:
        raise InputError(
            f"{name} is no model file of LightGBM, XGBoost or CatBoost.\n"
            "Write one with the library's save_model, for XGBoost as JSON: a dump, an archive or "
            "a pickle will not do. Load a pickle in Python, and hand it to calibration.calibrate.\n"
            f"Give the scores of any other model with {option('score-column')}."
        )
    module = _module_for(packages[0])
    try:
        return module.load(data)
    except Exception as error:  # each library has its own error classes
        raise InputError(
            f"Cannot read {name} as a {packages[0]} model: {first_line(error)}"
        ) from None
