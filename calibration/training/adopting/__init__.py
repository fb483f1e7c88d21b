"""Take over a forest that was trained elsewhere, or a column of another system's scores."""

import os
from typing import Any

from calibration.model import Model, parts_of
from calibration.training.adopting.base import Adoption
from calibration.training.adopting.fitted import OfFitted, load_booster
from calibration.training.adopting.parent import OfModel
from calibration.training.adopting.score_column import OfScoreColumn
from calibration.training.adopting.sklearn_pipeline import OfSklearnPipeline, has_steps
from calibration.training.adopting.wrappers import unwrapped


def of(forest: Any, score_column: str | None) -> Adoption:
    """`forest` is a leafcal model, a fitted estimator, pipeline or booster, or a booster's path."""
    if score_column is not None:
        return OfScoreColumn(score_column)
    if isinstance(forest, Model):
        return OfModel(parts_of(forest))
    if isinstance(forest, str | os.PathLike):
        return OfFitted(load_booster(forest))
    fitted = unwrapped(forest)
    return OfSklearnPipeline(fitted) if has_steps(fitted) else OfFitted(fitted)
