"""The bounded sample that the driver trains on, and how much of each class it takes."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration import limits
from calibration.errors import InputError, counted, option, shown
from calibration.frames import labels
from calibration.frames.labels import Classes, Target
from calibration.model.record import Sampling

_RARE = 0.1
_GIVEN_ROWS = 5000
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class Sample:
    """Rows with a label and a positive weight.

    `ids` holds each row's `Target.names` as text, and `units` its `Target.units`; "" for none.
    """

    columns: dict[str, pa.Array]
    label: np.ndarray
    weight: np.ndarray
    ids: np.ndarray
    units: np.ndarray
    classes: Classes
    sampling: Sampling
    untouched: pd.DataFrame | None = None  # some of the rows, where they came as a pandas frame

    @property
    def correction(self) -> float:
        """What to add to a logit learnt on this sample to make it the population's."""
        return math.log(self.sampling.negative_rate / self.sampling.positive_rate)

    def as_given(self) -> pd.DataFrame:
        """Some of the rows, in the user's own types or the nearest that pandas has."""
        if self.untouched is not None:
            return self.untouched
        some = pa.table(self.columns).take(spread_over(len(self.label)))
        # As floats, long whole numbers with gaps would lose digits.
        return some.to_pandas(date_as_object=False, types_mapper={pa.int64(): pd.Int64Dtype()}.get)

    def population_weight(self) -> np.ndarray:
        """Weights under which the sample stands for the whole table."""
        rate = np.where(self.label, self.sampling.positive_rate, self.sampling.negative_rate)
        return np.asarray(self.weight / rate)


class LabelCount(NamedTuple):
    """The rows that share a label value and a state."""

    label: object
    state: str  # "used", "bad_weight", or the reason why the rows are left out
    rows: int
    least_weight: float


class ClassCounts:
    """A table's rows by class, and the number of each that a sample takes."""

    def __init__(self, tallies: Sequence[LabelCount], target: Target, max_rows: int) -> None:
        self.classes = labels.classify([(tally.label, tally.rows) for tally in tallies], target)
        if bad := [tally for tally in tallies if tally.state == "bad_weight"]:
            rows, least = sum(t.rows for t in bad), min(t.least_weight for t in bad)
            raise labels.refuse_weights(str(target.weight), rows, least)
        self.table_rows = sum(tally.rows for tally in tallies)
        self.excluded: Counter[str] = Counter()
        self.rows = {False: 0, True: 0}
        for tally in tallies:
            reason = self.classes.left_out.get(tally.label, tally.state)
            if reason == "used":
                self.rows[self.classes.is_positive[tally.label]] += tally.rows
            else:
                self.excluded[reason] += tally.rows
        if assumed := sum(t.rows for t in tallies if t.label == labels.ASSUMED_NEGATIVE):
            _log.info("Counting %s with no label as negative", counted(assumed))
        self._require_both_classes(target)
        self.quota = quotas(self.rows, max_rows)

    def _require_both_classes(self, target: Target) -> None:
        if all(self.rows.values()):
            return
        if not self.table_rows:
            raise InputError(f"The table has no rows.\nCheck the input and {option('where')}.")
        left_out = "".join(f", {count:,} {why}" for why, count in self.excluded.items())
        raise InputError(
            f"Label column {shown(target.label)} must hold two classes, but has "
            f"{'one class' if any(self.rows.values()) else 'none'}: {self.rows[True]:,} positive "
            f"({shown(self.classes.positive)}), {self.rows[False]:,} negative{left_out}.\n"
            f"Check {option('label')}, {option('positive')} and {option('where')}. "
            "If a label table lists only the events, add "
            f"{option('unlabelled', 'negative')}."
        )

    def check_size(self, n_columns: int) -> None:
        values = sum(self.quota.values()) * n_columns
        way_out = f"Lower {option('sample.max_rows')}, or leave columns out with {option('drop')}."
        limits.check(values, limits.SAMPLE_VALUES, "values in the sample", way_out)

    def choose(self, label: np.ndarray, draw: np.ndarray) -> np.ndarray:
        """The places, rising, of each class's quota of rows with the smallest draws."""
        by_draw = np.argsort(draw)
        taken = [by_draw[label[by_draw] == which][:quota] for which, quota in self.quota.items()]
        return np.sort(np.concatenate(taken))

    def sample(
        self,
        columns: dict[str, pa.Array],
        label: np.ndarray,
        weight: np.ndarray,
        ids: np.ndarray,
        units: np.ndarray,
    ) -> Sample:
        if (positives := int(label.sum())) in (0, len(label)):
            raise InputError(
                "The table changed while its sample was drawn.\nSave it, and train on that."
            )
        sampling = Sampling(
            table_rows=self.table_rows,
            excluded=dict(sorted(self.excluded.items())),
            rows=len(label),
            positives=positives,
            positive_rate=positives / self.rows[True],
            negative_rate=(len(label) - positives) / self.rows[False],
        )
        for reason, count in sampling.excluded.items():
            _log.warning("Left out %s: %s", counted(count), reason)
        _log.info("The sample holds %s of %s", f"{len(label):,}", counted(self.table_rows))
        return Sample(columns, label, weight, ids, units, self.classes, sampling)


def spread_over(n_rows: int) -> np.ndarray:
    """The places of the rows that `Sample.as_given` gives."""
    return np.arange(0, n_rows, n_rows // _GIVEN_ROWS + 1)


def row_draws(hashes: np.ndarray, occurrence: np.ndarray, equal_rows: np.ndarray) -> np.ndarray:
    """A draw between 0 and 1 for each row, from a signed hash of all that it holds.

    Thinning takes rows and not ids, or most ids would arrive with their rare class alone. Equal
    rows share a hash, so their draws are spread evenly: any rate takes its share of them.
    """
    return np.asarray((hashes / 2.0**64 + 0.5 + occurrence) / equal_rows)


def quotas(rows: dict[bool, int], max_rows: int) -> dict[bool, int]:
    """Equal rates, unless a class is rare: it is then kept whole, up to half of the sample."""
    total = sum(rows.values())
    if total <= max_rows:
        return dict(rows)
    fewer = rows[True] <= rows[False]
    share = rows[fewer] / total
    quota = min(rows[fewer], max_rows // 2) if share < _RARE else round(share * max_rows)
    return {fewer: quota, not fewer: max_rows - quota}


def hash_text(text: np.ndarray, salt: str) -> np.ndarray:
    """A repeatable 64-bit draw for each text."""
    return np.asarray(pd.util.hash_array(salt + ":" + text.astype(object), categorize=False))
