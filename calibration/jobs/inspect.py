"""`inspect`: say what a saved model holds."""

from dataclasses import dataclass

from calibration.display import Result
from calibration.parts.description import describe, model_page
from calibration.settings.declaring import REQUIRED, Flag, declare
from calibration.storage.models import load_model


@dataclass(frozen=True)
class InspectOptions:
    model: str = declare(
        REQUIRED, Flag("PATH", "A saved model: a path, a URI, or models:/NAME@ALIAS.")
    )
    json: bool = declare(False, Flag(None, "Print JSON, even on a terminal."))


def run(options: InspectOptions) -> Result:
    model = load_model(options.model)
    return Result(describe(model), model_page(model))
