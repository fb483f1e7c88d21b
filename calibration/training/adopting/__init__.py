"""Take over a forest that was trained elsewhere, or a column of another system's scores."""

import os
from collections.abc import Sequence
from typing import Any

from calibration.model import Model, parts_of
from calibration.training.adopting.base import Adoption
from calibration.training.adopting.fitted import OfFitted, load_booster, refuse_features
from calibration.training.adopting.parent import OfModel
from calibration.training.adopting.score_column import OfScoreColumn
from calibration.training.adopting.sklearn_pipeline import OfSklearnPipeline, has_steps
from calibration.training.adopting.wrappers import unwrapped


def of(forest: Any, score_column: str | None, features: Sequence[str]) -> Adoption:
    """`forest` is a leafcal model, a fitted estimator, pipeline or booster, or a booster's path."""
    if score_column is not None or isinstance(forest, Model):
        if features:
            raise refuse_features()
        return OfModel(parts_of(forest)) if score_column is None else OfScoreColumn(score_column)
    fitted = load_booster(forest) if isinstance(forest, str | os.PathLike) else unwrapped(forest)
    return (OfSklearnPipeline if has_steps(fitted) else OfFitted)(fitted, features)
