"""What an importer must do, and what the importers share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.errors import InputError, counted, listed, option
from calibration.features import Feature
from calibration.forest.arrays import Forest
from calibration.importers import library_of
from calibration.logits import from_logits, to_outputs
from calibration.parts.lookups import Lookup


class Categories(NamedTuple):
    """The values behind the codes, by the feature's place.

    At the `assumed` places the model stores none, and they are those of the table's own column.
    """

    values: Mapping[int, Sequence[object]]
    assumed: Sequence[int] = ()


class LeafSizes(NamedTuple):
    """What a model remembers of the training rows in each leaf.

    `rows` counts them, or with `are_hessians` adds up their p(1 - p). `by_class` has their weights
    as leaves x classes, where the leaves hold shares of the classes and not steps of boosting.
    `drawn` is the number of rows that each tree drew with replacement, if it did.
    """

    rows: np.ndarray
    are_hessians: bool = False
    by_class: np.ndarray | None = None
    drawn: float | None = None


@dataclass(frozen=True)
class Converted:
    """A fitted model in the neutral form, and the library's own answers to check it by.

    `score` takes a matrix, or a frame of the user's own columns under the stored names.
    `categories` takes the features' columns, and gives the values behind those that are coded.
    `name_form` is what the library does to a column's name before it stores it. `monotone` has
    each feature's constraint, and is None where the model may have lost them. `outputs` are the
    places of the forest's classes among the model's own, which may list some that training lacked.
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
    leaf_sizes: LeafSizes | None = None
    outputs: slice | list[int] = field(default_factory=lambda: slice(None))

    def of_outputs(self, classes: Sequence[object]) -> list[object]:
        """Give those of the model's classes that the forest scores."""
        if isinstance(self.outputs, slice) or not classes:
            return list(classes)
        return [classes[place] for place in self.outputs]


@dataclass(frozen=True)
class ImportedForest:
    """A converted forest that reads the user's own features, with what the checks need to know."""

    features: Sequence[Feature]
    forest: Forest
    directions: Sequence[int]  # of the features' monotone constraints
    leaf_sizes: LeafSizes
    lookup: Lookup | None
    importer: "Importer"


class Importer(ABC):
    """A fitted model of another library, on its way to the neutral form. Call these in order.

    Scores are those of the second of two classes, or classes x rows for `n_outputs` of them. A
    booster has no `classes`, as it does not know them.
    """

    kind: str
    n_outputs: int
    classes: Sequence[object] = ()
    known_columns: Sequence[str] = ()  # the features' names, where no table is needed to tell
    known_texts: Sequence[str] = ()  # those whose exact text counts
    lookup: Lookup | None = None  # known once there is a forest
    leaf_sizes: LeafSizes | None = None
    assumed_categories: Sequence[int] = ()  # the places of features, as in `Categories`
    has_names = True  # for its features, which it else knows by position
    notes: Sequence[str] = ()
    tolerance = 1e-9

    def _convert(self, model: Any) -> Converted:
        return library_of(model).convert(model)

    @abstractmethod
    def columns(self, offered: Sequence[str]) -> list[str]:
        """The features' names, given the table's columns that have no other role."""

    @abstractmethod
    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        """The features, given their columns of the sample."""

    @abstractmethod
    def forest(self, matrix: np.ndarray, rows: pd.DataFrame) -> tuple[Forest, Sequence[int]]:
        """The forest, checked on made-up rows; and the direction of each monotone feature.

        `matrix` has the sample's features as numbers, and `rows` some of the user's own.
        """

    @abstractmethod
    def own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        """What the original gives the user's rows."""

    def convert(
        self, features: Sequence[Feature], matrix: np.ndarray, rows: pd.DataFrame
    ) -> ImportedForest:
        """Convert the model, and check the result against it on made-up rows."""
        forest, directions = self.forest(matrix, rows)
        sizes = self.leaf_sizes or LeafSizes(np.zeros(forest.n_leaves))
        return ImportedForest(features, forest, directions, sizes, self.lookup, self)

    def known_codes(self, place: int, feature: Feature) -> np.ndarray:
        """Give the codes of those of a feature's categories that training had."""
        return np.arange(len(feature.categories))

    def rows_by_category(self, matrix: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Give each row's group, and groups x classes of training rows, for each such tally."""
        return []


MARGIN_NOTE = (
    "This forest gives a margin and not a probability, as with a loss of your own: its score is "
    "taken to be the sigmoid of the margin, or for several classes the softmax."
)


def as_scores(predicted: Any) -> np.ndarray:
    """Turn a library's probabilities, for each row or as rows x classes, into `(K, n)`."""
    return to_outputs(np.atleast_2d(np.asarray(predicted).T))


def of_margins(margins: Any) -> np.ndarray:
    """Turn a library's margins, for each row or as rows x classes, into `(K, n)` scores."""
    return to_outputs(from_logits(np.atleast_2d(np.asarray(margins, np.float64).T)))


def left_out_notes(n_left_out: int, n_kept: int) -> list[str]:
    if not n_left_out:
        return []
    return [
        f"The forest records an early stop, so its first {counted(n_kept, 'tree')} are used and "
        f"the {n_left_out:,} after them are left out. To use all, clear its best_iteration."
    ]


def by_position(
    n_features: int, offered: Sequence[str], named: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The columns of a model that has no names, and a note unless the user has named them."""
    columns = list(named or offered)
    if len(columns) != n_features:
        raise InputError(
            f"The forest knows its {n_features} features by position only, and "
            f"{'it was given' if named else 'the table offers'} {len(columns)}: "
            f"{listed(columns)}.\n"
            f"Name them in training order, with {option('features')}."
        )
    note = (
        f"The forest has no names for its features, so they are taken in the table's order: "
        f"{listed(columns, len(columns))}."
    )
    return columns, [] if named else [note]


def refuse_features() -> InputError:
    return InputError(
        f"{option('features')} names the columns of a forest that has no names, and this source of "
        "scores has its own.\nLeave it out, and rename the table's columns if they differ."
    )
