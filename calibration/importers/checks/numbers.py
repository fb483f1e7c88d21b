"""Look for slips between a column of numbers and the input that a forest was trained on.

They are: two swapped columns, a scaler that was left out, a code for missing, another unit, and
values in the place of their codes.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from calibration.calendars import is_period
from calibration.checks import FailedCheck
from calibration.errors import shown
from calibration.importers.checks.trial import FITS_BETTER, Mended, Proof, Trial
from calibration.limits import LARGEST
from calibration.slips import UNIT_FACTORS

FILL_IN = "Fill in the missing values as for training, or hand over the pipeline that does."
_BEYOND_DRIFT = 100  # a factor that no real change has
_COMMON, _FEWEST_ROWS = 0.01, 10  # the share and the number of rows that hold a code for missing
_FAR = 5  # times the outermost border, or the range of the other values
_MOST_CODES = 255
_FILLERS = {"a low number, such as -999": -LARGEST, "0": 0.0, "a high number": LARGEST}


def check_numbers(trial: Trial) -> Iterator[FailedCheck]:
    """Fail for a slip that several numbers share, or else for each that has one of its own."""
    suspects = [index for index in trial.suspects if index in trial.numbers]
    for first, second in combinations(suspects, 2):
        if trial.is_explained_by({first: trial.matrix[:, second], second: trial.matrix[:, first]}):
            yield trial.failure(
                first,
                f"{FITS_BETTER} where it changes places with {shown(trial.features[second].name)}.",
                "Give each column the name that it had at training.",
            )
            return
    if len(suspects) > 1 and trial.is_explained_by(_standardised(trial), Proof.LABELS):
        yield FailedCheck(
            "inputs",
            None,
            f"{FITS_BETTER} where its numbers are standardised.",
            "Hand over the whole pipeline, with the scaler of training.",
        )
        return
    for index in suspects:
        for find_slip in (_code_for_missing, _unfilled, _other_unit, _values_for_codes):
            failure = find_slip(trial, index)
            if failure:
                yield failure
                break


def check_codes(trial: Trial) -> Iterator[FailedCheck]:
    """Fail for a number that the forest splits by sets of codes, where no row holds such a code."""
    forest = trial.forest
    has_several = forest.border_count > 1
    starts = forest.border_start()[:-1][has_several]
    # Two borders that lie close together are a gap round one value, and no set of codes.
    is_set = forest.borders[starts + 1] - forest.borders[starts] > 0.5
    for index in np.intersect1d(forest.feature[has_several][is_set], trial.numbers).tolist():
        borders = forest.borders_of(index)
        values = _distinct(trial.matrix[:, index])
        is_code = (values > borders.min() - 1) & (values < borders.max() + 1)
        if len(values) > 1 and not is_code.any() and not is_period(trial.features[index].name):
            yield _not_coded(trial, index, "No row holds a code that the forest knows.")


def _distinct(column: np.ndarray) -> np.ndarray:
    """Sort a column's distinct values, without NaN."""
    return np.unique(column[~np.isnan(column)])


def _standardised(trial: Trial) -> Mended:
    """Scale each number that varies to a mean of 0 and a standard deviation of 1."""
    columns = {}
    for index in trial.numbers:
        column = trial.matrix[:, index].clip(-LARGEST, LARGEST)
        values = column[~np.isnan(column)]
        if len(values) and values.std():
            column = (column - values.mean()) / values.std()
        columns[index] = column
    return columns


def _code_for_missing(trial: Trial, index: int) -> FailedCheck | None:
    """Try a common lowest value, highest value or 0 as missing: here, or in all numbers at once."""
    matrix = trial.matrix
    column = matrix[:, index]
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    is_special = np.isin(values, [*values[:1], *values[-1:], 0])
    is_common = counts >= max(_COMMON * len(column), _FEWEST_ROWS)
    for code in values[is_special & is_common].tolist():
        proof = Proof.COUNTS_OF_ALL
        if _is_far_and_unknown(code, values, trial.forest.borders_of(index)):
            proof = Proof.COUNTS
        nulled = {
            other: np.where(matrix[:, other] == code, np.nan, matrix[:, other])
            for other in trial.numbers
            if code in matrix[:, other]
        }
        is_own_code = trial.is_explained_by({index: nulled[index]}, proof)
        if is_own_code or (len(nulled) > 1 and trial.is_explained_by(nulled, proof)):
            return trial.failure(
                index,
                f"{FITS_BETTER} where {code:g} is read as missing. Training seems to have done so, "
                "as XGBoost does with `missing` or a sparse matrix, and no model file records "
                "that.",
                f"Make {code:g} null in this table and in those that you score. Or hand over the "
                "XGBClassifier itself, which knows its `missing`.",
            )
    return None


