"""No converted forest is used until it has given the library's own leaves and scores."""

import numpy as np

from calibration.errors import InputError, counted, option
from calibration.forest.arrays import Forest
from calibration.forest.runner import Runner
from calibration.training.libraries.base import Converted

_ROWS = 1000
LARGEST = 1e30  # scikit-learn and XGBoost refuse what float32 cannot hold, or add up


def check(converted: Converted, matrix: np.ndarray) -> None:
    """Compare on real rows, and on rows with values on the borders or missing."""
    forest = converted.forest
    forest.validate(converted.n_features)
    rows = probes(forest, matrix)
    rows = rows if converted.takes_missing else np.nan_to_num(rows)
    n_astray = 0
    if converted.leaves:
        leaves = forest.leaf_number[Runner(forest).leaves(_columns(forest, rows), len(rows))]
        n_astray = (leaves != np.reshape(converted.leaves(rows), leaves.shape)).any(axis=1).sum()
    if n_astray:
        raise refuse(converted.kind, f"leaves differ in {n_astray:,} of {counted(len(rows))} tried")
    check_scores(forest, rows, converted.score(rows), converted.kind, converted.tolerance)


def check_scores(
    forest: Forest, rows: np.ndarray, expected: np.ndarray, kind: str, tolerance: float
) -> None:
    score = forest.score(Runner(forest).sums(_columns(forest, rows), len(rows))[:, 0])
    if not (gap := np.abs(score - expected).max()) <= tolerance:
        raise refuse(kind, f"scores differ by up to {gap:.1e} on {counted(len(rows))} tried")


def _columns(forest: Forest, rows: np.ndarray) -> list[np.ndarray]:
    return [rows[:, place] for place in forest.used_features()]


def refuse(kind: str, how: str) -> InputError:
    return InputError(
        f"leafcal cannot convert this {kind} model exactly: {how}.\n"
        f"Calibrate a column of its scores instead, with {option('score-column')}."
    )


def probes(forest: Forest, matrix: np.ndarray) -> np.ndarray:
    """Real rows; and others with some values on a border, just above one, or missing."""
    random = np.random.default_rng(0)
    rows = matrix[random.integers(len(matrix), size=2 * _ROWS)]
    altered = rows[_ROWS:]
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
    return np.clip(rows, -LARGEST, LARGEST)
