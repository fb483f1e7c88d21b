"""The check `copies`: one class was oversampled, so the rows tell a false rate of it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from calibration.checks import FailedCheck
from calibration.errors import option, shown
from calibration.measures.labels import LabelCodes
from calibration.measures.sample import Sample
from calibration.parts.seen import hash_rows
from calibration.training.design import Design

_MANY = 0.25  # of a class's distinct rows, that have copies
_NEARLY_ALL = 0.9  # the same for the largest class, where chance alone makes more rows equal
_FEWEST_COPIED = 10
_LOPSIDED = 4  # times the share of rows that chance makes equal
_UNDONE = 1.25  # the factor on a class's odds that weights may leave


class _ClassCopies(NamedTuple):
    """One class's distinct rows. The shares and means are over those."""

    distinct: float
    copied: float  # the share with copies in the class
    crossed: float  # the share with equals in another class
    copies: float
    weight: float
    rows_a_unit: float
    rate: float  # the share of the class that the sample kept
    group_in_table: float  # the mean size of a row's group of copies, estimated for the table


def check_copies(design: Design, sample: Sample) -> Iterator[FailedCheck]:
    """Fail where a class's rows have many copies, and another class's have fewer.

    Rows that are equal by chance have equals in every class, and so pass. Where the features have
    few combinations, copies still show by their ids.
    """
    content, unit = design.row_hashes, design.unit
    if design.time is not None:  # a copy has its row's time, and a later snapshot has not
        content = hash_rows([design.time], start=content)
        unit = np.unique(hash_rows([design.time], start=design.draw), return_inverse=True)[1]
    keys = [content]
    if design.units_repeat:
        keys.append(content + design.draw)
    for key in keys:
        group = np.unique(key, return_inverse=True)[1]
        present = np.unique(design.rows.label).tolist()
        by_class = {
            code: _count_copies(design, group, unit, code, sample.rates) for code in present
        }
        largest_first = sorted(present, key=lambda code: -by_class[code].distinct)
        for code in present:
            other = next(rival for rival in largest_first if rival != code)
            if _tips_balance(by_class[code], by_class[other], is_largest=code == largest_first[0]):
                yield _failure(by_class[code], by_class[other], code, sample.classes)


def _count_copies(
    design: Design, group: np.ndarray, unit: np.ndarray, code: int, rates: np.ndarray
) -> _ClassCopies:
    """Measure the duplicates in one class. Equal rows share a `group`.

    `rates` has the share of each class that the sample kept.
    """
    rows = design.rows.label == code
    in_class = np.bincount(group[rows])[group[rows]]
    # A thinned sample holds few of a row's copies, but the table's were counted.
    copies = np.maximum(in_class, design.in_table[rows])
    weight = np.ones(len(copies)) if design.rows.weight is None else design.rows.weight[rows]
    distinct = float((1 / copies).sum())
    # A thinned sample also lacks most of a row's equals in other classes, so that share is scaled.
    crossed = np.average(np.bincount(group)[group[rows]] > in_class, weights=1 / copies)
    return _ClassCopies(
        distinct,
        copied=float(np.average(copies > 1, weights=1 / copies)),
        crossed=min(float(crossed / np.delete(rates, code).min()), 1.0),
        copies=len(copies) / distinct,
        weight=float(weight.sum()) / distinct,
        rows_a_unit=len(copies) / np.count_nonzero(np.bincount(unit[rows])),
        rate=float(rates[code]),
        group_in_table=float(np.maximum(1 + (in_class - 1) / rates[code], copies).mean()),
    )


def _tips_balance(tested: _ClassCopies, other: _ClassCopies, *, is_largest: bool) -> bool:
    """Whether the `tested` class has so many more duplicates that it looks oversampled."""
    if tested.copied * tested.distinct < _FEWEST_COPIED or tested.weight <= _UNDONE * other.weight:
        return False
    # In snapshots every customer has as many rows, though one class's may have stopped changing.
    if (
        tested.copies <= _UNDONE * tested.rows_a_unit
        and tested.rows_a_unit <= _UNDONE * other.rows_a_unit
    ):
        return False
    # Thinning parts the other class's copies where they have ids of their own.
    if other.rate < tested.rate and tested.group_in_table <= _UNDONE * other.group_in_table:
        return False
    if is_largest:
        by_chance = other.copied + other.crossed
        return tested.copied >= _NEARLY_ALL and tested.copied > _LOPSIDED * by_chance
    return tested.copied >= _MANY and tested.copied > _LOPSIDED * max(tested.crossed, other.crossed)


def _failure(
    tested: _ClassCopies, other: _ClassCopies, code: int, classes: LabelCodes
) -> FailedCheck:
    """Make the failed check for the oversampled class of this `code`."""
    cure = f"Use the table as it was before, or undo the copies with {option('weight')}."
    if classes.names:
        whose = f"rows of the class {shown(classes.names[code])}"
    else:
        whose = "positive rows" if code else "negative rows"
        cure = f"{cure[:-1]}, or give the true share of positives with {option('base-rate')}."
    return FailedCheck(
        "copies",
        None,
        f"The {whose} stand {tested.copies:.1f} times each on average, and the others "
        f"{other.copies:.1f}, as after oversampling. The probabilities would follow that balance.",
        cure,
    )
