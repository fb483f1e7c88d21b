"""What a model holds. Inner code is handed this, and never the public `Model`."""

from dataclasses import dataclass

from calibration.errors import InputError, option
from calibration.features import Feature
from calibration.model.record import Record
from calibration.model.scorer import Scorer
from calibration.model.spread import Spread
from calibration.storage.registry import Registered


@dataclass(frozen=True)
class ModelParts:
    """The `scorer` travels to the executors, and the `record` stays on the driver."""

    model_id: str
    format: int
    scorer: Scorer
    record: Record
    registered: Registered | None = None  # where it was read from MLflow's registry

    def was_empty(self, feature: Feature) -> bool:
        """Such a column was taken for numbers, but nothing is known of what it will hold."""
        return feature.kind == "number" and self.record.baseline.null_share[feature.name] == 1

    def spreads(self, needed_by: str) -> dict[str, Spread]:
        if self.record.baseline.spreads is None:
            raise lacking(f"the features' baselines that {needed_by} needs")
        return self.record.baseline.spreads


def lacking(what: str) -> InputError:
    return InputError(
        f"This model has format 1, which lacks {what}.\n"
        f"Add them with calibrate {option('from')}, on rows that the forest has not seen."
    )
