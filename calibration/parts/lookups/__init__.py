"""Inputs of the forest that are looked up by category: rates, or another library's counters.

A forest numbers its inputs with the model's features first, and the looked-up ones after them.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from calibration.features import Feature


class Lookup(Protocol):
    """The stage between the features and the forest. It numbers its own inputs from 0."""

    @property
    def sources(self) -> Sequence[tuple[int, ...]]:
        """For each input, the indices of the features that it comes from."""

    def features_needed(self, wanted: Sequence[int]) -> set[int]:
        """Give the indices of the features that `look_up` reads for the `wanted` inputs."""

    def look_up(
        self, features: Sequence[Feature], values: Mapping[int, np.ndarray], wanted: Sequence[int]
    ) -> list[np.ndarray]:
        """Give the `wanted` inputs of some rows, from their features' `values` by index."""

    def validate(self, features: Sequence[Feature]) -> None:
        """Raise a ValueError if the tables, as read from a file, could not be used safely."""


def all_inputs(
    lookup: Lookup | None, features: Sequence[Feature], matrix: np.ndarray
) -> list[np.ndarray]:
    """Give every looked-up input of a matrix of rows x features."""
    if lookup is None:
        return []
    return lookup.look_up(features, dict(enumerate(matrix.T)), range(len(lookup.sources)))
