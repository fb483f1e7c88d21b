"""The bounded sample that the driver trains on, and how much of each class it takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import fsum, log
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.measures.labels import LabelCodes
from calibration.parts.record import Sampling

_RARE = 0.1
_GIVEN_ROWS = 5000


@dataclass(frozen=True)
class Sample:
    """Rows with a label and a positive weight.

    `ids` holds each row's `Outcome.names` as text, and `units` its `Outcome.units`; "" for none.
    `label` has the classes' codes, and `rates` the share of each class that was kept. `in_table`
    counts each row's copies in the whole table, where the sample may lack some; and is else 1.

    `left_out` has the columns of some rows that lack a label or a score. Nothing is learnt from
    them, but a night will have their like. They are `left_out_rate` of all such rows.

    Where the outcome has a time, `time` and `left_out_time` hold each row's. Only the second may
    have NaN.
    """

    columns: dict[str, pa.Array]
    label: np.ndarray
    weight: np.ndarray
    ids: np.ndarray
    units: np.ndarray
    classes: LabelCodes
    sampling: Sampling
    rates: np.ndarray
    in_table: np.ndarray
    left_out: pa.Table
    left_out_rate: float
    untouched: pd.DataFrame | None = None  # some of the rows, where they came as a pandas frame
    time: np.ndarray | None = None
    left_out_time: np.ndarray | None = None
    last_time: float | None = None  # that a model of these rows is said to know

    @property
    def correction(self) -> float | tuple[float, ...]:
        """What to add to logits learnt on this sample to make them the population's."""
        if self.classes.names:
            return tuple(np.log(self.rates.min() / self.rates).tolist())
        return log(self.rates[0] / self.rates[1])

    @property
    def absent_classes(self) -> list[str]:
        """Those of several classes that no row has."""
        return [name for code, name in enumerate(self.classes.names) if code not in self.label]

    def as_given(self) -> pd.DataFrame:
        """Give some of the rows, in the user's own types or the nearest that pandas has."""
        if self.untouched is not None:
            return self.untouched
        some = pa.table(self.columns).take(spread_over(len(self.label)))
        # As floats, long whole numbers with gaps would lose digits.
        return some.to_pandas(date_as_object=False, types_mapper={pa.int64(): pd.Int64Dtype()}.get)

    def population_weight(self) -> np.ndarray:
        """Give the weights under which the sample stands for the whole table."""
        return np.asarray(self.weight / self.rates[self.label])

    def all_times(self) -> np.ndarray:
        """Give the times of the sample's rows, and then of those that are `left_out`."""
        assert self.time is not None
        assert self.left_out_time is not None
        return np.append(self.time, self.left_out_time)

    def since(self, start: float) -> Self:
        """Give the rows, and those `left_out`, from a time on. The rates and counts stay."""
        assert self.time is not None
        assert self.left_out_time is not None
        is_kept, of_left_out = self.time >= start, self.left_out_time >= start
        return replace(
            self,
            columns={name: column.filter(is_kept) for name, column in self.columns.items()},
            label=self.label[is_kept],
            weight=self.weight[is_kept],
            ids=self.ids[is_kept],
            units=self.units[is_kept],
            in_table=self.in_table[is_kept],
            time=self.time[is_kept],
            left_out=self.left_out.filter(of_left_out),
            left_out_time=self.left_out_time[of_left_out],
            untouched=None,
        )

    def with_left_out(self) -> pa.Table:
        """Give the columns of the sample's rows, and then of those that are `left_out`."""
        return pa.concat_tables([pa.table(self.columns), self.left_out], promote_options="default")

    def feed_weights(self) -> tuple[np.ndarray, float]:
        """Give the weights under which the rows, and each one `left_out`, stand for a night's feed.

        A night counts rows. So the user's weight counts only if it is the same throughout each
        class, as when it undoes thinning, and not if it is an amount such as a loan's size.
        """
        of_class = np.zeros(self.classes.count)
        of_class[self.label] = self.weight
        undoes_thinning = np.allclose(self.weight, of_class[self.label], rtol=1e-6, atol=0)
        weight = self.weight if undoes_thinning else np.ones(len(self.weight))
        rows = np.bincount(self.label, minlength=self.classes.count) / self.rates
        mean_weight = np.average(of_class, weights=rows) if undoes_thinning else 1.0
        return weight / self.rates[self.label], float(mean_weight) / self.left_out_rate

    @property
    def positive_share(self) -> float:
        """The positives' share of the population, of two classes."""
        weight = self.population_weight()
        return fsum(weight[self.label == 1]) / fsum(weight)

    def with_base_rate(self, base_rate: float) -> Self:
        """Take the table for a thinned sample of a population with this share of positives."""
        share = self.positive_share
        kept = np.array([(1 - share) / (1 - base_rate), share / base_rate])
        return replace(self, rates=self.rates * kept)


def spread_over(n_rows: int) -> np.ndarray:
    """Give the indices of at most 5,000 rows at even steps, which `Sample.as_given` takes."""
    return np.arange(0, n_rows, n_rows // _GIVEN_ROWS + 1)


def quotas(rows: Sequence[int], max_rows: int) -> list[int]:
    """Give the number of rows to take of each class.

    The classes have equal rates, but a rare one is kept whole, up to an equal part of the sample.

    >>> quotas([900, 100], 100), quotas([5000, 20, 980, 4000], 1000)
    ([90, 10], [363, 20, 326, 291])
    """
    quota, total = list(rows), sum(rows)
    if total <= max_rows:
        return quota
    room, waiting = max_rows, total
    for done, code in enumerate(sorted(range(len(rows)), key=lambda code: (rows[code], -code))):
        if rows[code] / total < _RARE:
            quota[code] = min(rows[code], max(room // (len(rows) - done), 1))
        else:
            quota[code] = max(round(rows[code] / waiting * room), 1)
        room, waiting = room - quota[code], waiting - rows[code]
    return quota
