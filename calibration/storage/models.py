"""Read and write a model's file."""

from dataclasses import replace

from calibration import limits, storage
from calibration.errors import InputError
from calibration.parts import ModelParts, artifact
from calibration.storage import PathOrUri, registry


def load_model(path: PathOrUri) -> ModelParts:
    """Open the model at a path, at a URI, or in MLflow's registry."""
    if registry.is_model_uri(str(path)):
        registered = registry.resolve(str(path))
        data = registry.read(registered)
    else:
        registered = None
        data = storage.read(path, "model", limits.MODEL_BYTES)
    try:
        return replace(artifact.from_bytes(data), registered=registered)
    except InputError as error:
        raise InputError(f"Cannot open the model {path}.\n{error}") from None


def save_model(model: ModelParts, path: PathOrUri, *, overwrite: bool) -> None:
    """Write a model whole or not at all. Saving the same model again is no error."""
    if not overwrite and storage.exists(path):
        if storage.read(path, "model", limits.MODEL_BYTES) == model.data:
            return
        raise storage.refuse_to_replace(path)
    storage.write(path, model.data, replace=overwrite)
