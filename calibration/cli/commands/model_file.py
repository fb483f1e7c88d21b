"""`leafcal inspect`."""

from calibration import api, storage
from calibration.display import Result
from calibration.model import parts_of
from calibration.model.description import model_page


def inspect(path: str) -> Result:
    """A local model needs neither Java nor Spark."""
    if storage.is_remote(path):
        from calibration.spark import session

        session.start_jvm({}, verbose=False)
    model = api.load(path)
    return Result(model.describe(), model_page(parts_of(model)))
