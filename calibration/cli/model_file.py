"""`leafcal inspect` and `leafcal export`. On a local disk, they need neither Java nor Spark."""

import logging

from calibration import storage
from calibration.display import Page, Result
from calibration.errors import InputError
from calibration.model import load, parts_of
from calibration.model.description import model_page

_log = logging.getLogger("leafcal")


def inspect(path: str) -> Result:
    _reach(path)
    model = load(path)
    return Result(model.describe(), model_page(parts_of(model)))


def export(path: str, format: str, output: str, *, overwrite: bool) -> Result:
    _reach(path, output)
    if f"{storage.as_uri(path)}/".startswith(f"{storage.as_uri(output)}/"):
        raise InputError(f"The output {output} would replace the model.\nChoose another path.")
    model = load(path)
    model.export(output, format=format, overwrite=overwrite)
    _log.info("Exported model %s to %s", model.model_id, output)
    data = {"model_id": model.model_id, "format": format, "output": output}
    return Result(data, Page(f"Exported model {model.model_id} to {output}", []))


def _reach(*paths: str) -> None:
    if any(map(storage.is_remote, paths)):
        from calibration.spark import session

        session.start_jvm({}, verbose=False)
