"""The checks `seen` and `inputs`, for a forest that another library has fitted.

Such a forest comes with no sketch of its rows and no baseline. But its leaves remember how many
training rows reached them, and their values say what those rows' labels were. replay.py runs the
given rows through some of its trees. seen.py fails where they fit that memory too well, and
inputs.py where they fit it far better once one slip is undone.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from calibration.checks import FailedCheck
from calibration.importers.base import ImportedForest
from calibration.importers.checks import seen
from calibration.importers.checks.categories import GivenCategory, check_assumed, check_codes
from calibration.importers.checks.trial import Trial, check_numbers, check_order
from calibration.importers.checks.replay import Adopted

_FEWEST_ROWS = 1000  # among which even a sparse feature has some values


def _adopted(imported: ImportedForest) -> Adopted:
    return Adopted(imported.features, imported.forest, imported.lookup, imported.leaf_sizes)


def check_seen(
    imported: ImportedForest, matrix: np.ndarray, label: np.ndarray
) -> Iterator[FailedCheck]:
    """Fail if rows x features, with the codes of their classes, are those of training."""
    tallies = imported.importer.rows_by_category(matrix)
    return seen.check_seen(_adopted(imported), matrix, label, tallies)


def check_inputs(
    imported: ImportedForest, columns: Sequence[pa.Array], matrix: np.ndarray, label: np.ndarray
) -> Iterator[FailedCheck]:
    """Fail for each slip between some rows and the inputs of the forest's training."""
    trial, importer = Trial(_adopted(imported), matrix, label), imported.importer
    wrong_order = [] if importer.has_names else list(check_order(trial))
    yield from wrong_order
    if wrong_order:
        return
    for place in np.flatnonzero(trial.is_read).tolist():
        if columns[place].null_count == len(columns[place]) >= _FEWEST_ROWS:
            yield FailedCheck(
                "inputs",
                trial.features[place].name,
                "The forest splits on it, but it is missing in every row.",
                "Mend the table, so that it holds what the forest was trained on.",
            )
        elif trial.features[place].kind == "category":
            known = importer.known_codes(place, trial.features[place])
            yield from GivenCategory(trial, place, columns[place], known).check()
    for place in importer.assumed_categories:
        yield from check_assumed(trial, place)
    yield from check_codes(trial)
    yield from check_numbers(trial)