def _is_far_and_unknown(code: float, values: np.ndarray, borders: np.ndarray) -> bool:
    """Whether a sentinel lies far from the other values, with no split between it and them."""
    others = values[values != code]
    if not len(others):
        return False
    nearest = others[np.abs(others - code).argmin()]
    is_between = (borders >= min(code, nearest)) & (borders < max(code, nearest))
    return abs(code - nearest) > _FAR * np.ptp(others) and not is_between.any()


def _unfilled(trial: Trial, index: int) -> FailedCheck | None:
    """Try the numbers with which training may have filled in a column's missing values."""
    column = trial.matrix[:, index]
    is_missing = np.isnan(column)
    if is_missing.mean() < _COMMON:
        return None
    for words, filler in _FILLERS.items():
        if trial.is_explained_by({index: np.where(is_missing, filler, column)}):
            evidence = f"{FITS_BETTER} where a missing value is read as {words}."
            return trial.failure(index, evidence, FILL_IN)
    return None


def _other_unit(trial: Trial, index: int) -> FailedCheck | None:
    """Try each change of unit that brings most of a column in among its feature's borders."""
    column = trial.matrix[:, index].clip(-LARGEST, LARGEST)
    sizes = np.abs(column[np.abs(column) > 0])
    borders = np.abs(trial.forest.borders_of(index))
    borders = np.unique(borders[(borders > 1e-30) & (borders < LARGEST)])
    if not len(sizes) or not len(borders) or is_period(trial.features[index].name):
        return None

    def share_among_borders(multiplier: float, slack: float) -> float:
        scaled = sizes * multiplier
        return np.mean((scaled >= borders[0] / slack) & (scaled <= borders[-1] * slack))

    is_far_out = share_among_borders(1, slack=_FAR) < 0.1 and len(borders) > 2
    for factor in UNIT_FACTORS:
        if is_far_out:
            proof = Proof.NONE
        elif factor >= _BEYOND_DRIFT:
            proof = Proof.COUNTS
        else:
            proof = Proof.COUNTS_OF_ALL
        for verb, multiplier in (("divided", 1 / factor), ("multiplied", factor)):
            is_plausible = share_among_borders(multiplier, slack=1.5) > 0.5
            if is_plausible and trial.is_explained_by({index: column * multiplier}, proof):
                evidence = f"{FITS_BETTER} where this column is {verb} by about {factor:,}."
                return trial.failure(index, evidence, "Give it in the unit of training.")
    return None


def _values_for_codes(trial: Trial, index: int) -> FailedCheck | None:
    """Try numbering a column's few whole values from 0, as an encoder would have for training."""
    column = trial.matrix[:, index]
    values = _distinct(column)
    are_few_and_whole = 1 < len(values) <= _MOST_CODES and (values == values.round()).all()
    if not are_few_and_whole or is_period(trial.features[index].name):
        return None
    codes = np.where(np.isnan(column), np.nan, np.searchsorted(values, column))
    if trial.is_explained_by({index: codes}, Proof.LABELS):
        return _not_coded(trial, index, f"{FITS_BETTER} with its values numbered from 0.")
    return None


def _not_coded(trial: Trial, index: int, evidence: str) -> FailedCheck:
    """Make the failure for a column that holds values where training had their codes."""
    return trial.failure(
        index,
        f"{evidence} The forest seems to have been trained on the codes of these values.",
        "Give the column as those codes, or hand over the pipeline that makes them. For XGBoost, a "
        "pandas category that lists training's values in their order will do.",
    )
