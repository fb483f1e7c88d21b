"""What a Python worker does with each batch of Arrow arrays, on either route."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from calibration.model.scorer import Scorer
from calibration.worker.drift import Watch

_MOST_MODELS = 8
_loaded: dict[str, Scorer] = {}


@dataclass(frozen=True)
class BatchScorer:
    """Travels to the workers. `carrier` is the scorer, or a broadcast that holds it.

    Where there is a `watch`, an accumulator, each batch's totals are added to it.
    """

    model_id: str
    carrier: Any
    leaves: bool = False
    watch: Any = None
    edges: tuple[float, ...] = ()

    @property
    def scorer(self) -> Scorer:
        """Loaded and laid out once in each worker, when its first rows arrive."""
        if self.model_id not in _loaded:
            if len(_loaded) == _MOST_MODELS:
                del _loaded[next(iter(_loaded))]
            _loaded[self.model_id] = getattr(self.carrier, "value", self.carrier)
        return _loaded[self.model_id]

    def __call__(self, arrays: Sequence[pa.Array], n_rows: int) -> dict[str, pa.Array]:
        """Score the used features' arrays. Any after those are ignored."""
        scorer = self.scorer
        encoded = [feature.encode(own) for feature, own in zip(scorer.used, arrays, strict=False)]
        values = [own for own, _ in encoded]
        score, probability = scorer.predict(values, n_rows)
        if self.watch is not None:
            self.watch.add(Watch.of(probability, self.edges, values, [new for _, new in encoded]))
        scored = {
            "score": pa.array(score, from_pandas=True),
            "probability": pa.array(probability, from_pandas=True),
        }
        if self.leaves:
            leaves = scorer.leaves(values, n_rows)
            starts = np.arange(n_rows + 1, dtype=np.int32) * leaves.shape[1]
            scored["leaves"] = pa.ListArray.from_arrays(starts, leaves.ravel())
        return scored


def added_columns(leaves: bool) -> dict[str, str]:
    """The names and Spark types of what scoring adds."""
    return {"score": "double", "probability": "double"} | (
        {"leaves": "array<int>"} if leaves else {}
    )
