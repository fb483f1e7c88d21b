"""What scikit-learn's and Spark ML's pipelines share: folding them, and checking the result."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from calibration.errors import InputError
from calibration.features import Feature
from calibration.features.feature import UNSEEN
from calibration.forest.arrays import Forest
from calibration.forest.monotone import evident_directions
from calibration.importers import exactness
from calibration.importers.base import ImportedForest, Importer, refusal
from calibration.importers.folding import Preprocessing, fold_preprocessing, rounded


class PipelineImporter(Importer):
    """Imports a forest together with the steps before it. A `matrix` is rows x features."""

    @abstractmethod
    def _make_acceptable(self, matrix: np.ndarray) -> np.ndarray:
        """Replace each value that the pipeline would fail on with one that it takes."""

    @abstractmethod
    def _predict(self, matrix: np.ndarray) -> np.ndarray:
        """Ask the whole pipeline for its `(K, n)` scores of rows of leafcal's numbers."""

    def _fold(
        self, features: Sequence[Feature], inner: Forest, steps: Preprocessing, matrix: np.ndarray
    ) -> ImportedForest:
        """Fold the steps into the pipeline's `inner` forest, and check it on made-up rows."""
        forest = fold_preprocessing(inner, steps)
        forest.validate(len(features))
        tried = self._make_acceptable(_made_up_rows(forest, steps, matrix))
        kind = f"{self.kind} pipeline"
        exactness.check_scores(forest, tried, self._predict(tried), kind, self.trees.tolerance)

        # Any constraints were on the inputs, so the folded trees must show those on the features.
        directions = []
        if self.trees.monotone is None or any(self.trees.monotone):
            for direction, domain in zip(evident_directions(forest), steps.domains, strict=False):
                directions.append(direction if domain.n_categories is None else 0)
        return self._imported(features, forest, directions)


def _made_up_rows(forest: Forest, steps: Preprocessing, matrix: np.ndarray) -> np.ndarray:
    """Make up rows on the borders that lie in each feature's domain, some with special values."""
    rows = exactness.made_up_rows(forest, matrix)
    # LightGBM's own answer at -1e-35 depends on whether the matrix is sparse.
    rows[np.abs(rows) < 1e-30] = 0
    random = np.random.default_rng(0)
    for column, domain in zip(rows.T, steps.domains, strict=True):
        if domain.n_categories is None:
            column[:] = rounded(column, domain.dtype)
            special = domain.special
        else:  # a category's borders lie between its codes
            column[:] = np.ceil(column).clip(UNSEEN, domain.n_categories - 1)
            special = [UNSEEN]
        if special:
            is_chosen = random.random(len(rows)) < 0.05
            column[is_chosen] = random.choice(special, is_chosen.sum())
    return rows


def refuse_step(name: str, known: Iterable[str]) -> InputError:
    """Make the error for a step that cannot be folded. `known` names those that can."""
    return refusal(
        f"leafcal cannot convert the pipeline's step {name}.\nIt takes {', '.join(known)}."
    )
