"""The interface that each library's module fills in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from calibration.errors import InputError, counted, option, shown, suggestion
from calibration.features import Feature
from calibration.forest.arrays import Forest

MOST_ROUNDS = 1000
PATIENCE = 40


class Rows(NamedTuple):
    """A matrix of rows x features, with NaN for a missing value, and labels of 0 and 1."""

    matrix: np.ndarray
    label: np.ndarray
    weight: np.ndarray | None

    def take(self, rows: np.ndarray) -> "Rows":
        weight = None if self.weight is None else self.weight[rows]
        return Rows(self.matrix[rows], self.label[rows], weight)


@dataclass(frozen=True)
class ForestCandidates:
    """Unfitted estimators to choose among. With `patience`, each stops early on held-out rows.

    `folds_at_once` is for estimators that use one thread.
    """

    kind: str
    estimators: Sequence[Any]
    patience: int | None = None
    folds_at_once: bool = False


class Categories(NamedTuple):
    """The values behind the codes, by the feature's place, and what was assumed to find them."""

    values: Mapping[int, Sequence[object]]
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Converted:
    """A fitted model in the neutral form, and the library's own answers to check it by.

    `score` takes a matrix, or a frame of the user's own columns under the stored names.
    `categories` takes the features' columns, and gives the values behind those that are coded.
    `name_form` is what the library does to a column's name before it stores it. `monotone` has
    each feature's constraint, and is None where the model may have lost them.
    """

    kind: str
    forest: Forest
    score: Callable[[Any], np.ndarray]
    leaves: Callable[[np.ndarray], np.ndarray] | None  # None where the library does not tell them
    n_features: int
    names: Sequence[str] | None
    categories: Callable[[Mapping[str, pa.Array]], Categories]
    name_form: Callable[[str], str] = str
    tolerance: float = 1e-9
    takes_missing: bool = True
    monotone: Sequence[int] | None = ()
    notes: Sequence[str] = ()


class Library(Protocol):
    def candidates(
        self, kind: str, params: Mapping[str, Any], seed: int, n_rows: int
    ) -> ForestCandidates:
        """leafcal's defaults for a sample of this size, under the user's settings."""

    def as_given(self, estimator: Any, seed: int) -> ForestCandidates:
        """A user's estimator, as it is."""

    def fit(
        self, estimator: Any, rows: Rows, features: Sequence[Feature], stop: tuple[Rows, int] | None
    ) -> int | None:
        """Fit in place. Given rows to stop on and a patience, give the best number of rounds."""

    def convert(self, model: Any) -> Converted:
        """Read a fitted estimator or booster."""


MARGIN_NOTE = (
    "This forest gives a margin and not a probability, as with a loss of your own: its score is "
    "taken to be the sigmoid of the margin."
)


def left_out_notes(n_left_out: int, n_kept: int) -> list[str]:
    if not n_left_out:
        return []
    return [
        f"The forest records an early stop, so its first {counted(n_kept, 'tree')} are used and "
        f"the {n_left_out:,} after them are left out. To use all, clear its best_iteration."
    ]


def canonical(params: Mapping[str, Any], known: Mapping[str, str], kind: str) -> dict[str, Any]:
    """Put each setting under its one name. `known` maps every name and alias to that name."""
    found: dict[str, Any] = {}
    for name, value in params.items():
        if name not in known:
            raise InputError(
                f"Unknown setting {shown(name)} in {option('forest.params')} for {kind}.\n"
                + suggestion(str(name), known)
            )
        earlier = found.setdefault(known[name], value)
        if earlier is not value and not np.array_equal(earlier, value):
            raise InputError(
                f"The setting {shown(known[name])} is given twice, under two of its names.\n"
                "Keep one of them."
            )
    return found
