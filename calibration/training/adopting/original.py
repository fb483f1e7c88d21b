"""Hold an adopted model to the original's own scores, on the user's own rows.

The checks in `exactness` make their rows from leafcal's numbers, so they cannot see a column that
leafcal reads otherwise than the original does.
"""

import logging
from collections.abc import Callable

import numpy as np
import pandas as pd

from calibration.errors import counted, first_line
from calibration.model import Model, parts_of
from calibration.outages import is_outage
from calibration.training import exactness

_log = logging.getLogger("leafcal")


def check(
    model: Model, rows: pd.DataFrame, ask: Callable[[pd.DataFrame], np.ndarray], tolerance: float
) -> None:
    """An original may fail on unseen or missing values. It is then asked about the other rows."""
    parts = parts_of(model)
    is_seen, is_filled = np.ones((2, len(rows)), dtype=bool)
    for feature in parts.scorer.features:
        if feature.name in rows:
            is_missing = rows[feature.name].isna().to_numpy()
            is_seen &= is_missing | ~np.isnan(
                feature.without_unseen(feature.read(rows[feature.name]))
            )
            is_filled &= ~is_missing
    cause = "none is free of unseen and missing values"
    for taken in filter(np.any, (np.ones(len(rows), dtype=bool), is_seen, is_seen & is_filled)):
        try:
            expected = ask(rows[taken])
        except Exception as error:  # each library has its own classes
            if is_outage(error):
                raise
            cause = first_line(error)
            continue
        gaps = np.abs(model.predict(rows[taken])["score"].to_numpy() - expected)
        if n_astray := int((~(gaps <= tolerance)).sum()):
            raise exactness.refuse(
                parts.record.forest,
                f"its own scores differ in {n_astray:,} of {counted(len(gaps))} of this table, "
                f"by up to {gaps.max():.1e}. Check that the columns have their types of training",
            )
        return
    _log.warning(
        "The original model could not score this table's rows (%s), so the conversion was checked "
        "on made-up rows alone.",
        cause,
    )
