"""What a report's scan does with each row's time.

The time gives further segments: the row's period, and whether it is later than a model's last fit.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from calibration.timing import Periods

PERIOD = "__leafcal_period"  # the column of segments that numbers the periods


def fitted_column(until: float) -> str:
    """Name the column of segments that is 1 for the rows up to a time, and 0 for later ones."""
    return f"__leafcal_until {until!r}"


@dataclass(frozen=True)
class Timing:
    """How a scan parts the rows by their time.

    Attributes:
        column: The table's column of times.
        periods: None where `over` names the periods.
        fitted_until: The time of the last row that each model was fitted on, by the model's name.
        borders: Those of these times that may have rows on both sides.
    """

    column: str
    periods: Periods | None
    fitted_until: Mapping[str, float] = field(default_factory=dict)
    borders: tuple[float, ...] = ()

    @property
    def segment_columns(self) -> list[str]:
        """The columns of segments that come from the time, and not from the table."""
        of_periods = [] if self.periods is None else [PERIOD]
        return [*of_periods, *map(fitted_column, self.borders)]

    def with_segments(self, batch: pa.Table) -> pa.Table:
        """Add the `segment_columns` to a batch that has `time`. Sampled rows have them already."""
        times = np.asarray(batch["time"])
        added = {
            fitted_column(until): pa.array((times <= until).astype(np.int8))
            for until in self.borders
        }
        if self.periods is not None:
            index = self.periods.index(times).astype(np.int8)
            added[PERIOD] = pa.array(index, mask=index < 0)
        for name, values in added.items():
            if f"segment:{name}" not in batch.column_names:
                batch = batch.append_column(f"segment:{name}", values)
        return batch
