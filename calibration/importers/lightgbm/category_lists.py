"""Find the columns that a LightGBM model's lists of categories belong to.

LightGBM keeps a list for each category column of pandas, in order, but not which column that was.
It also keeps the range of what it was fed for each feature: codes where there was a list, and else
the values themselves. The placing that explains most of the table's values wins.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.errors import InputError, listed, option
from calibration.features.columns import distinct_values, family
from calibration.importers.base import Categories
from calibration.spelling import spell

_ROWS = 5000
_CLEAR_LEAD = 0.002  # of a column's rows


class _Column:
    """A column of the table, beside what LightGBM recorded of its feature."""

    def __init__(self, values: pa.Array, recorded: str) -> None:
        self.is_unused = recorded == "none"
        self._split_as_categories = not recorded.startswith(("[", "none"))
        numbers = [float(number) for number in re.findall(r"[^][:]+", recorded) if number != "none"]
        self._low, self._high = min(numbers, default=0.0), max(numbers, default=0.0)
        self._type = values.type
        sampled = values.take(np.arange(0, len(values), len(values) // _ROWS + 1))
        counted = sampled.drop_null().value_counts()
        self._texts = pd.Index([spell(value) for value in distinct_values(counted.field(0))])
        self._shares = counted.field(1).to_numpy() / max(len(sampled) - sampled.null_count, 1)
        as_numbers = pd.to_numeric(self._texts, errors="coerce")
        self._has_numbers = bool(as_numbers.notna().any())
        in_range = (as_numbers >= self._low) & (as_numbers <= self._high)
        self._explained_without = self._shares[in_range].sum()

    def gain(self, categories: Sequence[str]) -> float:
        """How much more of the column is explained with this list than with none."""
        explained = self._shares[self._texts.isin(categories)].sum()
        could_be_codes = self._low >= -1 and self._high < len(categories)
        # Words must have a list, even where all are new, as a later period's months are.
        if not could_be_codes or (self._has_numbers and not explained):
            return -np.inf
        gain = explained - self._explained_without
        if pa.types.is_dictionary(self._type):
            return gain + 1
        if family(self._type) == "text":
            return gain + 0.5
        # Values that are their own codes fit either way. Then the kind of split decides.
        are_codes = list(categories) == [str(code) for code in range(len(categories))]
        return gain + 0.01 * (are_codes and self._split_as_categories)


def place_lists(
    lists: Sequence[Sequence[object]], recorded: Sequence[str], table: Mapping[str, pa.Array]
) -> Categories:
    """`recorded` is the model's `feature_infos`. Where two placings fit alike, refuse."""
    if not lists:
        return Categories({})
    columns = [_Column(*pair) for pair in zip(table.values(), recorded, strict=True)]
    spelled = [[spell(value) for value in values] for values in lists]
    gains = np.array([[column.gain(texts) for column in columns] for texts in spelled])
    total, places = _best_placing(gains)
    if total == -np.inf:
        raise _refuse(len(lists), "No placing of them fits this table's values.")
    for number, place in enumerate(places):
        without = gains.copy()
        without[number, place] = -np.inf
        rival_total, rival_places = _best_placing(without)
        doubtful = [place, rival_places[number]]
        if rival_total > total - _CLEAR_LEAD and not all(columns[n].is_unused for n in doubtful):
            names = listed(list(table)[n] for n in doubtful)
            raise _refuse(len(lists), f"The list {listed(lists[number], 5)} fits both of {names}.")
    return Categories(dict(zip(places, lists, strict=True)))


def _best_placing(gains: np.ndarray) -> tuple[float, list[int]]:
    """The rising places, one for each row of `gains`, with the largest sum."""
    totals = gains.copy()
    for number in range(1, len(gains)):
        best_before = np.maximum.accumulate(totals[number - 1])
        totals[number] += np.concatenate([[-np.inf], best_before[:-1]])
    places = [int(totals[-1].argmax())]
    for earlier in totals[-2::-1]:
        places.insert(0, int(earlier[: max(places[0], 1)].argmax()))
    return float(totals[-1].max()), places


def _refuse(n_lists: int, cause: str) -> InputError:
    return InputError(
        f"This LightGBM model lists the categories of {n_lists} pandas columns, "
        f"but not their names. {cause}\n"
        "Give those columns as text or as pandas categories, "
        f"or calibrate a column of the model's scores with {option('score-column')}."
    )
