"""The columns that scoring can add: a file for each kind, in the order of the output."""

from calibration.worker.added_columns.base import AddedColumns
from calibration.worker.added_columns.grade import Grade
from calibration.worker.added_columns.leaves import Leaves
from calibration.worker.added_columns.predictions import Predictions
from calibration.worker.added_columns.reasons import Reasons

KINDS: tuple[type[AddedColumns], ...] = (Predictions, Grade, Leaves, Reasons)
