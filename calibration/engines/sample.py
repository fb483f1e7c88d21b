"""Draw the bounded sample that the driver trains on."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration import limits
from calibration.engines import Expression, Frame
from calibration.errors import InputError, counted, option, shown
from calibration.features import as_arrow
from calibration.features.infer import cannot_be_feature
from calibration.measures import labels
from calibration.measures.sample import Sample, quotas, spread_over
from calibration.outcome import Outcome
from calibration.parts.record import Sampling

_LEFT_OUT_ROWS, _LEFT_OUT_VALUES = 200_000, 10_000_000
_log = logging.getLogger("leafcal")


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
        family, type_name = frame.family(name)
        if family == "other":
            raise cannot_be_feature(name, type_name)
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
    rows = frame.select({"label": frame.key([outcome.label]), "state": state, **drawn})
    _log.info("Counting rows and labels")
    tallies = rows.totals(["label", "state"], {}, rows["weight"])
    counts = ClassCounts(
        [*tallies.collect(most=labels.MOST_TALLIES).itertuples()], outcome, max_rows, len(features)
    )

    _log.info("Drawing the sample")
    rows = counts.with_codes(rows, list(drawn))
    found = rows.draw(counts.rate(rows), seed)
    code = found.table["code"].to_numpy().astype(np.uint8)
    taken = np.arange(len(code)) if found.draws is None else counts.choose(code, found.draws)
    is_left_out = code[taken] == counts.classes.count
    left_out, taken = found.table.take(taken[is_left_out]), taken[~is_left_out]
    table = found.table if len(taken) == len(code) else found.table.take(taken)
    return Sample(
        {name: as_arrow(table[key]) for key, name in places.items()},
        code[taken],
        table["weight"].to_numpy(),
        np.asarray(table["id"], dtype=object),
        np.asarray(table["unit" if units else "id"], dtype=object),
        counts.classes,
        *counts.sampling(code[taken]),
        in_table=np.ones(len(taken), np.int64) if found.equal is None else found.equal[taken],
        left_out=pa.table({name: as_arrow(left_out[key]) for key, name in places.items()}),
        left_out_rate=max(len(left_out), 1) / max(counts.rows[-1], 1),
        untouched=None if found.given is None else found.given.iloc[taken[spread_over(len(taken))]],
    )


class ClassCounts:
    """A table's rows by class, and the number of each that a sample takes.

    The rows that lack a label or a score stand last, as if they were one more class.
    """

    def __init__(
        self, tallies: Sequence[Any], outcome: Outcome, max_rows: int, n_columns: int
    ) -> None:
        """A tally has the `rows` of one `label` and `state`, and the `low` end of their weights."""
        self.classes = labels.classify([(tally.label, tally.rows) for tally in tallies], outcome)
        if bad := [tally for tally in tallies if tally.state == "bad_weight"]:
            rows, least = sum(t.rows for t in bad), min(t.low for t in bad)
            raise labels.refuse_weights(str(outcome.weight), rows, least)
        self.table_rows = sum(tally.rows for tally in tallies)
        self.excluded: Counter[str] = Counter()
        self.rows, left_out = [0] * self.classes.count, 0
        for tally in tallies:
            reason = self.classes.left_out.get(tally.label, tally.state)
            if reason == "used":
                self.rows[self.classes.code[tally.label]] += tally.rows
            else:
                self.excluded[reason] += tally.rows
                lacks_one = tally.label in self.classes.left_out or tally.state == "null_score"
                left_out += tally.rows * (lacks_one and tally.state != "zero_weight")
        if assumed := sum(t.rows for t in tallies if t.label == labels.ASSUMED_NEGATIVE):
            as_class = labels.assumed_class(outcome) or "negative"
            _log.info("Counting %s with no label as %s", counted(assumed), as_class)
        self._require_two_classes(outcome)
        if self.classes.names:
            max_rows = min(max_rows, limits.SAMPLE_SCORES // self.classes.count)
        self.quota = quotas(self.rows, max_rows)
        way_out = f"Lower {option('sample.max_rows')}, or leave columns out with {option('drop')}."
        values = sum(self.quota) * n_columns
        limits.check(values, limits.SAMPLE_VALUES, "values in the sample", way_out)
        self.rows.append(left_out)
        self.quota.append(min(left_out, _LEFT_OUT_ROWS, _LEFT_OUT_VALUES // n_columns))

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

    def with_codes(self, rows: Frame, kept: Sequence[str]) -> Frame:
        """Give the rows that a sample may take, with the `code` of each one's class."""
        math, codes = rows.math, self.classes.code
        if self.classes.names:
            by_label = pd.DataFrame({"label": codes.keys(), "code": codes.values()})
            rows = rows.looked_up(by_label, ["label"])
            code = rows["code"]
        else:
            code = math.where(math.is_in(rows["label"], self.classes.positives), 1, 0)
        has_label, state = math.is_in(rows["label"], [*codes]), rows["state"]
        is_left_out = (~has_label | (state == "null_score")) & (state != "zero_weight")
        columns = {
            "code": math.where(is_left_out, self.classes.count, code),
            "is_wanted": is_left_out | (has_label & (state == "used")),
        }
        rows = rows.select(columns | {name: rows[name] for name in kept})
        rows = rows.where(rows["is_wanted"])
        return rows.select({name: rows[name] for name in ("code", *kept)})

    def rate(self, rows: Frame) -> Expression:
        """Takes a few more than each class's quota, to be cut to size. None takes all."""
        if self.quota == self.rows:
            return None
        pairs = zip(self.quota, self.rows, strict=True)
        rates = [(1.02 * quota + 6 * quota**0.5) / max(count, 1) for quota, count in pairs]
        return rows.math.pick(rates, rows["code"])

    def choose(self, label: np.ndarray, draw: np.ndarray) -> np.ndarray:
        """The places, rising, of each class's quota of rows with the smallest draws."""
        by_draw = np.argsort(draw)
        taken = [by_draw[label[by_draw] == code][:quota] for code, quota in enumerate(self.quota)]
        return np.sort(np.concatenate(taken))

    def sampling(self, label: np.ndarray) -> tuple[Sampling, np.ndarray]:
        """Also give the share of each class that was kept."""
        kept, rows = np.bincount(label, minlength=self.classes.count), np.array(self.rows[:-1])
        if ((kept > 0) != (rows > 0)).any():
            raise InputError(
                "The table changed while its sample was drawn.\nSave it, and train on that."
            )
        rates = np.maximum(kept, 1) / np.maximum(rows, 1)
        of_two = (None,) * 3 if self.classes.names else (int(kept[1]), *rates[::-1].tolist())
        sampling = Sampling(
            self.table_rows, dict(sorted(self.excluded.items())), len(label), *of_two
        )
        for reason, count in sampling.excluded.items():
            _log.warning("Left out %s: %s", counted(count), reason)
        _log.info("The sample holds %s of %s", f"{len(label):,}", counted(self.table_rows))
        return sampling, rates
