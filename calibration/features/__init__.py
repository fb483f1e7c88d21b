"""Features: their names, kinds and categories, and columns of any source as numbers."""

from calibration.features.arrow_columns import (
    LocalColumn,
    LocalTable,
    as_arrow,
    column_names,
    take_columns,
)
from calibration.features.feature import Feature
from calibration.features.infer import infer

__all__ = [
    "Feature",
    "LocalColumn",
    "LocalTable",
    "as_arrow",
    "column_names",
    "infer",
    "take_columns",
]
