"""A small sketch of the training ids, by which `evaluate` notices rows that a model has seen.

It holds the smallest hashes, which are a fair sample of the ids and reveal none directly.
"""

import heapq
from collections.abc import Iterable

from calibration.spelling import id_hash

SIZE = 256


def sketch(ids: Iterable[str], earlier: Iterable[int] = ()) -> tuple[int, ...]:
    return tuple(heapq.nsmallest(SIZE, {*map(id_hash, filter(None, ids)), *earlier}))


def overlap_warning(met: int, size: int, model: str = "the model") -> str:
    """What to say of rows that hold `met` of the `size` ids of a model's sketch."""
    return (
        f"These rows include about {met / size:.1%} of the ids that {model} was trained on. "
        "Figures on training rows mislead; the same customers in a later period are fine."
    )
