"""The check `leak`: a column that gives the label away in the training rows, and will not later.

Such a forest is perfect out of fold, so no figure of the training shows the fault.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from calibration.checks import FailedCheck
from calibration.errors import option, shown
from calibration.features import Feature
from calibration.measures.reliability.ranking import auc_of_cells
from calibration.training.design import Design

_GIVEN_AWAY = 0.99  # the AUC of one column. The best honest one in the public tables has 0.98.
_STRONG = 0.9  # an AUC that no row number earns honestly
_ALIKE = 0.9  # how often the rows of one value share a label, where the value is a customer's
_ALIKE_IN_PAIRS = 0.98
_FEWEST_ROWS = 10  # of a class, for it to be judged
_ROWS_A_CLASS, _MOST_BINS, _GROUPS = 5000, 100, 10
_MANY_VALUES, _MOST_PAIRED = 50, 6
_BEYOND_CHANCE = 10  # times as many equal rows as two unrelated columns would give


def check_leak(design: Design, table_rows: int) -> list[FailedCheck]:
    """Fail for each feature that predicts the label alone, or that identifies customers.

    If there is none, look for a pair of features that identifies customers together. Of several
    classes, a feature must predict every one that has enough rows to judge.
    """
    classes = _judged_classes(design)
    # A lone column was chosen for what it tells, and any column may part a few distinct rows.
    can_tell = len(design.features) > 1 and len(pd.unique(design.row_hashes)) >= _FEWEST_ROWS
    if not classes or not can_tell:
        return []
    rows = _some_of_each_class(design.rows.label)
    fewest = int(np.bincount(design.rows.label)[classes].min())
    given_away = max(_GIVEN_AWAY, 1 - 0.0005 * fewest)  # a few rows can be parted by luck
    failures, shared = [], {}
    for feature, values in zip(design.features, design.rows.matrix.T, strict=True):
        bins = _bins(feature, values[rows], design.rows.label[rows])
        auc = _least_auc(bins, design, rows, classes)
        if auc > given_away or (auc > _STRONG and _is_row_number(feature, values, table_rows)):
            failures.append(_gives_label_away(feature.name, auc))
        elif feature.kind == "category" or auc < _STRONG:  # else its neighbours agree as well
            groups, distinct = pd.factorize(values, use_na_sentinel=False)
            if len(distinct) < _MANY_VALUES or len(distinct) > 0.9 * len(values):
                continue
            if feature.kind != "time":  # with a day, a price may honestly settle the label
                shared[feature.name] = groups.astype(np.int32)
            agreement = _agreement(groups, design, classes, 0.5)
            if agreement >= _ALIKE:
                failures.append(_identifies_customers([feature.name], agreement))
    return failures or list(_identifying_pairs(shared, design, classes))[:1]


def check_segments(segments: Feature, design: Design) -> Iterator[FailedCheck]:
    """Fail if the column to correct by predicts the label alone."""
    classes, rows = _judged_classes(design), _some_of_each_class(design.rows.label)
    bins = _bins(segments, design.encoded(segments)[rows], design.rows.label[rows])
    auc = _least_auc(bins, design, rows, classes)
    if classes and auc > _GIVEN_AWAY:
        yield replace(_gives_label_away(segments.name, auc), cure="Correct by another column.")


def _judged_classes(design: Design) -> list[int]:
    """Give the rarer of two classes, or all of several that have enough rows to tell."""
    counts = np.bincount(design.rows.label, minlength=design.n_classes)
    if design.n_classes == 2:
        # The sample may be balanced, but the population's commoner class agrees by chance.
        rarer = int(np.bincount(design.rows.label, design.weight).argmin())
        return [rarer] if counts.min() >= _FEWEST_ROWS else []
    large = np.flatnonzero(counts >= 2 * _FEWEST_ROWS).tolist()
    return large if len(large) > 1 else []


def _some_of_each_class(label: np.ndarray) -> np.ndarray:
    """Pick a few thousand rows of each class, at even steps."""
    most = 2 * _ROWS_A_CLASS // min(int(label.max()) + 1, 20)
    by_class = [np.flatnonzero(label == code) for code in range(int(label.max()) + 1)]
    return np.concatenate([rows[:: len(rows) // most + 1] for rows in by_class])


def _bins(feature: Feature, values: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Number each row's category, or its range of a number. Each class gets as many ranges."""
    counts = np.bincount(label)
    n_bins = len(counts) * int(np.clip(counts.min() // 5, 4, _MOST_BINS // 2))
    distinct, bins = np.unique(values, return_inverse=True)
    if feature.kind == "category" or len(distinct) <= n_bins:
        return bins
    shares = np.bincount(bins, 1 / counts[label]) / len(counts)
    ranges = ((np.cumsum(shares) - shares / 2) * n_bins).astype(np.int64)
    ranges[np.isnan(distinct)] = n_bins
    return ranges[bins]


def _least_auc(bins: np.ndarray, design: Design, rows: np.ndarray, classes: Sequence[int]) -> float:
    """Give one binned column's out-of-fold AUC, for the class that it predicts worst.

    Each row is scored by its bin's rate among the rows of other units.
    """
    cells = bins * _GROUPS + (design.draw[rows] % np.uint64(_GROUPS)).astype(np.int64)
    size, least = (bins.max() + 1) * _GROUPS, 1.0
    for code in classes:
        is_member = design.rows.label[rows] == code
        members = np.bincount(cells[is_member], minlength=size) / is_member.sum()
        others = np.bincount(cells[~is_member], minlength=size) / (~is_member).sum()
        rates = (_totals_of_other_groups(members) + 1e-9) / (
            _totals_of_other_groups(members + others) + 2e-9
        )
        ranks = np.unique(rates.round(9), return_inverse=True)[1]
        members, others = np.bincount(ranks, members), np.bincount(ranks, others)
        least = min(least, auc_of_cells(np.array([others, members])))
        if least < _STRONG:
            break
    return least


def _totals_of_other_groups(by_cell: np.ndarray) -> np.ndarray:
    """Give each cell, of bins x groups laid flat, the total of its bin's other groups."""
    by_bin = by_cell.reshape(-1, _GROUPS)
    return np.maximum(by_bin.sum(axis=1, keepdims=True) - by_bin, 0).ravel()


def _is_row_number(feature: Feature, values: np.ndarray, table_rows: int) -> bool:
    """Whether a column holds whole numbers that are nearly all distinct, and lie close together."""
    if feature.kind != "number" or not (values == values.round()).all():
        return False
    return len(np.unique(values)) > 0.99 * len(values) and np.ptp(values) < 10 * table_rows


def _agreement(groups: np.ndarray, design: Design, classes: Sequence[int], least: float) -> float:
    """Give how often a row's class is that of the other units in its group, for the worst class.

    It is 0 unless `least` of each class's rows have such others, and in many groups. Where the
    folds are stretches, rows of another time count only if a row's fold trains on them. Nearer
    ones may be the same customer's, with overlapping windows, and cannot flatter a forest.
    """
    unit_in_group = np.arange(len(groups))
    if design.units_repeat:
        unit_in_group = pd.factorize(design.unit * (int(groups.max()) + 1) + groups)[0]
    together = [groups, unit_in_group]
    if design.stretches:
        moment, times = pd.factorize(design.time)
        together = [pd.factorize(key.astype(np.int64) * len(times) + moment)[0] for key in together]

    def of_other_units(weight: np.ndarray) -> np.ndarray:
        whole_group, own_unit = (np.bincount(key, weight)[key] for key in together)
        if design.stretches:
            whole_group += design.stretches.totals_apart(groups, weight)
            own_unit += design.stretches.totals_apart(unit_in_group, weight)
        return whole_group - own_unit

    others, lowest = of_other_units(design.weight), 1.0
    for code in classes:
        is_member = design.rows.label == code
        has_peers = is_member & (others > 1e-9)
        if has_peers.sum() < least * is_member.sum():
            return 0.0
        alike = of_other_units(design.weight * is_member)
        lowest = min(lowest, float(np.mean(alike[has_peers] / others[has_peers])))
        if lowest < _ALIKE or len(np.unique(groups[has_peers])) < _FEWEST_ROWS:
            return 0.0
    return lowest


def _identifying_pairs(
    shared: dict[str, np.ndarray], design: Design, classes: Sequence[int]
) -> Iterator[FailedCheck]:
    """Fail for pairs of columns whose equal rows are far more than chance gives, and share a label.

    `shared` numbers the values of the columns that have many, and whose rows share them.
    """
    chance = {name: _share_of_equal_pairs(groups) for name, groups in shared.items()}
    for first, second in combinations(sorted(chance, key=chance.__getitem__)[:_MOST_PAIRED], 2):
        groups = pd.factorize(shared[first].astype(np.int64) * 2**32 + shared[second])[0]
        if _share_of_equal_pairs(groups) < _BEYOND_CHANCE * chance[first] * chance[second]:
            continue
        agreement = _agreement(groups, design, classes, 0.8)
        if agreement >= _ALIKE_IN_PAIRS:
            yield _identifies_customers([first, second], agreement)


def _share_of_equal_pairs(groups: np.ndarray) -> float:
    """Give the chance that two rows are in one group."""
    counts = np.bincount(groups).astype(np.float64)
    return float(counts @ (counts - 1)) / len(groups) ** 2


def _gives_label_away(name: str, auc: float) -> FailedCheck:
    """Make the failed check for a column that predicts the label alone."""
    return FailedCheck(
        "leak",
        name,
        f"This column alone gives the label away, with an AUC of {auc:.3f}. It may be known only "
        "after the outcome, or number the rows of a table that is sorted by the label.",
        f"Leave it out with {option('drop', name)}. If it is an id, name it with {option('id')}; "
        f"if it undoes a thinning of one class, with {option('weight')}.",
    )


def _identifies_customers(names: Sequence[str], agreement: float) -> FailedCheck:
    """Make the failed check for columns whose equal rows nearly always share a label."""
    columns = " and ".join(map(shown, names))
    return FailedCheck(
        "leak",
        names[0],
        f"Rows that are equal in {columns} share their label {agreement:.0%} of the time, as one "
        "customer's rows do. The forest would learn the customers by heart.",
        f"Name the column that says whose row it is with {option('id')}, so that each customer is "
        f"tested as a stranger. If the column follows from the outcome, use {option('drop')}.",
    )
