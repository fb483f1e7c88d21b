"""Turn leafcal's numbers back into a column of the type that the user gives a pipeline.

The type decides the result: a scaler computes float32 beside int8 in single precision, and an
encoder finds a date only among dates.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionDtype

from calibration.features import as_arrow
from calibration.features.arrow_columns import distinct_values
from calibration.importers.folding import rounded
from calibration.limits import LARGEST
from calibration.spelling import spell

_NEARLY_WHOLE = 0.01  # more than single precision can move a 16-bit number


@dataclass(frozen=True)
class GivenColumn:
    """One of a pipeline's columns, in the form in which the user gives it."""

    dtype: np.dtype | ExtensionDtype
    categories: list[object] | None  # the value of each code, or None for a number
    missing: object  # what the pipeline takes for a missing value
    as_objects: bool  # whether it must get Python objects, and not floats

    @property
    def float_type(self) -> np.dtype:
        """The type of float in which the column reaches the steps: its own, or else a double."""
        dtype = self.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            dtype = dtype.categories.dtype
        dtype = getattr(dtype, "numpy_dtype", dtype)  # behind one of pandas' own types
        if dtype in (np.float16, np.float32):
            return np.dtype(dtype)
        return np.dtype(np.float64)

    @property
    def is_narrow_integer(self) -> bool:
        """Whether it holds flags or integers that, beside a narrow float, get its precision."""
        if self.categories is not None or not isinstance(self.dtype, np.dtype):
            return False
        return self.dtype.kind in "iub" and self.dtype.itemsize <= 2

    def nearest_integers(self, values: np.ndarray) -> np.ndarray:
        """Round and clip numbers to those that a narrow integer column can hold. NaN becomes 0."""
        whole = np.nan_to_num(values).round()
        if self.dtype.kind == "b":
            return whole.clip(0, 1)
        return whole.clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)

    def can_hold(self, values: np.ndarray) -> np.ndarray:
        """Say for each number whether the column's own type can hold it."""
        if not self.is_narrow_integer:
            return np.ones(len(values), dtype=bool)
        return np.abs(self.nearest_integers(values) - values) < _NEARLY_WHOLE

    def series(self, values: np.ndarray, *, widened: bool = False) -> pd.Series:
        """Turn leafcal's numbers or codes into such a column.

        With `widened`, narrow integers become doubles, as pandas makes them to hold a NaN.
        """
        if self.categories is not None:
            codes = np.nan_to_num(values, nan=-2).astype(int)
            return self._values_by_code(self.categories).take(codes)
        if self.is_narrow_integer and not widened:
            return pd.Series(self.nearest_integers(values).astype(self.dtype))
        column = pd.Series(rounded(values.clip(-LARGEST, LARGEST), self.float_type))
        if self.as_objects:
            column = column.astype(object)
        if self.float_type != np.float64 and isinstance(self.dtype, ExtensionDtype):
            column = column.astype("Float32")
        if self.missing is np.nan:
            return column
        return column.where(column.notna(), self.missing)

    def _values_by_code(self, known: list[object]) -> pd.Series:
        """List the known values, then a missing one for code -2, and an unseen one for code -1."""
        times = [value for value in known if isinstance(value, pd.Timestamp)]
        if times and len(times) == len(known):
            return pd.Series([*times, pd.NaT, max(times) + pd.Timedelta(days=1)])
        if not all(isinstance(value, int | float | np.number) for value in known):
            return pd.Series([*known, self.missing, "\0unseen"], dtype=object)
        unseen = 2 * max(map(abs, cast(list[float], known)), default=0) + 2
        # Doubles would round a long whole number.
        dtype = object if self.as_objects or unseen >= 2**53 else self.float_type
        return pd.Series([*known, self.missing, unseen], dtype=dtype)


def category_text(value: object, column_type: pa.DataType) -> str:
    """Spell one of an encoder's values as a column of this type would spell it."""
    if isinstance(value, str):
        return value
    if pa.types.is_dictionary(column_type):
        column_type = column_type.value_type
    column = pd.Series([value])
    if column_type == pa.float32() and isinstance(value, float | np.floating):
        column = column.astype(np.float32)
    return spell(distinct_values(as_arrow(column))[0])
