"""Read a model from MLflow's registry. MLflow's own settings say where that is."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from calibration import extras, limits
from calibration.errors import InputError, first_line
from calibration.parts import Registered

MODEL_FILE = "leafcal.model"  # in an exported folder
OPTIONS_FILE = "options.json"  # beside it: what `predict` is to add
_USERS_FAULTS = (
    "RESOURCE_DOES_NOT_EXIST",
    "INVALID_PARAMETER_VALUE",
    "PERMISSION_DENIED",
    "UNAUTHENTICATED",
)


def is_model_uri(location: str) -> bool:
    """Whether a location names a model in the registry."""
    return location.startswith("models:/")


def resolve(uri: str) -> Registered:
    """Find the version that a URI names. An alias is looked up once, so a run knows its version."""
    parts = re.fullmatch(r"models:/([^/@]+)(?:@([^/@]+)|/([0-9]{1,9}))/?", uri)
    if not parts:
        raise InputError(f"Cannot read {uri}.\nWrite models:/NAME@ALIAS or models:/NAME/VERSION.")
    name, alias, version = parts.groups()
    with _mlflow_for(uri) as mlflow:
        if alias:
            version = mlflow.MlflowClient().get_model_version_by_alias(name, alias).version
    return Registered(name, int(version))


def read(model: Registered) -> bytes:
    """Download a registered version, and give the leafcal model file that is in it."""
    with _mlflow_for(model.uri) as mlflow, tempfile.TemporaryDirectory() as scratch:
        file = Path(mlflow.artifacts.download_artifacts(model.uri, dst_path=scratch), MODEL_FILE)
        if not file.is_file():
            raise InputError(
                f"{model.uri} is not a leafcal model.\n"
                "Register a folder that leafcal export wrote with the format mlflow."
            )
        limits.check(
            file.stat().st_size, limits.MODEL_BYTES, f"bytes in {model.uri}", "Check the name."
        )
        return file.read_bytes()


@contextmanager
def _mlflow_for(uri: str) -> Iterator[ModuleType]:
    """Give the module mlflow, and raise the user's faults in the block as an InputError.

    Any other failure, such as a server that is down, is worth a retry.
    """
    mlflow = extras.require("mlflow", extra="mlflow")
    try:
        yield mlflow
    except mlflow.exceptions.MlflowException as error:
        if error.error_code not in _USERS_FAULTS:
            raise
        raise InputError(
            f"Cannot read {uri} from MLflow's registry: {first_line(error)}\n"
            "Check the name, and MLFLOW_TRACKING_URI or MLFLOW_REGISTRY_URI."
        ) from None
