"""`leafcal inspect`."""

from calibration import api, storage
from calibration.display import Result


def inspect(path: str) -> Result:
    """A local model needs neither Java nor Spark."""
    if storage.is_remote(path):
        from calibration.spark import session

        session.start_jvm({}, verbose=False)
    model = api.load(path)
    return Result(model.describe(), model._page())
