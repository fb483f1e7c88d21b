"""No converted forest is used until it has given the library's own leaves and scores.

Made-up rows come from leafcal's own numbers, so they cannot show a column that leafcal reads
otherwise than the original does. The user's own rows can.
"""

import logging

import numpy as np
import pandas as pd

from calibration.errors import InputError, counted, first_line, option
from calibration.forest.arrays import Forest
from calibration.forest.runner import Runner
from calibration.importers.base import Converted, ImportedForest, Importer
from calibration.limits import LARGEST
from calibration.outages import is_outage
from calibration.parts.heads import ForestHead
from calibration.parts.scorer import Scorer

_ROWS = 1000
_log = logging.getLogger("leafcal")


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
    score = forest.score(Runner(forest).sums(_columns(forest, rows), len(rows))[0])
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
    for place in forest.used_features():
        borders = random.choice(forest.borders_of(place), _ROWS)
        choices = [
            altered[:, place],
            borders,
            np.nextafter(borders, np.inf),
            np.full(_ROWS, np.nan),
        ]
        altered[:, place] = np.choose(random.choice(4, _ROWS, p=(0.6, 0.15, 0.15, 0.1)), choices)
    return np.clip(rows, -LARGEST, LARGEST)


def check_real_rows(imported: ImportedForest, rows: pd.DataFrame, original: Importer) -> bool:
    """Refuse a forest that scores the user's own rows otherwise than the original does."""
    scorer = Scorer(tuple(imported.features), ForestHead(imported.forest), lookup=imported.lookup)
    return check_on_real_rows(scorer, rows, original)


def check_on_real_rows(scorer: Scorer, rows: pd.DataFrame, original: Importer) -> bool:
    """Compare on the user's own rows, and give whether the original could score any of them.

    It may fail on unseen or missing values, and is then asked about the other rows.
    """
    is_seen, is_filled = np.ones((2, len(rows)), dtype=bool)
    for feature in scorer.features:
        if feature.name in rows:
            is_missing = rows[feature.name].isna().to_numpy()
            is_seen &= is_missing | ~np.isnan(
                feature.without_unseen(feature.read(rows[feature.name]))
            )
            is_filled &= ~is_missing
    cause = "none is free of unseen and missing values"
    for taken in filter(np.any, (np.ones(len(rows), dtype=bool), is_seen, is_seen & is_filled)):
        try:
            expected = original.own_scores(rows[taken], scorer.features)
        except Exception as error:  # each library has its own classes
            if is_outage(error):
                raise
            cause = first_line(error)
            continue
        score = scorer.predictions(scorer.read(rows[taken]), int(taken.sum()))[0].score
        gaps = np.abs(score - expected).max(axis=0)
        if n_astray := int((~(gaps <= original.tolerance)).sum()):
            raise refuse(
                original.kind,
                f"its own scores differ in {n_astray:,} of {counted(len(gaps))} of this table, "
                f"by up to {gaps.max():.1e}. Check that the columns have their types of training",
            )
        return True
    _log.info(
        "The original model could not score this table's rows (%s), so the conversion was checked "
        "on made-up rows alone.",
        cause,
    )
    return False
