"""Judge whether one slip stands between some rows and the inputs that a forest was trained on.

At each split, training sent a known share of its rows to the right. The given rows that go the
other way, beyond what chance allows, are *strays*. Real drift makes strays too, so they alone stop
nothing. A slip is believed where undoing it puts most of them back. Unless the table then differs
in no other way, the scores must fit the labels clearly better too.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy import stats

from calibration.checks import FailedCheck
from calibration.importers.base import ImportedForest
from calibration.importers.checks.replay import Replay, count_replayed_trees

FITS_BETTER = "The rows fit the forest far better"
CLEARLY = 3.0  # standard errors
MOST_STRAYS_LEFT = 1 / 3  # of the strays, once a slip is undone
_LEAST_STRAYS = 0.04  # of the rows at one feature's splits, to look for a slip there
_NO_DRIFT = 0.003  # of the rows at all splits
_FEWEST_ROWS = 200  # a smaller table would show no drift in any case
_MOST_SUSPECTS = 4

# The numbers that some features would have without a slip, by the features' indexes.
Mended = Mapping[int, np.ndarray]


class Proof(Enum):
    """What it takes to believe in a slip. The more it resembles real drift, the more it takes."""

    NONE = auto()
    COUNTS = auto()  # undoing it puts most of its features' strays back
    COUNTS_OF_ALL = auto()  # that, and no strays are left at other features; or else `LABELS`
    LABELS = auto()  # it puts the strays back, and the scores then fit the labels clearly better


class Fit(NamedTuple):
    """How some rows fit the forest."""

    visits: np.ndarray  # for each feature: the rows that reach its splits
    strays: np.ndarray  # for each feature: the strays among those
    scores: np.ndarray  # `(K, n)`, of the replayed trees

    def stray_share(self, features: list[int] | slice = slice(None)) -> float:
        """Give the share of split visits that go another way than in training, beyond chance."""
        return self.strays[features].sum() / max(self.visits[features].sum(), 1)


class Trial:
    """A few thousand rows on which slips are undone. `matrix` is rows x features of numbers."""

    def __init__(self, imported: ImportedForest, matrix: np.ndarray, label: np.ndarray) -> None:
        self.features = imported.features
        self.forest = imported.forest
        self.matrix = matrix
        self.replay = Replay(imported, 0, count_replayed_trees(self.forest, len(matrix)))
        indexes = range(len(self.features))
        self.numbers = [index for index in indexes if self.features[index].kind == "number"]

        # A split on a looked-up input counts for the first feature behind it.
        sources = imported.lookup.sources if imported.lookup else []
        feature_of_input = np.array([*indexes, *(features[0] for features in sources)])
        self._feature_of_split = feature_of_input[self.replay.forest.feature]
        used = set(self.forest.used_features()).union(*sources)
        self.used_features = [index for index in indexes if index in used]

        # A score's centred rank, times these, has the mean AUC - 1/2.
        n_outputs = self.forest.n_outputs
        codes = np.arange(n_outputs) if n_outputs > 1 else np.array([1])
        events = label == codes[:, None]
        rate = events.mean(axis=1, keepdims=True)
        self._contrasts = (events - rate) / np.maximum(rate * (1 - rate), 1e-9) / n_outputs

        self.as_given = self.fit(matrix)
        has_many = self.as_given.strays > _LEAST_STRAYS * self.as_given.visits
        worst_first = np.argsort(-self.as_given.strays)
        # The features that are searched for slips: those with the most strays.
        self.suspects = worst_first[has_many[worst_first]][:_MOST_SUSPECTS].tolist()

    def failure(self, index: int, evidence: str, cure: str) -> FailedCheck:
        """Make a failure of the check `inputs` on one feature."""
        return FailedCheck("inputs", self.features[index].name, evidence, cure)

    def fit(self, matrix: np.ndarray) -> Fit:
        """Run rows x features through the replayed trees, and count the strays by feature."""
        replay = self.replay
        leaves = replay.leaves(matrix)
        trained = replay.sum_by_node(replay.training_rows(matrix, leaves))
        counted = replay.sum_by_node(replay.count_by_leaf(leaves))
        visits = counted[: replay.n_splits]
        trained_visits = trained[: replay.n_splits] + 1e-9
        share = (trained[replay.right] + 0.5) / (trained_visits + 1)
        # Two standard errors of the difference between the two samples.
        chance = 2 * np.sqrt(visits * share * (1 - share) * (1 + visits / trained_visits))
        strays = np.maximum(np.abs(counted[replay.right] - visits * share) - chance, 0)
        return Fit(
            np.bincount(self._feature_of_split, visits, len(self.features)),
            np.bincount(self._feature_of_split, strays, len(self.features)),
            replay.scores(leaves),
        )

    def fit_with(self, mended: Mended) -> Fit:
        """Replay the rows with some of their columns replaced."""
        matrix = self.matrix.copy(order="F")
        for index, column in mended.items():
            matrix[:, index] = column
        return self.fit(matrix)

    def auc_terms(self, fit: Fit) -> np.ndarray:
        """Give an `(n,)` term for each row. Their mean is the AUC minus one half."""
        ranks = stats.rankdata(fit.scores, axis=1) / len(self.matrix) - 0.5
        terms = (ranks * self._contrasts).sum(axis=0)
        if len(fit.scores) == 1 and terms.mean() < 0:  # either of two classes may be the event
            return -terms
        return terms

    def auc_gain(self, fit: Fit) -> tuple[float, float]:
        """Give the gain in AUC over the rows as given, and the same in standard errors."""
        gains = self.auc_terms(fit) - self.auc_terms(self.as_given)
        return gains.mean(), gains.mean() / max(gains.std() / np.sqrt(len(gains)), 1e-12)

    def shows_no_drift(self, fit: Fit) -> bool:
        """Whether hardly any rows stray, in a table that is large enough to tell."""
        return len(self.matrix) >= _FEWEST_ROWS and fit.stray_share() < _NO_DRIFT

    def is_explained_by(self, mended: Mended, proof: Proof = Proof.COUNTS_OF_ALL) -> bool:
        """Whether the `mended` columns fit the forest so much better as `proof` demands."""
        if proof is Proof.NONE:
            return True
        before, after = self.as_given, self.fit_with(mended)
        features = list(mended)
        share = before.stray_share(features)
        if share < _LEAST_STRAYS or after.stray_share(features) > MOST_STRAYS_LEFT * share:
            return False
        if after.stray_share() >= before.stray_share():
            return False
        _, z_score = self.auc_gain(after)
        if proof is Proof.COUNTS or (proof is Proof.COUNTS_OF_ALL and self.shows_no_drift(after)):
            return z_score > -CLEARLY / 2  # the labels must only not speak against it
        return z_score > CLEARLY
