"""The check `copies`: one class was oversampled, so the rows tell a false rate of it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from calibration.checks import FailedCheck
from calibration.errors import option, shown
from calibration.frames.labels import LabelCodes
from calibration.training.design import Design

_MANY = 0.25  # of a class's distinct rows, that have copies
_NEARLY_ALL = 0.9  # the same for the largest class, where chance alone makes more rows equal
_FEWEST_COPIED = 10
_LOPSIDED = 4  # times the other class's share of rows that equal another
_UNDONE = 1.25  # the factor on a class's odds that weights may leave


class _ClassCopies(NamedTuple):
    """Of a class's distinct rows: how many, the shares with equals, and the weight of each."""

    distinct: float
    copied: float  # within the class
    matched: float  # in any class
    copies: float
    weight: float


def check_copies(design: Design, classes: LabelCodes) -> Iterator[FailedCheck]:
    """Fail where a class's rows have many copies, and another class's have few.

    Rows that are equal by chance have equals in every class, and so pass.
    """
    group = np.unique(design.row_hashes, return_inverse=True)[1]
    has_equal = np.bincount(group)[group] > 1
    present = np.unique(design.rows.label).tolist()
    by_class = {code: _of_class(design, group, has_equal, code) for code in present}
    largest_first = sorted(present, key=lambda code: -by_class[code].distinct)
    for code in present:
        own = by_class[code]
        other = by_class[next(rival for rival in largest_first if rival != code)]
        least = _NEARLY_ALL if code == largest_first[0] else _MANY
        is_copied = own.copied >= least and own.copied * own.distinct >= _FEWEST_COPIED
        is_lopsided = own.copied > _LOPSIDED * other.matched
        if is_copied and is_lopsided and own.weight > _UNDONE * other.weight:
            yield _failure(own, code, classes)


def _of_class(design: Design, group: np.ndarray, has_equal: np.ndarray, code: int) -> _ClassCopies:
    rows = design.rows.label == code
    # A thinned sample holds few of a row's copies, but the table's were counted.
    copies = np.maximum(np.bincount(group[rows])[group[rows]], design.in_table[rows])
    weight = np.ones(len(copies)) if design.rows.weight is None else design.rows.weight[rows]
    distinct = float((1 / copies).sum())
    return _ClassCopies(
        distinct,
        copied=float(np.average(copies > 1, weights=1 / copies)),
        matched=float(np.average(has_equal[rows] | (copies > 1), weights=1 / copies)),
        copies=len(copies) / distinct,
        weight=float(weight.sum()) / distinct,
    )


def _failure(own: _ClassCopies, code: int, classes: LabelCodes) -> FailedCheck:
    cure = f"Use the table as it was before, or undo the copies with {option('weight')}."
    if classes.names:
        whose = f"rows of the class {shown(classes.names[code])}"
    else:
        whose = "positive rows" if code else "negative rows"
        cure = f"{cure[:-1]}, or give the true share of positives with {option('base-rate')}."
    return FailedCheck(
        "copies",
        None,
        f"The {whose} stand {own.copies:.1f} times each on average, and the others seldom twice, "
        "as after oversampling. The probabilities would follow that false balance.",
        cure,
    )
