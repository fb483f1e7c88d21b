"""The bounded sample that the driver trains on, and how much of each class it takes."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import log
from operator import or_
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration import limits
from calibration.errors import InputError, counted, option, shown
from calibration.features import as_arrow
from calibration.features.infer import cannot_be_feature
from calibration.frames import Expression, Frame, labels
from calibration.frames.labels import LabelCodes
from calibration.model.record import Sampling
from calibration.outcome import Outcome

_RARE = 0.1
_GIVEN_ROWS = 5000
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class Sample:
    """Rows with a label and a positive weight.

    `ids` holds each row's `Outcome.names` as text, and `units` its `Outcome.units`; "" for none.
    `label` has the classes' codes, and `rates` the share of each class that was kept. `unscored` is
    the share of rows that each score column left out.
    """

    columns: dict[str, pa.Array]
    label: np.ndarray
    weight: np.ndarray
    ids: np.ndarray
    units: np.ndarray
    classes: LabelCodes
    sampling: Sampling
    rates: np.ndarray
    unscored: dict[str, float]
    untouched: pd.DataFrame | None = None  # some of the rows, where they came as a pandas frame

    @property
    def correction(self) -> float | tuple[float, ...]:
        """What to add to logits learnt on this sample to make them the population's."""
        if self.classes.names:
            return tuple(np.log(self.rates.min() / self.rates).tolist())
        return log(self.rates[0] / self.rates[1])

    @property
    def absent_classes(self) -> list[str]:
        return [name for code, name in enumerate(self.classes.names) if code not in self.label]

    def as_given(self) -> pd.DataFrame:
        """Some of the rows, in the user's own types or the nearest that pandas has."""
        if self.untouched is not None:
            return self.untouched
        some = pa.table(self.columns).take(spread_over(len(self.label)))
        # As floats, long whole numbers with gaps would lose digits.
        return some.to_pandas(date_as_object=False, types_mapper={pa.int64(): pd.Int64Dtype()}.get)

    def population_weight(self) -> np.ndarray:
        """Weights under which the sample stands for the whole table."""
        return np.asarray(self.weight / self.rates[self.label])


def draw(
    frame: Frame,
    outcome: Outcome,
    features: Sequence[str],
    max_rows: int,
    seed: int,
    score_columns: Sequence[str] = (),
) -> Sample:
    """Count the classes, and then take each one's quota.

    `score_columns` hold other systems' scores. A row that lacks one cannot be calibrated on.
    """
    for name in features:
        if (found := frame.family(name))[0] == "other":
            raise cannot_be_feature(name, found[1])
    math, weight, ids = frame.math, frame.number(outcome.weight), frame.key(outcome.names)
    scores = [frame.number(name) for name in score_columns] or [frame.number(None)]
    lacks = [math.is_missing(score) for score in scores]
    reasons = {
        "bad_weight": labels.is_bad_weight(weight),
        "null_weight": math.is_missing(weight),
        "zero_weight": weight == 0,
        "null_score": reduce(or_, lacks),
    }
    places = {f"feature{place}": name for place, name in enumerate(features)}
    units = {} if outcome.units == outcome.names else {"unit": frame.key(outcome.units)}
    drawn = {
        "weight": weight,
        "id": ids,
        **units,
        **{key: frame.raw(places[key]) for key in places},
    }
    state = math.first_that_holds(reasons, "used")
    unscored = {f"lacks{place}": math.where(one, 1, 0) for place, one in enumerate(lacks)}
    rows = frame.select({"label": frame.key([outcome.label]), "state": state, **unscored, **drawn})
    _log.info("Counting rows and labels")
    tallies = rows.totals(["label", "state"], {key: rows[key] for key in unscored}, rows["weight"])
    counts = ClassCounts(
        [*tallies.collect(most=labels.MOST_TALLIES).itertuples()], outcome, max_rows, score_columns
    )
    counts.check_size(len(features))

    _log.info("Drawing the sample")
    rows = counts.with_codes(rows.where(rows["state"] == "used"), list(drawn))
    table, draws, given = rows.draw(counts.rate(rows), seed)
    label, taken = table["code"].to_numpy().astype(np.uint8), np.arange(len(table))
    if draws is not None:
        taken = counts.choose(label, draws)
        table, label = table.take(taken), label[taken]
    return Sample(
        {name: as_arrow(table[key]) for key, name in places.items()},
        label,
        table["weight"].to_numpy(),
        np.asarray(table["id"], dtype=object),
        np.asarray(table["unit" if units else "id"], dtype=object),
        counts.classes,
        *counts.sampling(label),
        counts.unscored,
        None if given is None else given.iloc[taken[spread_over(len(taken))]],
    )


