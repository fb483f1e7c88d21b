"""Which rows are held out. Both engines follow this rule, and so choose the same rows.

A row is held out if the first 32 bits of the MD5 of `seed:key` lie below the share, where the key
is its unit's. MD5 is the one hash that Python and every Spark share, and that leaves no trace of
consecutive ids. A part of an earlier split has only some of the digests, so it takes the next seed.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, Self

import pandas as pd
from scipy.special import bdtr, bdtrc

from calibration import names
from calibration.engines import Frame, refuse_stream
from calibration.engines.owners import owner_column, warn_of_rounded
from calibration.errors import InputError, option
from calibration.measures.units import Copies, likeliest_label
from calibration.spelling import SEPARATOR

# The engines spell some numbers differently. So in content, a number stands as
# floor(fmod(number * SCALE, MODULUS)), which both compute exactly.
SCALE, MODULUS = 2.0**30, 2.0**52 - 47
_MOST_GROUPS, _MOST_VALUES = 100_000, 2_000_000
_MOST_SEEDS = 20
_BY_CHANCE = 1e-5  # a share that is less likely than this betrays an earlier split
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class SplitRule:
    """`content` has the columns that tell two rows apart. Nested and binary ones do not count.

    As text, each of a row's values that is not missing stands as `SEPARATOR place=value`.
    """

    share: float
    ids: Sequence[str]
    label: str | None
    content: Sequence[str]
    seed: int
    weight: str | None = None
    ignored: Sequence[str] = ()  # columns that are not to be read

    @property
    def bound(self) -> str:
        """Eight hex digits. A digest that sorts before them is held out."""
        return f"{min(round(self.share * 2**32), 2**32 - 1):08x}"

    def dealt_fairly(self, count_held: Callable[[Self], tuple[int, int]]) -> Self:
        """Give the rule with the first seed, from its own, that holds out about its share.

        `count_held` gives the number of units that a rule holds out, and the number of all.
        """
        for seed in range(self.seed, self.seed + _MOST_SEEDS):
            rule = replace(self, seed=seed)
            held, units = count_held(rule)
            chance = min(bdtr(held, units, self.share), bdtrc(held - 1, units, self.share))
            if chance > _BY_CHANCE:
                return rule
            _log.info("These rows are one part of a split by the seed %s: taking the next", seed)
        raise InputError(
            f"These rows are one part of {_MOST_SEEDS} splits by the seeds from {self.seed} on.\n"
            f"Give another {option('seed')}."
        )

    def is_feature(self, name: str) -> bool:
        return name not in (self.label, self.weight, *self.ids)

    @property
    def tally_size(self) -> int:
        """How many lines of the table's tally decide: the first by their group's MD5 and label."""
        return min(_MOST_GROUPS, _MOST_VALUES // max(len(self.content), 1))

    def values_of(self, tally: pd.DataFrame) -> pd.DataFrame:
        """The features of each of those lines, whose `group` has them as text."""
        parts = (text.split(SEPARATOR) for text in tally["group"])
        names = {str(place): name for place, name in enumerate(self.content)}
        values = pd.DataFrame([dict(part.partition("=")[::2] for part in row) for row in parts])
        return values.filter(list(names)).rename(columns=names)


class EqualRows(NamedTuple):
    """A table's first lines of `units.tally_of`, and whether some equal rows lack an id."""

    tally: pd.DataFrame
    lack_ids: bool


def split(
    frame: Frame,
    share: float,
    ids: Sequence[str],
    label: str | None,
    seed: int,
    *,
    weight: str | None = None,
    ignored: Sequence[str] = (),
) -> tuple[Any, Any]:
    """Rows that differ only in the `ignored` columns, or in a saved index, count as equal."""
    refuse_stream(frame)
    columns = frame.columns
    ids = names.find_all(columns, ids, "id")
    warn_of_rounded(frame, ids)
    owner = owner_column(frame, ids) or ids
    unread = [name for name in columns if names.has(ignored, name) or name in {*ids} - {*owner}]
    content = [name for name in columns if name not in unread and not names.is_saved_index(name)]
    names.find_all(content, content, "table's")  # refuses a name that stands twice
    rule = SplitRule(
        share=float(share),
        ids=owner,
        label=None if label is None else names.find(columns, label, "label"),
        content=sorted(content, key=names.folded),
        seed=int(seed),
        weight=names.find(columns, weight, "weight")
        if weight and names.has(columns, weight)
        else None,
        ignored=unread,
    )
    # Each side has `equal_rows`, and `split`, in which each row's own key decides but for copies.
    engine = "pandas" if isinstance(frame.table, pd.DataFrame) else "spark"
    side = import_module(f"calibration.engines.split_on_{engine}")
    return side.split(frame, *_with_copies(partial(side.equal_rows, frame), rule))


def _with_copies(
    equal_rows: Callable[[SplitRule], EqualRows | None], rule: SplitRule
) -> tuple[SplitRule, Copies | None]:
    """The rule, perhaps with a column in the label's place, and what to make of equal rows."""
    label_is_sure = rule.label is not None
    equal = equal_rows(rule)
    if equal and not label_is_sure:
        members = equal.tally["ids"] + equal.tally["no_id"]
        if (label := likeliest_label(rule.values_of(equal.tally), members)) is not None:
            rule = replace(rule, label=label)
            equal = equal_rows(rule)
    if not equal:
        return rule, None
    values = rule.values_of(equal.tally.drop_duplicates("group"))
    copies = Copies.of(equal.tally, values, label_is_sure=label_is_sure)
    return rule, copies if equal.lack_ids or copies.across_ids else None
