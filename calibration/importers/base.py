"""What an importer must do, what it gives, and what the libraries' modules share.

A *feature* is one of the user's own columns, and an *input* is what a forest's splits read. They
are the same for a forest alone. In a pipeline, each input is computed from one feature.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.errors import InputError, counted, listed, option
from calibration.features import Feature
from calibration.forest.arrays import Forest
from calibration.logits import from_logits, to_outputs
from calibration.parts.lookups import Lookup

Json = dict[str, Any]  # an object in a library's own model file
Columns = Mapping[str, pa.Array]  # a sample of each feature by its name, in the features' order
Table: TypeAlias = np.ndarray | pd.DataFrame  # rows x columns, as a library takes them

MARGIN_NOTE = (
    "This forest gives a margin and not a probability, as with a loss of your own: its score is "
    "taken to be the sigmoid of the margin, or for several classes the softmax."
)


class Categories(NamedTuple):
    """The values behind the codes of each input that is a category, by the input's index.

    For the `assumed` inputs the model stores none, so they are those of the table's own column.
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


@dataclass(frozen=True, kw_only=True)
class Trees:
    """A library's trees in the neutral form, and what the library records about them."""

    kind: str
    forest: Forest
    n_features: int  # how many inputs the library takes
    leaf_sizes: LeafSizes | None = None
    tolerance: float = 1e-9  # by how much our scores may differ from the library's
    monotone: Sequence[int] | None = ()  # each input's direction; None if it may have been lost
    notes: Sequence[str] = ()
    # Which of the model's classes the forest scores, where it also lists some that training lacked.
    scored_classes: list[int] | None = None


@dataclass(frozen=True, kw_only=True)
class Converted(Trees):
    """Converted trees that the library can also run, so that they can be checked against it.

    `score` gives the library's `(K, n)` scores, for a matrix or for a frame with the stored
    `names`. `leaves` gives its own numbers for the rows' leaves, if it can tell them.
    `categories` finds the inputs that the library codes itself, given a sample of each.
    """

    score: Callable[[Table], np.ndarray]
    leaves: Callable[[np.ndarray], np.ndarray] | None
    names: Sequence[str] | None
    name_form: Callable[[str], str] = str  # what the library does to a name before it stores it
    categories: Callable[[Columns], Categories] = lambda columns: Categories({})
    takes_missing: bool = True


@dataclass(frozen=True)
class ImportedForest:
    """A converted forest that reads the user's own features, with what the checks need to know."""

    features: Sequence[Feature]
    forest: Forest
    directions: Sequence[int]  # of the features' monotone constraints
    leaf_sizes: LeafSizes | None
    has_names: bool  # whether the original knows its features by name, and not by position
    assumed_categories: Sequence[int]  # the features whose categories the original did not store
    # The rest are for CatBoost's categories. The mappings are by the feature's index.
    lookup: Lookup | None = None
    known_codes: Mapping[int, np.ndarray] = field(default_factory=dict)  # those that training had
    # Training rows, as codes x classes. The last row is zeros, for all other values.
    category_counts: Mapping[int, np.ndarray] = field(default_factory=dict)


