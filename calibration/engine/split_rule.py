"""Which rows are held out. Both engines follow this rule, and so choose the same rows.

A row's *key* is its id as text or, where it has none, its content. The row is held out if the
first 32 bits of the MD5 of `seed:key` lie below the share. MD5 is the one hash that Python and
every Spark share, and that leaves no trace of consecutive ids.
"""

from collections.abc import Sequence
from dataclasses import dataclass

# The engines spell some numbers differently. So in content, a number stands as
# floor(fmod(number * SCALE, MODULUS)), which both compute exactly.
SCALE, MODULUS = 2.0**30, 2.0**52 - 47


@dataclass(frozen=True)
class SplitRule:
    """`content` has the columns that tell two rows apart. Nested and binary ones do not count."""

    share: float
    ids: Sequence[str]
    content: Sequence[str]
    seed: int

    @property
    def bound(self) -> str:
        """Eight hex digits. A digest that sorts before them is held out."""
        return f"{min(round(self.share * 2**32), 2**32 - 1):08x}"
