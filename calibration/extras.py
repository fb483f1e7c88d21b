"""The libraries that only some features need."""

from importlib import import_module
from typing import Any

from calibration.errors import InputError


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise InputError(f"{module} is not installed: run pip install 'leafcal[{extra}]'") from None
