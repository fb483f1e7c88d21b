"""Save the model that `train` or `calibrate` has made, and say what it holds."""

import logging

from calibration import storage
from calibration.display import Result
from calibration.errors import InputError
from calibration.jobs.session import JobSession
from calibration.parts import ModelParts
from calibration.parts.description import describe, model_page
from calibration.settings.job_options import SavingOptions
from calibration.storage.models import save_model

_MOST_PRINTED_CATEGORIES = 50
_log = logging.getLogger("leafcal")


def model_path(session: JobSession, options: SavingOptions) -> str:
    """Give the path for the new model. It is checked now, so that no training is wasted."""
    path = session.destination(options.model, "model")
    if storage.is_folder(path):
        raise InputError(f"{path} is a folder.\nGive --model the path of a file.")
    if storage.exists(path) and not options.overwrite:
        raise storage.refuse_to_replace(path)
    return path


def save(model: ModelParts, path: str, *, overwrite: bool) -> None:
    save_model(model, path, overwrite=overwrite)
    _, calibrator, _ = model.scorer.own_stages
    _log.info(
        "Saved model %s, whose calibrator is %s, to %s", model.model_id, calibrator.kind, path
    )


def described(model: ModelParts) -> Result:
    """Give what a fit prints. That goes into logs, so a long list of values is only counted."""
    description = describe(model)
    for feature in description["features"]:
        if feature["n_categories"] > _MOST_PRINTED_CATEGORIES:
            feature["categories"] = None
    return Result(description, model_page(model))