class Importer(ABC):
    """A fitted model of another library, on its way to the neutral form.

    Call `columns`, `features` and `convert` once each, in that order: each uses what the one before
    has learnt of the table. A booster has no `classes`, as it does not know them.
    """

    known_columns: Sequence[str] = ()  # the features' names, where no table is needed to tell
    known_texts: Sequence[str] = ()  # those of them whose exact text counts
    _assumed_categories: Sequence[int] = ()

    def __init__(self, trees: Trees, classes: Sequence[object], has_names: bool = True) -> None:
        self.trees = trees
        self.kind = trees.kind
        self.notes = list(trees.notes)
        self.has_names = has_names
        self.classes = classes
        if classes and trees.scored_classes:
            self.classes = [classes[index] for index in trees.scored_classes]

    def columns(self, offered: Sequence[str]) -> list[str]:
        """Name the features, given the table's columns that have no other role."""
        return list(self.known_columns)

    @abstractmethod
    def features(self, sampled: Columns) -> Sequence[Feature]:
        """Decide how each feature is read, given a sample of the `columns`."""

    @abstractmethod
    def convert(
        self, features: Sequence[Feature], matrix: np.ndarray, rows: pd.DataFrame
    ) -> ImportedForest:
        """Convert the model, and check the result against it on made-up rows.

        `matrix` is a sample as the features' numbers, and `rows` are some as the user gave them.
        """

    @abstractmethod
    def own_scores(self, rows: pd.DataFrame, features: Sequence[Feature]) -> np.ndarray:
        """Ask the original model for its `(K, n)` scores of the user's rows."""

    def _imported(
        self, features: Sequence[Feature], forest: Forest, directions: Sequence[int]
    ) -> ImportedForest:
        """Bundle a converted forest with what the checks need to know of the original model."""
        return ImportedForest(
            features,
            forest,
            directions,
            self.trees.leaf_sizes,
            self.has_names,
            self._assumed_categories,
        )

    def _columns_by_position(self, n_columns: int, offered: Sequence[str]) -> list[str]:
        """Name the columns of a model that has no names: as the user listed them, or as offered."""
        columns = list(self.known_columns or offered)
        if len(columns) != n_columns:
            origin = "it was given" if self.known_columns else "the table offers"
            raise InputError(
                f"The forest knows its {n_columns} features by position only, and "
                f"{origin} {len(columns)}: {listed(columns)}.\n"
                f"Name them in training order, with {option('features')}."
            )
        if not self.known_columns:
            self.notes.append(
                "The forest has no names for its features, so they are taken in the table's "
                f"order: {listed(columns, len(columns))}."
            )
        return columns


def as_scores(probabilities: object, classes: list[int] | None = None) -> np.ndarray:
    """Turn a library's probabilities, one for each row or rows x classes, into `(K, n)` scores.

    `classes` chooses some of the classes, as `Trees.scored_classes` does.
    """
    by_class = np.atleast_2d(np.asarray(probabilities).T)
    if classes:
        by_class = by_class[classes]
    return to_outputs(by_class)


def scores_of_margins(margins: object) -> np.ndarray:
    """Turn a library's margins, one for each row or rows x classes, into `(K, n)` scores."""
    return to_outputs(from_logits(np.atleast_2d(np.asarray(margins, np.float64).T)))


def booster_notes(n_grown: int, n_kept: int, gives_margin: bool) -> list[str]:
    """Tell the user if a booster's output is a margin, or if an early stop leaves trees out."""
    notes = []
    if gives_margin:
        notes.append(MARGIN_NOTE)
    if n_grown != n_kept:
        notes.append(
            f"The forest records an early stop, so its first {counted(n_kept, 'tree')} are used "
            f"and the {n_grown - n_kept:,} after them are left out. To use all, clear its "
            "best_iteration."
        )
    return notes


def refusal(cause: str, way_out: str = "") -> InputError:
    """Make the error for a model that cannot be converted. Its scores can always be calibrated.

    `cause` is a whole sentence, and `way_out` a first suggestion, with no full stop.
    """
    start = f"{way_out}, or calibrate" if way_out else "Calibrate"
    return InputError(f"{cause}\n{start} a column of its scores, with {option('score-column')}.")


def unsupported(model: object) -> InputError:
    """Make the error for an object that is no forest of a kind that leafcal knows."""
    return InputError(
        f"leafcal cannot convert a {type(model).__name__}.\n"
        "It takes classifiers of LightGBM, XGBoost and CatBoost, and scikit-learn's random "
        "forests, ExtraTrees and AdaBoost.\n"
        "calibrate also takes scikit-learn's gradient boosting, and pipelines.\n"
        f"For any other model, calibrate a column of its scores, with {option('score-column')}."
    )


def refuse_features() -> InputError:
    """Make the error for a list of features that is given with a model that has its own names."""
    return InputError(
        f"{option('features')} names the columns of a forest that has no names, and this source of "
        "scores has its own.\nLeave it out, and rename the table's columns if they differ."
    )
