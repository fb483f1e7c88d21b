"""The slips that may lie between a column of numbers and the input that a forest was trained on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from calibration.calendars import is_period
from calibration.checks import FailedCheck
from calibration.limits import LARGEST

_FACTORS = (100, 1000, 10, 12, 60, 10**6)
_COMMON = 0.01  # of the rows
_FAR = 5  # times the outermost border
_MOST_CODES = 255
_FITS = "The rows fit the forest far better"


class Slip(NamedTuple):
    """`columns` has the numbers that some features would have without the slip, by their places.

    One that `may_be_drift` resembles a real change, so the labels must bear it out. One that
    `is_evident` resembles none, and needs no more proof.
    """

    failure: FailedCheck
    columns: Mapping[int, np.ndarray]
    may_be_drift: bool = False
    is_evident: bool = False

    def undone(self, matrix: np.ndarray) -> np.ndarray:
        mended = matrix.copy(order="F")
        for place, column in self.columns.items():
            mended[:, place] = column
        return mended


def of_missing(name: str, matrix: np.ndarray, place: int, numbers: Sequence[int]) -> Iterator[Slip]:
    """List the codes for missing that one of the `numbers` may have. Others may share its code."""
    column = matrix[:, place]
    is_missing = np.isnan(column)
    values, counts = np.unique(column[~is_missing], return_counts=True)
    is_special = np.isin(values, [*values[:1], *values[-1:], 0])
    for code in values[is_special & (counts >= _COMMON * len(column))].tolist():
        failure = FailedCheck(
            "inputs",
            name,
            f"{_FITS} where {code:g} is read as missing. Training seems to have done so, as "
            "XGBoost does with `missing` or a sparse matrix, and no model file records that.",
            f"Make {code:g} null in this table and in those that you score. Or hand over the "
            "XGBClassifier itself, which knows its `missing`.",
        )
        sharing = [other for other in numbers if (matrix[:, other] == code).any()]
        for places in dict.fromkeys([(place,), tuple(sharing)]):
            nulled = np.where(matrix[:, places] == code, np.nan, matrix[:, places])
            yield Slip(failure, dict(zip(places, nulled.T, strict=True)))

    if is_missing.mean() < _COMMON:
        return
    fillers = {"a low number, such as -999": -LARGEST, "0": 0.0, "a high number": LARGEST}
    for words, filler in fillers.items():
        failure = FailedCheck(
            "inputs",
            name,
            f"{_FITS} where a missing value is read as {words}.",
            "Fill in the missing values as for training, or hand over the pipeline that does.",
        )
        yield Slip(failure, {place: np.where(is_missing, filler, column)})


def of_unit(name: str, column: np.ndarray, place: int, borders: np.ndarray) -> Iterator[Slip]:
    """List the factors that bring most of a column in among its feature's `borders`."""
    sizes = np.abs(column[~np.isnan(column) & (column != 0)]).clip(max=LARGEST)
    borders = np.abs(borders[(np.abs(borders) > 1e-30) & (np.abs(borders) < LARGEST)])
    if not len(sizes) or not len(borders) or is_period(name):
        return

    def share_among(factor: float, room: float = 1.0) -> float:
        scaled = sizes * factor
        return float(np.mean((scaled >= borders.min() / room) & (scaled <= borders.max() * room)))

    is_far_out = share_among(1, room=_FAR) < 0.1 and len(np.unique(borders)) > 2
    for factor in _FACTORS:
        for words, multiple in (("divided", 1 / factor), ("multiplied", factor)):
            failure = FailedCheck(
                "inputs",
                name,
                f"{_FITS} where this column is {words} by about {factor:,}.",
                "Give it in the unit of training.",
            )
            if share_among(multiple, room=1.5) > 0.5:
                scaled = column.clip(-LARGEST, LARGEST) * multiple
                yield Slip(failure, {place: scaled}, is_evident=is_far_out)


def of_codes(name: str, column: np.ndarray, place: int) -> Iterator[Slip]:
    """List the slip of giving whole numbers where training had their places, if it can be."""
    values = np.unique(column[~np.isnan(column)])
    if 1 < len(values) <= _MOST_CODES and (values == values.round()).all() and not is_period(name):
        codes = np.where(np.isnan(column), np.nan, np.searchsorted(values, column))
        failure = not_coded(name, f"{_FITS} with its values numbered from 0.")
        yield Slip(failure, {place: codes}, may_be_drift=True)


def not_coded(name: str, evidence: str) -> FailedCheck:
    return FailedCheck(
        "inputs",
        name,
        f"{evidence} The forest seems to have been trained on the codes of these values.",
        "Give the column as those codes, or hand over the pipeline that makes them. For XGBoost, a "
        "pandas category that lists training's values in their order will do.",
    )


def of_scaler(matrix: np.ndarray, numbers: Sequence[int]) -> Slip:
    """Give the slip of leaving out a scaler that training had before the forest."""
    standardised = {}
    for place in numbers:
        column = matrix[:, place].clip(-LARGEST, LARGEST)
        filled = column[~np.isnan(column)]
        is_spread = len(filled) and filled.std()
        standardised[place] = (column - filled.mean()) / filled.std() if is_spread else column
    failure = FailedCheck(
        "inputs",
        None,
        f"{_FITS} where its numbers are standardised.",
        "Hand over the whole pipeline, with the scaler of training.",
    )
    return Slip(failure, standardised, may_be_drift=True)
