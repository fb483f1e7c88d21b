"""One column of a scikit-learn pipeline, from leafcal's numbers back to the user's own type.

The type decides the result: a scaler computes float32 beside int8 in single precision, and an
encoder finds a date only among dates.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.features import as_arrow
from calibration.features.columns import distinct_values
from calibration.importers.folding import rounded
from calibration.limits import LARGEST
from calibration.spelling import spell

_NEARLY_WHOLE = 0.01  # more than single precision can move a 16-bit number


@dataclass(frozen=True)
class GivenColumn:
    """`known` has a category's values, by code, and is None for a number."""

    dtype: Any
    known: list[Any] | None
    missing: Any = np.nan
    as_objects: bool = False

    @property
    def _plain_dtype(self) -> np.dtype[Any]:
        """pandas' own types reach scikit-learn's steps as numpy's."""
        dtype = getattr(getattr(self.dtype, "categories", None), "dtype", self.dtype)
        plain = getattr(dtype, "numpy_dtype", dtype)
        return plain if isinstance(plain, np.dtype) else np.dtype(object)

    @property
    def narrow_float(self) -> np.dtype[Any] | None:
        plain = self._plain_dtype
        return plain if plain.kind == "f" and plain.itemsize < 8 else None

    @property
    def is_narrow_whole(self) -> bool:
        """Beside a narrow float, such a column is computed in that float's precision."""
        is_numpys = isinstance(self.dtype, np.dtype) and self.known is None
        return is_numpys and self.dtype.kind in "iub" and self.dtype.itemsize <= 2

    def nearest(self, values: np.ndarray) -> np.ndarray:
        """The numbers that a narrow whole type can hold."""
        is_flag = self.dtype.kind == "b"
        low, high = (0, 1) if is_flag else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        return np.asarray(np.nan_to_num(values).round().clip(low, high))

    def fits(self, values: np.ndarray) -> np.ndarray:
        if not self.is_narrow_whole:
            return np.ones(len(values), dtype=bool)
        return np.asarray(np.abs(self.nearest(values) - values) < _NEARLY_WHOLE)

    def of(self, values: np.ndarray, *, widened: bool = False) -> pd.Series:
        """With `widened`, narrow whole numbers become doubles, as pandas makes them for a NaN."""
        if self.known is not None:
            return self._choices(self.known).take(np.nan_to_num(values, nan=-2).astype(int))
        if self.is_narrow_whole and not widened:
            return pd.Series(self.nearest(values).astype(self.dtype))
        values = rounded(values.clip(-LARGEST, LARGEST), self.narrow_float or np.float64)
        column = pd.Series(values, dtype=object if self.as_objects else None)
        if self.narrow_float and pd.api.types.is_extension_array_dtype(self.dtype):
            column = column.astype("Float32")
        return column if self.missing is np.nan else column.where(column.notna(), self.missing)

    def _choices(self, known: list[Any]) -> pd.Series:
        """The known values, a missing one and an unseen one."""
        if known and all(isinstance(value, pd.Timestamp) for value in known):
            return pd.Series([*known, pd.NaT, max(known) + pd.Timedelta(days=1)])
        are_numbers = all(isinstance(value, int | float | np.number) for value in known)
        unseen = 2 * max(map(abs, known), default=0) + 2 if are_numbers else "\0unseen"
        # Doubles would round a long whole number.
        as_floats = are_numbers and self.missing is not None and unseen < 2**53  # type: ignore[operator]
        dtype = (self.narrow_float or float) if as_floats and not self.as_objects else object
        return pd.Series([*known, self.missing, unseen], dtype=dtype)


def category_text(value: Any, held: pa.DataType) -> str:
    """An encoder's value, spelt as a column of this type would spell it."""
    if isinstance(value, str):
        return value
    held = held.value_type if pa.types.is_dictionary(held) else held
    is_single = held == pa.float32() and isinstance(value, float | np.floating)
    (read,) = distinct_values(as_arrow(pd.Series([value], dtype=np.float32 if is_single else None)))
    return spell(read)
