"""The bounded sample that the driver trains on, and how much of each class it takes."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration import limits
from calibration.errors import InputError, counted, option, shown
from calibration.features import as_arrow
from calibration.features.infer import cannot_be_feature
from calibration.frames import Frame, labels
from calibration.frames.labels import Classes, Target
from calibration.model.record import Sampling

_RARE = 0.1
_GIVEN_ROWS = 5000
_MOST_TALLIES = 1000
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
        return log(self.sampling.negative_rate / self.sampling.positive_rate)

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


def draw(frame: Frame, target: Target, features: Sequence[str], max_rows: int, seed: int) -> Sample:
    """Count the classes, and then take each one's quota."""
    for name in features:
        if (found := frame.family(name))[0] == "other":
            raise cannot_be_feature(name, found[1])
    math, weight, ids = frame.math, frame.number(target.weight), frame.key(target.names)
    reasons = {
        "bad_weight": labels.is_bad_weight(weight),
        "null_weight": math.is_missing(weight),
        "zero_weight": weight == 0,
        "null_score": math.is_missing(frame.number(target.score_column)),
    }
    places = {f"feature{place}": name for place, name in enumerate(features)}
    units = {} if target.units == target.names else {"unit": frame.key(target.units)}
    drawn = {
        "weight": weight,
        "id": ids,
        **units,
        **{key: frame.raw(places[key]) for key in places},
    }
    state = math.first_that_holds(reasons, "used")
    rows = frame.select({"label": frame.key([target.label]), "state": state, **drawn})
    _log.info("Counting rows and labels")
    tallies = rows.totals(["label", "state"], {}, rows["weight"]).collect(most=_MOST_TALLIES)
    counts = ClassCounts([*tallies.itertuples()], target, max_rows)
    counts.check_size(len(features))

    classes = counts.classes
    rows = rows.where((rows["state"] == "used") & math.is_in(rows["label"], [*classes.is_positive]))
    positive = math.is_in(rows["label"], classes.positives)
    rows = rows.select({"positive": positive, **{name: rows[name] for name in drawn}})
    _log.info("Drawing the sample")
    is_whole = counts.quota == counts.rows
    rate = None if is_whole else math.where(rows["positive"], counts.rate(True), counts.rate(False))
    table, draws, given = rows.draw(rate, seed)
    taken = np.arange(len(table))
    if draws is not None:
        table = table.take(taken := counts.choose(table["positive"].to_numpy(), draws))
    label = table["positive"].to_numpy()
    return Sample(
        {name: as_arrow(table[key]) for key, name in places.items()},
        label,
        table["weight"].to_numpy(),
        np.asarray(table["id"], dtype=object),
        np.asarray(table["unit" if units else "id"], dtype=object),
        classes,
        counts.sampling(label),
        None if given is None else given.iloc[taken[spread_over(len(taken))]],
    )


class ClassCounts:
    """A table's rows by class, and the number of each that a sample takes."""

    def __init__(self, tallies: Sequence[Any], target: Target, max_rows: int) -> None:
        """A tally has the `rows` of one `label` and `state`, and the `low` end of their weights."""
        self.classes = labels.classify([(tally.label, tally.rows) for tally in tallies], target)
        if bad := [tally for tally in tallies if tally.state == "bad_weight"]:
            rows, least = sum(t.rows for t in bad), min(t.low for t in bad)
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

    def rate(self, positive: bool) -> float:
        """Takes a few more than a class's quota, to be cut to size."""
        return (1.02 * self.quota[positive] + 6 * self.quota[positive] ** 0.5) / self.rows[positive]

    def choose(self, label: np.ndarray, draw: np.ndarray) -> np.ndarray:
        """The places, rising, of each class's quota of rows with the smallest draws."""
        by_draw = np.argsort(draw)
        taken = [by_draw[label[by_draw] == which][:quota] for which, quota in self.quota.items()]
        return np.sort(np.concatenate(taken))

    def sampling(self, label: np.ndarray) -> Sampling:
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
        return sampling


def spread_over(n_rows: int) -> np.ndarray:
    """The places of the rows that `Sample.as_given` gives."""
    return np.arange(0, n_rows, n_rows // _GIVEN_ROWS + 1)


def quotas(rows: dict[bool, int], max_rows: int) -> dict[bool, int]:
    """Equal rates, unless a class is rare: it is then kept whole, up to half of the sample."""
    total = sum(rows.values())
    if total <= max_rows:
        return dict(rows)
    fewer = rows[True] <= rows[False]
    share = rows[fewer] / total
    quota = min(rows[fewer], max_rows // 2) if share < _RARE else round(share * max_rows)
    return {fewer: quota, not fewer: max_rows - quota}
