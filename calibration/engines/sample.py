"""Draw the bounded sample that the driver trains on: count each class, and then take its quota."""

import logging
from collections import Counter
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration import limits
from calibration.engines import MOST_LABELS, Frame, Usability
from calibration.engines.pandas import take_rows
from calibration.errors import InputError, counted, option, shown
from calibration.features import as_arrow
from calibration.features.infer import cannot_be_feature
from calibration.measures import labels
from calibration.measures.sample import Sample, quotas, spread_over
from calibration.outcome import Outcome
from calibration.parts.record import Sampling
from calibration.timing import day_number, time_text

_LEFT_OUT_ROWS, _LEFT_OUT_VALUES = 200_000, 10_000_000
_A_YEAR = 366
_AS_MEANT = ("immature", "training_period")  # reasons to leave rows out that are no fault
_log = logging.getLogger("leafcal")


class NoRowsLeftError(InputError):
    """A table has no row for a refresh to learn from. `sampling` says why each was left out."""

    def __init__(self, sampling: Sampling) -> None:
        super().__init__("No row with a label is later than the model's training rows.")
        self.sampling = sampling


def draw(
    frame: Frame,
    outcome: Outcome,
    features: Sequence[str],
    max_rows: int,
    seed: int,
    score_columns: Sequence[str] = (),
    after: float | None = None,
) -> Sample:
    """Draw at most `max_rows` labelled rows, with these features.

    `score_columns` hold other systems' scores. A row that lacks one cannot be calibrated on.
    A refresh takes only the rows whose time lies `after` one, and those may hold a single class.
    """
    for name in features:
        family, type_name = frame.family(name)
        if family == "other":
            raise cannot_be_feature(name, type_name)
    # The order of these columns enters each row's hash, and so decides which rows are drawn.
    columns = {"weight": frame.number(outcome.weight), "id": frame.key(outcome.identity_columns)}
    if outcome.units != outcome.identity_columns:
        columns["unit"] = frame.key(outcome.units)
    if outcome.time:
        columns["time"] = frame.time(outcome.time)
    plain_names = {name: f"feature{index}" for index, name in enumerate(features)}
    columns |= {plain: frame.raw(name) for name, plain in plain_names.items()}

    _log.info("Counting rows and labels")
    is_early = None if after is None else columns["time"] <= after
    stratum = frame.stratum(outcome.label, outcome.weight, score_columns, is_early)
    strata = frame.count({"stratum": stratum}, MOST_LABELS, lowest=columns["weight"])
    counts = _ClassCounts(strata, outcome, max_rows, len(features))
    if after is None or after == -np.inf or not counts.table_rows:
        counts.require_classes(outcome, 2 if after is None else 1)
    elif not any(counts.rows[:-1]):
        raise NoRowsLeftError(counts.sampling(np.empty(0, np.uint8))[0])

    _log.info("Drawing the sample")
    drawn = frame.draw(columns, stratum, counts.codes, counts.rates(), seed)
    code = drawn.table["code"].to_numpy().astype(np.uint8)
    taken = counts.choose(code, drawn.draws)
    is_left_out = code[taken] == counts.classes.count
    left_out, taken = drawn.table.take(taken[is_left_out]), taken[~is_left_out]
    table = drawn.table if len(taken) == len(code) else drawn.table.take(taken)

    if outcome.time:
        _refuse_far_future(outcome.time, table["time"].to_numpy())
    untouched = None
    if drawn.untouched is not None:
        untouched = take_rows(drawn.untouched, taken[spread_over(len(taken))])
    sampling, rates = counts.sampling(code[taken])
    return Sample(
        columns={name: as_arrow(table[plain]) for name, plain in plain_names.items()},
        label=code[taken],
        weight=table["weight"].to_numpy(),
        ids=np.asarray(table["id"], dtype=object),
        units=np.asarray(table["unit" if "unit" in columns else "id"], dtype=object),
        classes=counts.classes,
        sampling=sampling,
        rates=rates,
        in_table=np.ones(len(taken), np.int64) if drawn.equal is None else drawn.equal[taken],
        left_out=pa.table({name: as_arrow(left_out[plain]) for name, plain in plain_names.items()}),
        left_out_rate=max(len(left_out), 1) / max(counts.rows[-1], 1),
        untouched=untouched,
        time=table["time"].to_numpy() if outcome.time else None,
        left_out_time=left_out["time"].to_numpy() if outcome.time else None,
    )


def _refuse_far_future(name: str, time: np.ndarray) -> None:
    """Refuse labelled rows that lie in the future, and far from all others, as 9999-12-31 does.

    They would count as the latest period, and no refresh would ever find a later row.
    """
    is_future = time > day_number(date.today()) + 1
    if is_future.all() or not is_future.any():
        return
    past, first = time[~is_future], time[is_future].min()
    if first - past.max() > max(np.ptp(past), _A_YEAR):
        raise InputError(
            f"The time {shown(name)} lies far in the future in rows that have a label, such as "
            f"{time_text(first)}.\nCorrect those rows, or leave them out with {option('as-of')}."
        )


class _Stratum(NamedTuple):
    text: str
    usability: Usability
    label: str
    rows: int


