"""The checks `seen` and `inputs`, for a forest that another library has fitted.

Such a forest comes with no sketch of its rows and no baseline. But its leaves remember how many
training rows reached them, and their values say what those rows' labels were. replay.py runs the
given rows through some of its trees.

`seen` fails where the rows fit that memory too well. `inputs` fails where they fit it far better
once one slip is undone: trial.py judges a slip, and order.py, numbers.py and categories.py list the
slips to try.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from calibration.checks import FailedCheck
from calibration.importers.base import ImportedForest
from calibration.importers.checks.categories import CategoryColumn, check_assumed_list
from calibration.importers.checks.numbers import check_codes, check_numbers
from calibration.importers.checks.order import check_column_order
from calibration.importers.checks.seen import check_seen
from calibration.importers.checks.trial import Trial

__all__ = ["check_inputs", "check_seen"]

_FEWEST_ROWS = 1000  # among which even a sparse feature has some values


def check_inputs(
    imported: ImportedForest, columns: Sequence[pa.Array], matrix: np.ndarray, label: np.ndarray
) -> Iterator[FailedCheck]:
    """Fail for each slip that stands between some rows and the inputs of the forest's training.

    `columns` has the rows' features as they were given, `matrix` has them as rows x features of
    numbers, and `label` has the codes of their classes.
    """
    trial = Trial(imported, matrix, label)
    if not imported.has_names:
        failure = check_column_order(trial)
        if failure:
            yield failure
            return  # in a wrong order, every column looks wrong
    for index in trial.used_features:
        feature, column = imported.features[index], columns[index]
        if column.null_count == len(column) >= _FEWEST_ROWS:
            yield trial.failure(
                index,
                "The forest splits on it, but it is missing in every row.",
                "Mend the table, so that it holds what the forest was trained on.",
            )
        elif feature.kind == "category":
            known_codes = imported.known_codes.get(index, np.arange(len(feature.categories)))
            yield from CategoryColumn(trial, index, column, known_codes).check()
    for index in imported.assumed_categories:
        yield from check_assumed_list(trial, index)
    yield from check_codes(trial)
    yield from check_numbers(trial)
