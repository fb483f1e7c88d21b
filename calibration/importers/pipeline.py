"""What scikit-learn's and Spark ML's pipelines share: folding them, and checking the result."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import pandas as pd

from calibration.errors import InputError, option
from calibration.features.feature import UNSEEN
from calibration.forest.arrays import Forest
from calibration.forest.monotone import evident_directions
from calibration.importers import exactness
from calibration.importers.base import Importer
from calibration.importers.folding import Preprocessing, folded, rounded


class PipelineImporter(Importer):
    may_be_monotone = False

    @abstractmethod
    def _parts(self, matrix: np.ndarray, given: pd.DataFrame) -> tuple[Forest, Preprocessing]:
        """The last step's forest, and all that comes before it. `matrix` has the sample's rows."""

    @abstractmethod
    def _accepted(self, rows: np.ndarray) -> np.ndarray:
        """The rows, with another value in the place of each that the pipeline would fail on."""

    @abstractmethod
    def _scores_of_made_up(self, rows: np.ndarray) -> np.ndarray:
        """What the whole pipeline predicts for rows of leafcal's numbers."""

    def forest(self, matrix: np.ndarray, rows: pd.DataFrame) -> tuple[Forest, Sequence[int]]:
        inner, steps = self._parts(matrix, rows)
        forest = folded(inner, steps)
        forest.validate(matrix.shape[1])
        tried = self._accepted(_probes(forest, steps, matrix))
        exactness.check_scores(
            forest, tried, self._scores_of_made_up(tried), f"{self.kind} pipeline", self.tolerance
        )
        shown = evident_directions(forest) if self.may_be_monotone else []
        directions = [
            way * (size is None) for way, size in zip(shown, steps.n_categories, strict=False)
        ]
        return forest, directions


def _probes(forest: Forest, steps: Preprocessing, matrix: np.ndarray) -> np.ndarray:
    """A category's borders lie between its codes. Some rows also get unseen and special values."""
    rows, random = exactness.probes(forest, matrix), np.random.default_rng(0)
    # LightGBM's own answer at -1e-35 depends on whether the matrix is sparse.
    rows[np.abs(rows) < 1e-30] = 0
    for place, size in enumerate(steps.n_categories):
        if size is not None:
            rows[:, place] = np.ceil(rows[:, place]).clip(UNSEEN, size - 1)
        elif place in steps.narrow:
            rows[:, place] = rounded(rows[:, place], steps.narrow[place])
        odd = steps.special.get(place, ()) if size is None else (UNSEEN,)
        if len(odd):
            chosen = random.random(len(rows)) < 0.05
            rows[chosen, place] = random.choice(odd, chosen.sum())
    return rows


def refuse_step(name: str, known: Sequence[str]) -> InputError:
    return InputError(
        f"leafcal cannot convert the pipeline's step {name}.\nIt takes {', '.join(known)}.\n"
        "For any other, calibrate a column of the pipeline's scores, with "
        f"{option('score-column')}."
    )