class _ClassCounts:
    """A table's `rows` by class, and the `quota` of each that a sample takes.

    The rows that lack a label or a score stand last, as if they were one more class. `codes` has
    the class of each `Frame.stratum` that may be drawn.
    """

    def __init__(
        self, strata: pd.DataFrame, outcome: Outcome, max_rows: int, n_columns: int
    ) -> None:
        """`strata` has the `rows` of each `stratum`, and the `low` end of their weights."""
        # A stratum is one character for its `Usability`, and then the label.
        lines = [
            _Stratum(text, Usability(text[0]), text[1:], rows)
            for text, rows in zip(strata["stratum"], strata["rows"].tolist(), strict=True)
        ]
        self.classes = labels.classify([(line.label, line.rows) for line in lines], outcome)
        bad = strata[[line.usability == Usability.BAD_WEIGHT for line in lines]]
        if len(bad):
            raise labels.refuse_weights(str(outcome.weight), bad["rows"].sum(), bad["low"].min())

        self.codes: dict[str, int] = {}
        self.excluded: Counter[str] = Counter()
        self.rows = [0] * (self.classes.count + 1)
        for line in lines:
            self._add(*line)
        self.table_rows = sum(line.rows for line in lines)
        assumed = sum(line.rows for line in lines if line.label == labels.ASSUMED_NEGATIVE)
        if assumed:
            as_class = labels.assumed_class(outcome) or "negative"
            _log.info("Counting %s with no label as %s", counted(assumed), as_class)

        if self.classes.names:
            max_rows = min(max_rows, limits.SAMPLE_SCORES // self.classes.count)
        self.quota = quotas(self.rows[:-1], max_rows)
        way_out = f"Lower {option('sample.max_rows')}, or leave columns out with {option('drop')}."
        n_values = sum(self.quota) * n_columns
        limits.check(n_values, limits.SAMPLE_VALUES, "values in the sample", way_out)
        self.quota.append(min(self.rows[-1], _LEFT_OUT_ROWS, _LEFT_OUT_VALUES // n_columns))

    def _add(self, stratum: str, usability: Usability, label: str, rows: int) -> None:
        """Count a stratum's rows in their class, or as left out, and note its code."""
        has_label = label in self.classes.code
        if usability == Usability.TRAINING_PERIOD:
            self.excluded[usability.name.lower()] += rows
            return
        if has_label and usability == Usability.USED:
            self.codes[stratum] = int(self.classes.code[label])
        else:
            self.excluded[self.classes.left_out.get(label, usability.name.lower())] += rows
            lacks_label_or_score = not has_label or usability == Usability.NULL_SCORE
            if not lacks_label_or_score or usability == Usability.ZERO_WEIGHT:
                return
            self.codes[stratum] = self.classes.count
        self.rows[self.codes[stratum]] += rows

    def require_classes(self, outcome: Outcome, fewest: int) -> None:
        """Refuse a table whose usable rows hold fewer classes than that."""
        rows = self.rows[:-1]
        if np.count_nonzero(rows) >= fewest:
            return
        if not self.table_rows:
            raise InputError(f"The table has no rows.\nCheck the input and {option('where')}.")
        left_out = "".join(f", {count:,} {why}" for why, count in self.excluded.items())
        if self.classes.names:
            raise InputError(
                f"Label column {shown(outcome.label)} must hold at least two of the classes, but "
                f"{counted(sum(rows))} hold one{left_out}.\n"
                f"Check {option('label')} and {option('where')}."
            )
        raise InputError(
            f"Label column {shown(outcome.label)} must hold two classes, but has "
            f"{'one class' if any(rows) else 'none'}: {rows[1]:,} positive "
            f"({shown(self.classes.positive)}), {rows[0]:,} negative{left_out}.\n"
            f"Check {option('label')}, {option('positive')} and {option('where')}. "
            "If a label table lists only the events, add "
            f"{option('unlabelled', 'negative')}."
        )

    def rates(self) -> list[float] | None:
        """Give rates that draw a few more than each class's quota, or None to take every row."""
        if self.quota == self.rows:
            return None
        pairs = zip(self.quota, self.rows, strict=True)
        return [(1.02 * quota + 6 * quota**0.5) / max(rows, 1) for quota, rows in pairs]

    def choose(self, code: np.ndarray, draws: np.ndarray | None) -> np.ndarray:
        """Give the rising indices of each class's quota of rows with the smallest draws."""
        if draws is None:
            return np.arange(len(code))
        by_draw = np.argsort(draws)
        taken = [by_draw[code[by_draw] == index][:quota] for index, quota in enumerate(self.quota)]
        return np.sort(np.concatenate(taken))

    def sampling(self, label: np.ndarray) -> tuple[Sampling, np.ndarray]:
        """Give the record of a sample with these labels, and the share it kept of each class."""
        kept, rows = np.bincount(label, minlength=self.classes.count), np.array(self.rows[:-1])
        if ((kept > 0) != (rows > 0)).any():
            raise InputError(
                "The table changed while its sample was drawn.\nSave it, and train on that."
            )
        rates = np.maximum(kept, 1) / np.maximum(rows, 1)
        positives, positive_rate, negative_rate = None, None, None  # which only two classes have
        if not self.classes.names:
            positives = int(kept[1])
            negative_rate, positive_rate = rates.tolist()
        excluded = dict(sorted(self.excluded.items()))
        for reason, count in excluded.items():
            level = logging.INFO if reason in _AS_MEANT else logging.WARNING
            _log.log(level, "Left out %s: %s", counted(count), reason)
        _log.info("The sample holds %s of %s", f"{len(label):,}", counted(self.table_rows))
        sampling = Sampling(
            self.table_rows, excluded, len(label), positives, positive_rate, negative_rate
        )
        return sampling, rates
