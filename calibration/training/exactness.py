"""No converted forest is used until it has given the library's own leaves and scores."""

import numpy as np

from calibration.errors import InputError, counted, option
from calibration.forest.runner import Runner
from calibration.training.libraries.base import Converted

_ROWS = 1000
LARGEST = 1e30  # scikit-learn and XGBoost refuse what float32 cannot hold, or add up


def check(converted: Converted, matrix: np.ndarray) -> None:
    """Compare on real rows, and on rows with values on the borders or missing."""
    forest = converted.forest
    forest.validate(converted.n_features)
    probes = _probes(converted, matrix)
    runner = Runner(forest)
    columns = [probes[:, place] for place in forest.used_features()]
    leaves = forest.leaf_number[runner.leaves(columns, len(probes))]
    score = forest.score(runner.sums(columns, len(probes))[:, 0])
    other_leaves = (leaves != np.reshape(converted.leaves(probes), leaves.shape)).any(axis=1)
    gap = np.abs(score - converted.score(probes)).max()
    if other_leaves.any() or not gap <= converted.tolerance:
        raise InputError(
            f"leafcal cannot convert this {converted.kind} model exactly: leaves differ in "
            f"{other_leaves.sum():,} of {counted(len(probes))} tried, and scores by up to "
            f"{gap:.1e}.\nCalibrate a column of its scores instead, with {option('score-column')}."
        )


def _probes(converted: Converted, matrix: np.ndarray) -> np.ndarray:
    random, forest = np.random.default_rng(0), converted.forest
    probes = matrix[random.integers(len(matrix), size=2 * _ROWS)]
    altered = probes[_ROWS:]
    border_feature = np.repeat(forest.feature, forest.border_count)
    for place in forest.used_features():
        borders = random.choice(forest.borders[border_feature == place], _ROWS)
        choices = [
            altered[:, place],
            borders,
            np.nextafter(borders, np.inf),
            np.full(_ROWS, np.nan),
        ]
        altered[:, place] = np.choose(random.choice(4, _ROWS, p=(0.6, 0.15, 0.15, 0.1)), choices)
    probes = np.clip(probes, -LARGEST, LARGEST)
    return probes if converted.takes_missing else np.nan_to_num(probes)