class ClassCounts:
    """A table's rows by class, and the number of each that a sample takes."""

    def __init__(
        self, tallies: Sequence[Any], outcome: Outcome, max_rows: int, score_columns: Sequence[str]
    ) -> None:
        """A tally has the `rows` of one `label` and `state`, and the `low` end of their weights."""
        self.classes = labels.classify([(tally.label, tally.rows) for tally in tallies], outcome)
        if bad := [tally for tally in tallies if tally.state == "bad_weight"]:
            rows, least = sum(t.rows for t in bad), min(t.low for t in bad)
            raise labels.refuse_weights(str(outcome.weight), rows, least)
        self.table_rows = sum(tally.rows for tally in tallies)
        self.excluded: Counter[str] = Counter()
        self.rows = [0] * self.classes.count
        for tally in tallies:
            reason = self.classes.left_out.get(tally.label, tally.state)
            if reason == "used":
                self.rows[self.classes.code[tally.label]] += tally.rows
            else:
                self.excluded[reason] += tally.rows
        usable = [t for t in tallies if t.label in self.classes.code and "weight" not in t.state]
        self.unscored = {
            name: sum(getattr(t, f"lacks{place}") for t in usable)
            / max(sum(t.rows for t in usable), 1)
            for place, name in enumerate(score_columns)
        }
        if assumed := sum(t.rows for t in tallies if t.label == labels.ASSUMED_NEGATIVE):
            _log.info("Counting %s with no label as negative", counted(assumed))
        self._require_two_classes(outcome)
        if self.classes.names:
            max_rows = min(max_rows, limits.SAMPLE_SCORES // self.classes.count)
        self.quota = quotas(self.rows, max_rows)

    def _require_two_classes(self, outcome: Outcome) -> None:
        if np.count_nonzero(self.rows) > 1:
            return
        if not self.table_rows:
            raise InputError(f"The table has no rows.\nCheck the input and {option('where')}.")
        left_out = "".join(f", {count:,} {why}" for why, count in self.excluded.items())
        if self.classes.names:
            raise InputError(
                f"Label column {shown(outcome.label)} must hold at least two of the classes, but "
                f"{counted(sum(self.rows))} hold one{left_out}.\n"
                f"Check {option('label')} and {option('where')}."
            )
        raise InputError(
            f"Label column {shown(outcome.label)} must hold two classes, but has "
            f"{'one class' if any(self.rows) else 'none'}: {self.rows[True]:,} positive "
            f"({shown(self.classes.positive)}), {self.rows[False]:,} negative{left_out}.\n"
            f"Check {option('label')}, {option('positive')} and {option('where')}. "
            "If a label table lists only the events, add "
            f"{option('unlabelled', 'negative')}."
        )

    def check_size(self, n_columns: int) -> None:
        values = sum(self.quota) * n_columns
        way_out = f"Lower {option('sample.max_rows')}, or leave columns out with {option('drop')}."
        limits.check(values, limits.SAMPLE_VALUES, "values in the sample", way_out)

    def with_codes(self, rows: Frame, kept: Sequence[str]) -> Frame:
        """The labelled rows, with the `code` of each one's class."""
        codes = self.classes.code
        rows = rows.where(rows.math.is_in(rows["label"], [*codes]))
        if self.classes.names:
            rows = rows.looked_up(
                pd.DataFrame({"label": codes.keys(), "code": codes.values()}), ["label"]
            )
        code = (
            rows["code"]
            if self.classes.names
            else rows.math.is_in(rows["label"], self.classes.positives)
        )
        return rows.select({"code": code, **{name: rows[name] for name in kept}})

    def rate(self, rows: Frame) -> Expression:
        """Takes a few more than each class's quota, to be cut to size. None takes all."""
        if self.quota == self.rows:
            return None
        pairs = zip(self.quota, self.rows, strict=True)
        rates = [(1.02 * quota + 6 * quota**0.5) / max(count, 1) for quota, count in pairs]
        if self.classes.names:
            return rows.math.pick(rates, rows["code"])
        return rows.math.where(rows["code"], rates[1], rates[0])

    def choose(self, label: np.ndarray, draw: np.ndarray) -> np.ndarray:
        """The places, rising, of each class's quota of rows with the smallest draws."""
        by_draw = np.argsort(draw)
        taken = [by_draw[label[by_draw] == code][:quota] for code, quota in enumerate(self.quota)]
        return np.sort(np.concatenate(taken))

    def sampling(self, label: np.ndarray) -> tuple[Sampling, np.ndarray]:
        """Also give the share of each class that was kept."""
        kept = np.bincount(label, minlength=len(self.rows))
        if ((kept > 0) != (np.array(self.rows) > 0)).any():
            raise InputError(
                "The table changed while its sample was drawn.\nSave it, and train on that."
            )
        rates = np.maximum(kept, 1) / np.maximum(self.rows, 1)
        of_two = (None,) * 3 if self.classes.names else (int(kept[1]), *rates[::-1].tolist())
        sampling = Sampling(
            self.table_rows, dict(sorted(self.excluded.items())), len(label), *of_two
        )
        for reason, count in sampling.excluded.items():
            _log.warning("Left out %s: %s", counted(count), reason)
        _log.info("The sample holds %s of %s", f"{len(label):,}", counted(self.table_rows))
        return sampling, rates


def spread_over(n_rows: int) -> np.ndarray:
    """The places of the rows that `Sample.as_given` gives."""
    return np.arange(0, n_rows, n_rows // _GIVEN_ROWS + 1)


def quotas(rows: Sequence[int], max_rows: int) -> list[int]:
    """Equal rates, but a rare class is kept whole, up to an equal part of the sample.

    >>> quotas([900, 100], 100), quotas([5000, 20, 980, 4000], 1000)
    ([90, 10], [363, 20, 326, 291])
    """
    found, total = list(rows), sum(rows)
    if total <= max_rows:
        return found
    room, waiting = max_rows, total
    for done, code in enumerate(sorted(range(len(rows)), key=lambda code: (rows[code], -code))):
        if rows[code] / total < _RARE:
            found[code] = min(rows[code], max(room // (len(rows) - done), 1))
        else:
            found[code] = max(round(rows[code] / waiting * room), 1)
        room, waiting = room - found[code], waiting - rows[code]
    return found
