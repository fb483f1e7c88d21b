"""No converted forest is used until it has given the library's own leaves and scores.

It is checked on made-up rows that lie on its splits, and on the user's own. Made-up rows come from
leafcal's numbers, so only the user's can show a column that leafcal reads otherwise than the
original does.
"""

import logging

import numpy as np
import pandas as pd

from calibration.errors import InputError, counted, first_line
from calibration.forest.arrays import Forest
from calibration.forest.runner import Runner
from calibration.importers.base import Converted, ImportedForest, Importer, refusal
from calibration.limits import LARGEST
from calibration.outages import is_outage
from calibration.parts.heads import ForestHead
from calibration.parts.scorer import Scorer

_ROWS = 1000  # of each kind among the made-up rows
_log = logging.getLogger("leafcal")


def check(converted: Converted, matrix: np.ndarray) -> None:
    """Refuse a forest whose leaves or scores differ from its library's on made-up rows.

    `matrix` has real rows x inputs, from which they are made.
    """
    forest = converted.forest
    forest.validate(converted.n_features)
    rows = made_up_rows(forest, matrix)
    if not converted.takes_missing:
        rows = np.nan_to_num(rows)
    if converted.leaves:
        columns = list(rows.T[forest.used_features()])
        leaves = forest.leaf_number[Runner(forest).leaves(columns, len(rows))]
        expected = np.reshape(converted.leaves(rows), leaves.shape)
        n_wrong = (leaves != expected).any(axis=1).sum()
        if n_wrong:
            how = f"leaves differ in {n_wrong:,} of {counted(len(rows))} tried"
            raise inexact(converted.kind, how)
    check_scores(forest, rows, converted.score(rows), converted.kind, converted.tolerance)


def check_scores(
    forest: Forest, rows: np.ndarray, expected: np.ndarray, kind: str, tolerance: float
) -> None:
    """Refuse a forest whose scores of some rows x inputs are not the `(K, n)` expected ones."""
    (leaf_sum,) = Runner(forest).sums(list(rows.T[forest.used_features()]), len(rows))
    gap = np.abs(forest.score(leaf_sum) - expected).max()
    if not gap <= tolerance:  # a NaN fails too
        raise inexact(kind, f"scores differ by up to {gap:.1e} on {counted(len(rows))} tried")


def made_up_rows(forest: Forest, matrix: np.ndarray) -> np.ndarray:
    """Draw real rows, and in half of them put some values on a border, just above one, or NaN."""
    random = np.random.default_rng(0)
    rows = matrix[random.integers(len(matrix), size=2 * _ROWS)]
    altered = rows[_ROWS:]
    for feature in forest.used_features():
        borders = random.choice(forest.borders_of(feature), _ROWS)
        missing = np.full(_ROWS, np.nan)
        choices = [altered[:, feature], borders, np.nextafter(borders, np.inf), missing]
        chosen = random.choice(len(choices), _ROWS, p=(0.6, 0.15, 0.15, 0.1))
        altered[:, feature] = np.choose(chosen, choices)
    return np.clip(rows, -LARGEST, LARGEST)


def check_real_rows(imported: ImportedForest, rows: pd.DataFrame, original: Importer) -> bool:
    """Raise `InputError` if the converted forest and the original disagree on the user's rows.

    The original may fail on unseen or missing values, and is then asked about the rows without
    them. The result says whether it could score any, so that something was compared.
    """
    has_unseen, has_missing = np.zeros((2, len(rows)), dtype=bool)
    for feature in imported.features:
        if feature.name in rows:
            is_missing = rows[feature.name].isna().to_numpy()
            known_values = feature.without_unseen(feature.read(rows[feature.name]))
            has_unseen |= np.isnan(known_values) & ~is_missing
            has_missing |= is_missing

    scorer = Scorer(tuple(imported.features), ForestHead(imported.forest), lookup=imported.lookup)
    cause = "none is free of unseen and missing values"
    for subset in (rows, rows[~has_unseen], rows[~has_unseen & ~has_missing]):
        if not len(subset):
            continue
        try:
            expected = original.own_scores(subset, imported.features)
        except Exception as error:  # each library has its own classes
            if is_outage(error):
                raise
            cause = first_line(error)
            continue
        score = scorer.predict(scorer.read(subset), len(subset)).scores
        gaps = np.abs(score - expected).max(axis=0)
        n_wrong = len(gaps) - np.count_nonzero(gaps <= original.trees.tolerance)
        if n_wrong:
            raise inexact(
                original.kind,
                f"its own scores differ in {n_wrong:,} of {counted(len(gaps))} of this table, "
                f"by up to {gaps.max():.1e}. Check that the columns have their types of training",
            )
        return True
    _log.info(
        "The original model could not score this table's rows (%s), so the conversion was checked "
        "on made-up rows alone.",
        cause,
    )
    return False


def inexact(kind: str, how: str) -> InputError:
    """Make the error for a conversion that differs from the original. `how` says in what."""
    return refusal(f"leafcal cannot convert this {kind} model exactly: {how}.")
