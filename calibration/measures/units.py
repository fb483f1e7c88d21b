"""Who counts as one: the rule for the holdout, the folds, the rates and the measures of chance.

A *unit* is the rows of an id, or those that share a label's join keys, or the copies of a row. A
forest that has seen one row of a unit knows much about the others' labels, so a unit is never
parted. Rows can also be equal by chance, where the features have few combinations. New rows will
be equal to them too, so each is a unit by itself.

Two things tell them apart. Copies agree in their labels, and rows that are equal by chance often
do not. And chance makes rows equal only where each feature's values are shared by many.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from calibration.spelling import SEPARATOR

SMALL_GROUP = 10  # equal rows, from which alone a forest learns little that would last
OCCURRENCE = f"{SEPARATOR}#"  # stands before the number of a row among its equals
FEW_GROUPS = 50  # of so few, a holdout could not spare a whole large one
# Parting copies flatters a model, while joining a few strangers costs little.
_MOSTLY, _NEARLY_ALWAYS = 0.6, 0.9
_MANY_COPIED = 0.1  # of the rarer class
_BEYOND_CHANCE = 1000  # times as many equal rows as unrelated features would give
_FEW_COPIES = 3
_FEW_MERGED = 0.05  # of the repeated rows


@dataclass(frozen=True)
class Copies:
    """Which of a table's groups of rows with equal features are one unit.

    Their *agreement* is how often a row of the rarer class has the label of its equals. They are
    *beyond chance* if equal 1,000 times as often as unrelated features would make them.

    - Groups of up to 10 are units if agreement is 60%, or two or more features are equal beyond
      chance, or the table is one of counts, with each combination and label once.
    - Larger groups need an agreement of 90%.
    - Rows under different ids need that, and must be beyond chance. An id is never parted.
    - Among fewer than 50 distinct rows, only small groups are units, at an agreement of 90%.
    """

    small: bool = True
    large: bool = False
    across_ids: bool = False  # the copies were given ids of their own, as after oversampling

    @classmethod
    def of(cls, tally: pd.DataFrame, values: pd.DataFrame, *, label_is_sure: bool = True) -> Self:
        """Judge a table's equal rows from its `tally_of`.

        `values` has the features of each `group`, in any order. Unless the `label_is_sure`, it is
        only `likeliest_label`'s guess.
        """
        groups = _Groups(tally[tally["label"] != ""])
        members = groups.tally["ids"] + groups.tally["no_id"]
        if len(values) < FEW_GROUPS:
            return cls(small=groups.agreement(members) >= _NEARLY_ALWAYS)
        is_beyond_chance = _is_beyond_chance(tally, values)
        # One column alone, such as a shop, is always all that its group has in common.
        is_one_customer = is_beyond_chance and (values.nunique(dropna=False) > 1).sum() > 1
        is_table_of_counts = tally["rows"].max() == 1
        ids = groups.tally["ids"]
        rarer_ids = ids[groups.is_rarer]
        return cls(
            small=bool(
                is_one_customer or is_table_of_counts or not groups.agreement(members) < _MOSTLY
            ),
            large=groups.agreement(members, among=groups.rows > SMALL_GROUP) >= _NEARLY_ALWAYS,
            across_ids=bool(
                is_beyond_chance
                and groups.agreement(ids) >= _NEARLY_ALWAYS
                and rarer_ids[rarer_ids > 1].sum() > _MANY_COPIED * rarer_ids.sum()
                and (label_is_sure or ids.median() <= _FEW_COPIES)
            ),
        )


def likeliest_label(values: pd.DataFrame, rows: pd.Series) -> str | None:
    """Guess the label column, among those with the fewest distinct values.

    It is the one in which otherwise equal rows most often differ. Where none do, it is the one that
    best tells which rows were repeated. `values` has distinct rows, which stand `rows` times each.
    """
    n_values = values.nunique()
    varying = n_values[n_values > 1]
    hashes = values.apply(pd.util.hash_pandas_object, index=False)
    whole = hashes.to_numpy(np.uint64).sum(axis=1)

    def evidence(name: str) -> tuple[int, float]:
        merged = len(values) - len(np.unique(whole - hashes[name].to_numpy()))
        if merged <= _FEW_MERGED * (rows > 1).sum():
            merged = 0
        share_repeated = (rows > 1).groupby(hashes[name]).mean()
        return merged, float(np.ptp(share_repeated))

    return max(varying.index[varying == varying.min()], key=evidence, default=None)


def tally_of(features: np.ndarray, label: np.ndarray, ids: np.ndarray) -> pd.DataFrame:
    """Count the `rows`, distinct `ids`, and rows with `no_id`, by `group` and `label`.

    `features` is equal where the rows' features are, and names the group. An id of "" is no id.
    """
    code = np.where(ids == "", np.nan, pd.factorize(ids)[0])
    rows = pd.DataFrame({"group": features, "label": label, "id": code, "no_id": ids == ""})
    counts = {"rows": ("id", "size"), "ids": ("id", "nunique"), "no_id": ("no_id", "sum")}
    return rows.groupby(["group", "label"], sort=False).agg(**counts).reset_index()


def unit_codes(ids: np.ndarray) -> np.ndarray:
    """Number each row's unit by its id, without looking for copies. A row with no id is alone."""
    return np.where(ids == "", len(ids) + np.arange(len(ids)), pd.factorize(ids)[0])


