"""What a model holds. Inner code is handed this, and never the public `Model`."""

from dataclasses import dataclass

from calibration.model.record import Record
from calibration.model.scorer import Scorer


@dataclass(frozen=True)
class ModelParts:
    """The `scorer` travels to the executors, and the `record` stays on the driver."""

    model_id: str
    format: int
    scorer: Scorer
    record: Record
