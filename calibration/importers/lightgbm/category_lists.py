"""Find the columns that a LightGBM model's lists of categories belong to.

LightGBM keeps a list for each category column of pandas, in order, but not which column that was.
It also keeps the range of what it was fed for each feature: codes where there was a list, and else
the values themselves. The matching of lists to columns that explains most of the values wins.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.errors import InputError, listed
from calibration.features.arrow_columns import distinct_values, family
from calibration.importers.base import Categories, Columns, refusal
from calibration.spelling import spell

_SAMPLED_ROWS = 5000
_CLEAR_LEAD = 0.002  # of a column's rows


def match_lists(
    lists: Sequence[Sequence[object]] | None, feature_infos: Sequence[str], table: Columns
) -> Categories:
    """Match each of a model's lists of categories to a column, or refuse where two fit alike."""
    if not lists:
        return Categories({})
    spelled = [[spell(value) for value in values] for values in lists]
    columns = zip(table.values(), feature_infos, strict=True)
    gains = np.column_stack([_gains(spelled, column, info) for column, info in columns])
    total, matching = _best_matching(gains)
    if total == -np.inf:
        raise _unmatched(len(lists), "No placing of them fits this table's values.")
    for number, column in enumerate(matching):
        without = gains.copy()
        without[number, column] = -np.inf
        rival_total, rival_matching = _best_matching(without)
        rivals = [column, rival_matching[number]]
        is_any_used = any(feature_infos[index] != "none" for index in rivals)
        if is_any_used and rival_total > total - _CLEAR_LEAD:
            names = listed(list(table)[index] for index in rivals)
            raise _unmatched(
                len(lists), f"The list {listed(lists[number], 5)} fits both of {names}."
            )
    return Categories(dict(zip(matching, lists, strict=True)))


def _gains(lists: list[list[str]], column: pa.Array, info: str) -> list[float]:
    """Say for each list how much more of a column it explains than no list does; or minus infinity.

    `info` is LightGBM's record of the feature: `[low:high]`, codes joined by colons, or `none`.
    """
    numbers = [float(text) for text in re.findall(r"[^][:]+", info) if text != "none"]
    low, high = min(numbers, default=0.0), max(numbers, default=0.0)
    is_split_as_category = not info.startswith(("[", "none"))

    sample = column.take(np.arange(0, len(column), len(column) // _SAMPLED_ROWS + 1)).drop_null()
    counts = sample.value_counts()
    texts = pd.Index([spell(value) for value in distinct_values(counts.field(0))])
    shares = counts.field(1).to_numpy() / max(len(sample), 1)
    values = pd.to_numeric(texts, errors="coerce")
    explained_by_range = shares[(values >= low) & (values <= high)].sum()

    gains = []
    for categories in lists:
        explained = shares[texts.isin(categories)].sum()
        gain = explained - explained_by_range
        could_be_codes = low >= -1 and high < len(categories)
        # Words must have a list, even where all are new, as a later period's months are.
        if not could_be_codes or (not explained and values.notna().any()):
            gain = -np.inf
        elif pa.types.is_dictionary(column.type):
            gain += 1
        elif family(column.type) == "text":
            gain += 0.5
        elif is_split_as_category and categories == list(map(str, range(len(categories)))):
            gain += 0.01  # values that are their own codes fit either way, so the split decides
        gains.append(gain)
    return gains


def _best_matching(gains: np.ndarray) -> tuple[float, list[int]]:
    """Choose rising columns, one for each row of `gains`, with the largest sum. Give that too."""
    # `totals[n, c]` is the best sum of the lists up to n, where list n takes column c.
    totals = gains.copy()
    for number in range(1, len(gains)):
        best_before = np.maximum.accumulate(totals[number - 1])
        totals[number] += np.append(-np.inf, best_before[:-1])
    matching: list[int] = []
    end = gains.shape[1]
    for row in totals[::-1]:
        end = int(row[: max(end, 1)].argmax())
        matching.insert(0, end)
    return totals[-1].max(), matching


def _unmatched(n_lists: int, cause: str) -> InputError:
    """Make the error for lists that cannot be matched to columns."""
    return refusal(
        f"This LightGBM model lists the categories of {n_lists} pandas columns, "
        f"but not their names. {cause}",
        "Give those columns as text or as pandas categories",
    )
