"""Take over a forest that was trained elsewhere, or a column of another system's scores."""

import os
from collections.abc import Sequence
from typing import Any

from calibration.importers.fitted import OfFitted, load_booster, refuse_features, unwrapped
from calibration.importers.sklearn.pipeline import OfSklearnPipeline, has_steps
from calibration.model import Model, parts_of
from calibration.training.adopting import Adoption, OfModel
from calibration.training.score_column import OfScoreColumn


def of(forest: Any, score_column: str | None, features: Sequence[str]) -> Adoption:
    """`forest` is a leafcal model, a fitted estimator, pipeline or booster, or a booster's path."""
    if score_column is not None or isinstance(forest, Model):
        if features:
            raise refuse_features()
        return OfModel(parts_of(forest)) if score_column is None else OfScoreColumn(score_column)
    fitted = load_booster(forest) if isinstance(forest, str | os.PathLike) else unwrapped(forest)
    return (OfSklearnPipeline if has_steps(fitted) else OfFitted)(fitted, features)