def unit_keys(
    ids: np.ndarray, features: np.ndarray, content: np.ndarray, copies: Copies
) -> np.ndarray:
    """Give each row a text, which the rows of a unit share.

    A row that stands alone has its id or, with none, its `content`. Copies take the text of their
    *head*: the one whose id has most rows, and of those the shortest and first in order.
    split_on_spark.py says the same in Spark's expressions.
    """
    has_id = ids != ""
    keys = np.where(has_id, ids, content)
    if has_id.all() and not copies.across_ids:
        return keys
    group = pd.factorize(features)[0]
    size = np.bincount(group)[group]
    are_copies = np.where(size > SMALL_GROUP, copies.large, copies.small) & (size > 1)

    by_chance = pd.Series(keys)[~has_id & ~are_copies & (size > 1)]
    number = by_chance.groupby(by_chance, sort=False).cumcount() + 1
    later = number.index[number > 1]
    keys[later] += OCCURRENCE + number[later].to_numpy().astype(str).astype(object)
    if not are_copies.any():
        return keys

    id_code = pd.factorize(ids)[0]
    ranked = pd.DataFrame({"rows": np.bincount(id_code)[id_code] * has_id, "key": keys})
    ranked = ranked.assign(rows=-ranked["rows"], length=ranked["key"].str.len())
    order = ranked.sort_values(["rows", "length", "key"]).index.to_numpy()
    rank = pd.Series(np.argsort(order))
    head = rank.mask(
        are_copies & (~has_id | copies.across_ids), rank.groupby(group).transform("min")
    )
    head = head.mask(has_id, head.groupby(id_code).transform("min"))  # an id is never parted
    return np.asarray(keys[order[head]])


class _Groups:
    """The groups of equal rows in a tally: their `rows`, and which lines are of a rarer class."""

    def __init__(self, tally: pd.DataFrame) -> None:
        self.tally, self._group = tally, pd.factorize(tally["group"])[0]
        self.rows = np.bincount(self._group, tally["rows"])
        label = pd.factorize(tally["label"], sort=True)[0]
        # Oversampling can make any class the largest, so each group has one vote.
        votes = np.bincount(label, tally["rows"] / self.rows[self._group], minlength=1)
        self.is_rarer = label != votes.argmax()

    def agreement(self, members: pd.Series, among: np.ndarray | bool = True) -> float:
        """Give how often a member of a rarer class has the label of its equals, or NaN."""
        size, alike = np.bincount(self._group, members), np.zeros(len(self.rows))
        np.maximum.at(alike, self._group[self.is_rarer], members.to_numpy()[self.is_rarer])
        can_tell = (size > 1) & (alike > 0) & among
        shares = (alike[can_tell] - 1) / (size[can_tell] - 1)
        return float(shares.mean()) if len(shares) else np.nan


def _is_beyond_chance(tally: pd.DataFrame, values: pd.DataFrame) -> bool:
    """Say whether rows are equal far more often than groups share all of their single values."""

    def share_of_equal_pairs(counts: pd.Series) -> float:
        counts = counts.astype(float)
        return float(counts @ (counts - 1) / (counts.sum() * (counts.sum() - 1)))

    seen = share_of_equal_pairs(tally.groupby("group", sort=False)["rows"].sum())
    if not seen:
        return False
    by_chance = 1.0
    for _, column in values.items():
        by_chance *= share_of_equal_pairs(column.value_counts(dropna=False))
        if seen > _BEYOND_CHANCE * by_chance:
            return True
    return False
