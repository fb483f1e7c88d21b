"""The slips that may lie between a column of numbers and the input that a forest was trained on."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from calibration.calendars import is_period
from calibration.checks import FailedCheck
from calibration.limits import LARGEST

_FACTORS = (100, 1000, 10, 12, 60, 10**6)
_BEYOND_DRIFT = 100  # a factor that no real change has
_COMMON, _FEWEST_ROWS = 0.01, 10  # of the rows that hold a code
_FAR = 5  # times the outermost border, or the range of the other values
_MOST_CODES = 255
_FITS = "The rows fit the forest far better"


class Proof(Enum):
    """What it takes to believe in a slip. The more it resembles real drift, the more it takes."""

    NONE = auto()
    COUNTS = auto()  # undoing it puts most of its features' stray rows back
    COUNTS_OF_ALL = auto()  # and leaves none astray at other features, or else `LABELS`
    LABELS = auto()  # it puts those rows back, and the scores then fit the labels clearly better


class Slip(NamedTuple):
    """`columns` has the numbers that some features would have without the slip, by their places."""

    failure: FailedCheck
    columns: Mapping[int, np.ndarray]
    proof: Proof = Proof.COUNTS_OF_ALL

    def undone(self, matrix: np.ndarray) -> np.ndarray:
        mended = matrix.copy(order="F")
        for place, column in self.columns.items():
            mended[:, place] = column
        return mended


def of_missing(
    name: str, matrix: np.ndarray, place: int, numbers: Sequence[int], borders: np.ndarray
) -> Iterator[Slip]:
    """List the codes for missing that one of the `numbers` may have. Others may share its code."""
    column = matrix[:, place]
    is_missing = np.isnan(column)
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    is_special = np.isin(values, [*values[:1], *values[-1:], 0])
    for code in values[is_special & (counts >= max(_COMMON * len(column), _FEWEST_ROWS))].tolist():
        failure = FailedCheck(
            "inputs",
            name,
            f"{_FITS} where {code:g} is read as missing. Training seems to have done so, as "
            "XGBoost does with `missing` or a sparse matrix, and no model file records that.",
            f"Make {code:g} null in this table and in those that you score. Or hand over the "
            "XGBClassifier itself, which knows its `missing`.",
        )
        proof = Proof.COUNTS if _is_far_and_unknown(code, values, borders) else Proof.COUNTS_OF_ALL
        sharing = [other for other in numbers if (matrix[:, other] == code).any()]
        for places in dict.fromkeys([(place,), tuple(sharing)]):
            nulled = np.where(matrix[:, places] == code, np.nan, matrix[:, places])
            yield Slip(failure, dict(zip(places, nulled.T, strict=True)), proof)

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


def _is_far_and_unknown(code: float, values: np.ndarray, borders: np.ndarray) -> bool:
    """Whether a code lies far from the other values, and yet no split parts it from them all."""
    others = values[values != code]
    if not len(others):
        return False
    nearest = others[np.abs(others - code).argmin()]
    is_parted = (borders >= min(code, nearest)) & (borders < max(code, nearest))
    return abs(code - nearest) > _FAR * np.ptp(others) and not is_parted.any()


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
        proof = Proof.COUNTS if factor >= _BEYOND_DRIFT else Proof.COUNTS_OF_ALL
        if is_far_out:
            proof = Proof.NONE
        for words, multiple in (("divided", 1 / factor), ("multiplied", factor)):
            failure = FailedCheck(
                "inputs",
                name,
                f"{_FITS} where this column is {words} by about {factor:,}.",
                "Give it in the unit of training.",
            )
            if share_among(multiple, room=1.5) > 0.5:
                scaled = column.clip(-LARGEST, LARGEST) * multiple
                yield Slip(failure, {place: scaled}, proof)


def of_codes(name: str, column: np.ndarray, place: int) -> Iterator[Slip]:
    """List the slip of giving whole numbers where training had their places, if it can be."""
    values = np.unique(column[~np.isnan(column)])
    if 1 < len(values) <= _MOST_CODES and (values == values.round()).all() and not is_period(name):
        codes = np.where(np.isnan(column), np.nan, np.searchsorted(values, column))
        failure = not_coded(name, f"{_FITS} with its values numbered from 0.")
        yield Slip(failure, {place: codes}, Proof.LABELS)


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
    return Slip(failure, standardised, Proof.LABELS)
