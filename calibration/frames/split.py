"""Which rows are held out. Both engines follow this rule, and so choose the same rows.

A row is held out if the first 32 bits of the MD5 of `seed:key` lie below the share, where the key
is its unit's. MD5 is the one hash that Python and every Spark share, and that leaves no trace of
consecutive ids.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from calibration.spelling import SEPARATOR

# The engines spell some numbers differently. So in content, a number stands as
# floor(fmod(number * SCALE, MODULUS)), which both compute exactly.
SCALE, MODULUS = 2.0**30, 2.0**52 - 47
_MOST_GROUPS, _MOST_VALUES = 100_000, 2_000_000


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
