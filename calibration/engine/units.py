"""Who counts as one: the rule for the holdout, the folds, the rates and the measures of chance.

A *unit* is the rows of an id, or those that share a label's join keys, or the copies of a row. A
forest that has seen one row of a unit knows much about the others' labels, so a unit is never
parted. Rows can also be equal by chance, where the features have few combinations. New rows will
be equal to them too, so each is a unit by itself.

The labels tell the two apart: copies agree, and rows that are equal by chance often do not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from calibration.values.keys import SEPARATOR

SMALL_GROUP = 10  # equal rows, from which alone a forest learns little that would last
OCCURRENCE = f"{SEPARATOR}#"  # stands before the number of a row among its equals
_FEW_GROUPS = 50  # of so few, a holdout could not spare a whole large one
# Parting copies flatters a model, while joining a few strangers costs little.
_MOSTLY, _NEARLY_ALWAYS = 0.6, 0.9
_MANY_COPIED = 0.1  # of the rarer class
_FEW_TELLING = 5  # groups, which prove nothing about a column that may not be the label


@dataclass(frozen=True)
class Copies:
    """Which of a table's groups of rows with equal features are copies of one row.

    The methods take a `tally`: for each `group` and `label`, the number of `rows`, of distinct
    `ids`, and of rows with `no_id`.
    """

    small: bool = True
    large: bool = False
    across_ids: bool = False  # the copies were given ids of their own, as after oversampling

    @classmethod
    def of(cls, tally: pd.DataFrame) -> Self:
        return cls._by_least_agreement([tally], fewest_telling=1)

    @classmethod
    def of_unlabelled(cls, tally: pd.DataFrame, values: pd.DataFrame) -> Self:
        """Any of the columns of fewest `values` may be the label, so copies must agree in each."""
        n_values = values.nunique()
        varying = n_values[n_values > 1]
        hashes = values.apply(pd.util.hash_pandas_object, index=False)
        whole = hashes.to_numpy(np.uint64).sum(axis=1)
        tallies = [
            tally.assign(group=whole - hashes[name].to_numpy(), label=values[name].fillna(""))
            for name in varying.index[varying == varying.min()]
        ]
        fewest_telling = _FEW_TELLING if len(tally) >= _FEW_GROUPS else 1
        return cls._by_least_agreement(tallies or [tally], fewest_telling)

    @classmethod
    def _by_least_agreement(cls, tallies: Sequence[pd.DataFrame], fewest_telling: int) -> Self:
        evidence = pd.DataFrame([_evidence(tally, fewest_telling) for tally in tallies])
        least = evidence.min()
        if least["groups"] < _FEW_GROUPS:
            return cls(small=bool(least["all"] >= _NEARLY_ALWAYS))
        return cls(
            small=not least["all"] < _MOSTLY,
            large=bool(least["large"] >= _NEARLY_ALWAYS),
            across_ids=bool(
                least["of_ids"] >= _NEARLY_ALWAYS and evidence["copied"].max() > _MANY_COPIED
            ),
        )


def tally_of(features: np.ndarray, label: np.ndarray, ids: np.ndarray) -> pd.DataFrame:
    """`features` is equal where the rows' features are. An id of "" is no id."""
    code = np.where(ids == "", np.nan, pd.factorize(ids)[0])
    rows = pd.DataFrame({"group": features, "label": label, "id": code, "no_id": ids == ""})
    counts = {"rows": ("id", "size"), "ids": ("id", "nunique"), "no_id": ("no_id", "sum")}
    return rows.groupby(["group", "label"], sort=False).agg(**counts).reset_index()


def unit_codes(ids: np.ndarray) -> np.ndarray:
    """A number for each row's unit, where copies are not looked for. A row with no id is alone."""
    return np.where(ids == "", len(ids) + np.arange(len(ids)), pd.factorize(ids)[0])


def unit_keys(
    ids: np.ndarray, features: np.ndarray, content: np.ndarray, copies: Copies
) -> np.ndarray:
    """A text for each row, which the rows of a unit share.

    A row that stands alone has its id or, with none, its `content`. Copies take the text of their
    *head*: the one whose id has most rows, and of those the first in alphabetical order.
    spark/engine/splitting.py says the same in Spark's expressions.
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
    order = ranked.sort_values(["rows", "key"], ascending=[False, True]).index.to_numpy()
    rank = pd.Series(np.argsort(order))
    head = rank.mask(
        are_copies & (~has_id | copies.across_ids), rank.groupby(group).transform("min")
    )
    head = head.mask(has_id, head.groupby(id_code).transform("min"))  # an id is never parted
    return np.asarray(keys[order[head]])


def _evidence(tally: pd.DataFrame, fewest_telling: int) -> dict[str, float]:
    """How often a row of a rarer class has the same label as its equals. NaN is no evidence."""
    tally = tally[tally["label"] != ""]
    group, distinct = pd.factorize(tally["group"])
    label = pd.factorize(tally["label"], sort=True)[0]
    rows = np.bincount(group, tally["rows"])
    # Oversampling can make any class the largest, so each group has one vote.
    votes = np.bincount(label, tally["rows"] / rows[group], minlength=1)
    is_rarer = label != votes.argmax()

    def agreement(members: pd.Series, among: np.ndarray | bool = True) -> float:
        size, alike = np.bincount(group, members), np.zeros(len(distinct))
        np.maximum.at(alike, group[is_rarer], members.to_numpy()[is_rarer])
        telling = (size > 1) & (alike > 0) & among
        shares = (alike[telling] - 1) / (size[telling] - 1)
        return float(shares.mean()) if len(shares) >= fewest_telling else np.nan

    members, rarer_ids = tally["ids"] + tally["no_id"], tally["ids"][is_rarer]
    return {
        "groups": len(distinct),
        "all": agreement(members),
        "large": agreement(members, among=rows > SMALL_GROUP),
        "of_ids": agreement(tally["ids"]),
        "copied": rarer_ids[rarer_ids > 1].sum() / max(rarer_ids.sum(), 1),
    }
