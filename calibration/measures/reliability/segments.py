"""The segments that some lines or rows fall in, and what a report calls them."""

import json
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration import limits
from calibration.errors import shown
from calibration.measures.states import factorize
from calibration.spelling import spell

Values = tuple[str | None, ...]  # of a segment in each of its columns, as they are spelt


def by_segment(table: pa.Table, columns: Sequence[str]) -> dict[Values, np.ndarray]:
    """Give the indices of each segment's lines, from the table's `segment:COLUMN`."""
    texts = {}
    for column in columns:
        index, values = factorize(table[f"segment:{column}"])
        spelt = [None if value is None else spell(value) for value in values]
        texts[column] = np.array(spelt, dtype=object)[index]
    lines = pd.DataFrame(texts, dtype=object)  # pandas 3 would turn None into NaN
    groups = lines.groupby(list(texts), dropna=False).indices
    return {tuple(texts[name][index[0]] for name in texts): index for index in groups.values()}


def titles(segments: Sequence[Values]) -> dict[Values, str | None]:
    """Name the segments of one segmentation, in a report's order. A lone null is None, and last.

    >>> list(titles([("b", None), ("a", "1")]).values())
    ['a,1', 'b,']
    """
    names: dict[Values, str | None] = {}
    for values in segments:
        names[values] = None if values == (None,) else ",".join(value or "" for value in values)
    if len(set(names.values())) < len(names):  # as with null beside "", or commas in the values
        names = {values: json.dumps(values, ensure_ascii=False) for values in segments}
    return dict(sorted(names.items(), key=lambda item: (item[1] is None, item[1])))


def check_count(columns: Sequence[str], count: int, over: str | None) -> None:
    """Refuse a segmentation with too many segments. `over` is the column of periods."""
    what = "periods" if list(columns) == [over] else "segments"
    way_out = "Use a coarser column, or group its values first."
    limits.check(count, limits.SEGMENTS, f"{what} of {shown(','.join(columns))}", way_out)
