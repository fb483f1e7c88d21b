"""A feature's values cut into numbered slices, and a run of slices in words."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from calibration.features import Feature
from calibration.model.spread import CategorySpread, Spread


@dataclass(frozen=True)
class Slicing:
    """Ranges of a number, or the commonest categories and then the rest. The last is missing."""

    feature: Feature
    spread: Spread

    @property
    def size(self) -> int:
        spread = self.spread
        return len(spread.codes if isinstance(spread, CategorySpread) else spread.fine_edges) + 2

    def slices(self, values: np.ndarray) -> np.ndarray:
        is_missing = np.isnan(values)
        if isinstance(self.spread, CategorySpread):
            by_code = np.full(len(self.feature.categories) + 1, self.size - 2, dtype=np.uint8)
            by_code[list(self.spread.codes)] = np.arange(self.size - 2)
            found = by_code[np.where(is_missing, -1, values).astype(np.int64)]
        else:
            found = np.zeros(len(values), dtype=np.uint8)
            values = values.astype(np.float64, copy=False)
            for edge in self.spread.fine_edges:  # quicker than a search among so few
                found += values > edge
        found[is_missing] = self.size - 1
        return found

    def runs(self) -> list[tuple[int, int]]:
        """The first and last slice of each run that is worth trying."""
        if isinstance(self.spread, CategorySpread):
            return [(place, place) for place in range(self.size)]
        top = self.size - 2
        ranges = [(first, last) for first in range(top + 1) for last in range(first, top + 1)]
        return [*ranges, (top + 1, top + 1)]

    def rule(self, first: int, last: int) -> str:
        name, spread = self.feature.name, self.spread
        if first == self.size - 1:
            is_mixed = self.feature.kind == "category" and not self.feature.keeps_unseen
            return f"{name} is missing or new to the model" if is_mixed else f"{name} is missing"
        if isinstance(spread, CategorySpread):
            if first == len(spread.codes):
                return f"{name} is a rare or new value"
            return f"{name} = '{self.feature.categories[spread.codes[first]]}'"
        lower = [f"{name} > {self._edge(spread.fine_edges[first - 1])}"] if first else []
        upper = [f"{name} <= {self._edge(edge)}" for edge in spread.fine_edges[last : last + 1]]
        return " and ".join(lower + upper) or f"{name} is not missing"

    def _edge(self, edge: float) -> str:
        if self.feature.kind == "time" and -719_162 < edge < 2_932_896:  # the years 1 to 9999
            return f"'{datetime(1970, 1, 1) + timedelta(days=edge):%Y-%m-%d %H:%M:%S}'"
        return np.format_float_positional(edge, trim="-")
