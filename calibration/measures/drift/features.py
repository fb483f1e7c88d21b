"""One feature of a feed, against its baseline.

A number's bins are training's deciles, and a value that 5% of the rows share has a bin to itself.
Where most rows share one, the others have deciles of their own.
With no drift, PSI is near `(bins - 1)(1/n + 1/m)` for n rows now and m at training. Where ids
repeat, n and m are smaller, by as much as the feature is alike within an id. The plain PSI counts
an empty bin as 0.0001, and the one beyond chance as half a row.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from calibration.errors import shown
from calibration.features import Feature, take_columns
from calibration.measures.drift.totals import Bounds, DriftTotals
from calibration.parts import ModelParts
from calibration.parts.record import Baseline
from calibration.parts.spread import CategorySpread, NumberSpread, Spread, design_effect

MAXIMA = ("max_feature_psi", "max_null_shift", "max_unseen_share", "max_outside_share")
FEATURE_METRICS = ("psi", "psi_beyond_chance", "outside_share", "null_share", "unseen_share")
_ALARMING_PSI, _ALARMING_OUTSIDE, _ALARMING_UNREAD = 0.1, 0.02, 0.5
_SELDOM = 0.0005
_LEAST_SHARE = 1e-4  # stands in for an empty bin's share, whose logarithm PSI needs
_SELDOM_DEVIATIONS = 3.3  # standard deviations, which chance passes once in 2,000 times


@dataclass(frozen=True)
class FeedUnits:
    """A random sample of a feed's rows: each one's unit as a number, and the used columns."""

    unit: np.ndarray
    rows: pa.Table

    def design_effect(self, feature: Feature, baseline: Baseline, n_rows: int) -> float:
        """Of the whole feed, in which each row has more others of its unit than in the sample."""
        if not baseline.spreads or not len(self.unit):
            return 1.0
        (column,) = take_columns(self.rows, [feature.name], "feature")
        values = feature.read(column).astype(np.float64)
        spread = baseline.spreads[feature.name]
        bins = spread.bin_of(values)
        # A broken feature is alike in every unit, and must not pass for a few customers' own.
        if not np.ptp(bins) and _share_then(spread, values) ** len(np.unique(self.unit)) < _SELDOM:
            return 1.0
        in_sample = design_effect(bins, self.unit, np.ones(len(bins)))
        return 1 + (in_sample - 1) * n_rows / len(bins)


@dataclass(frozen=True)
class FeatureDrift:
    """`above` follows the bounds of the feature's spread. `sample` is as in `SampledRows`.

    The feed's shares are as precise as those of `rows / design_effect` independent rows.
    """

    feature: Feature
    baseline: Baseline
    rows: int
    nulls: int
    unseen: int
    above: np.ndarray
    sample: np.ndarray
    design_effect: float

    @classmethod
    def each(
        cls, model: ModelParts, totals: DriftTotals, units: FeedUnits | None
    ) -> Iterator["FeatureDrift"]:
        above = np.split(totals.above, np.cumsum([*map(len, Bounds.of(model).features)], dtype=int))
        for n, feature in enumerate(model.scorer.used):
            counts = (totals.rows, int(totals.nulls[n]), int(totals.unseen[n]), above[n])
            effect = (
                units.design_effect(feature, model.record.baseline, totals.rows) if units else 1
            )
            yield cls(feature, model.record.baseline, *counts, totals.sampled.values[n], effect)

    @property
    def spread(self) -> Spread | None:
        """A time always moves on, so it is not compared."""
        is_compared = self.rows and self.feature.kind != "time"
        return (
            self.baseline.spreads[self.feature.name]
            if is_compared and self.baseline.spreads
            else None
        )

    @cached_property
    def figures(self) -> dict[str, float | None]:
        """The feature's entry in the summary."""
        name, rows = self.feature.name, self.rows
        found = {
            "null_share": self.nulls / rows if rows else None,
            "training_null_share": self.baseline.null_share[name],
            "unseen_share": self.unseen / rows if rows else None,
            "training_unseen_share": self.baseline.unseen_share[name],
            **dict.fromkeys(("psi", "psi_beyond_chance", "outside_share")),
        }
        if spread := self.spread:
            counts = spread.in_bins(self.above, rows, self.nulls)
            found["psi"] = psi(counts, spread.shares)
            found["psi_beyond_chance"] = beyond_chance(
                counts / self.design_effect, spread.shares, self.baseline.rows_behind(name)
            )
        if isinstance(spread, NumberSpread):
            found["outside_share"] = spread.outside(self.above, rows, self.nulls) / rows
        return found

    def part_in(self, maximum: str) -> float:
        """The feature's own figure behind one of `MAXIMA`."""
        name = self.feature.name
        if maximum == "max_null_shift":
            return abs(self.nulls / self.rows - self.baseline.null_share[name])
        if maximum == "max_unseen_share":
            # A model does not keep its rarest values, so some rows are always unseen.
            return max(round(self.unseen / self.rows - self.baseline.unseen_share[name], 12), 0.0)
        if maximum == "max_outside_share":
            return self.figures["outside_share"] or 0.0
        return self.figures["psi_beyond_chance"] or 0.0

    @property
    def is_alarming(self) -> bool:
        # Of m training rows, a new one lies outside their range about 2 times in m.
        name, few_rows = self.feature.name, min(5 * self.design_effect, 5 + self.rows / 4)
        expected = 2 * self.rows / self.baseline.rows_behind(name)
        outside = self.rows * (self.figures["outside_share"] or 0)
        is_far_out = outside > max(_ALARMING_OUTSIDE * self.rows, 5 * expected + few_rows)
        # PSI is blind to a time that goes missing, and to new names for a long tail of categories.
        usually_unread = self.baseline.null_share[name] + self.baseline.unseen_share[name]
        newly_unread = self.nulls + self.unseen - usually_unread * self.rows
        is_unread = newly_unread > _ALARMING_UNREAD * self.rows + few_rows
        return is_far_out or is_unread or self.part_in("max_feature_psi") >= _ALARMING_PSI

    def change(self) -> str:
        """What has happened to the feature, in a line."""
        figures, spread, parts = self.figures, self.spread, []
        for key, words in (("null_share", "missing"), ("unseen_share", "new to the model")):
            then, now = figures[f"training_{key}"] or 0.0, figures[key] or 0.0
            if abs(now - then) > 0.1 * max(now, then):
                parts.append(f"{words} in {percent(then)} of rows at training, {percent(now)} now")
        known = np.sort(self.sample[~np.isnan(self.sample)])
        if isinstance(spread, NumberSpread) and spread.median is not None and len(known):
            parts.append(
                f"median {rounded(spread.median, 3)} at training, about "
                f"{rounded(known[len(known) // 2], 2)} now"
            )
        if spread and (moved := self._most_moved(spread)):
            parts.append(moved)
        if outside := figures["outside_share"]:
            parts.append(f"{percent(outside)} outside training's range")
        index = "" if figures["psi"] is None else f" (PSI {figures['psi']:.2f})"
        return f"{shown(self.feature.name)}{index}: {'; '.join(parts) or 'much as at training'}."

    def _most_moved(self, spread: Spread) -> str | None:
        """The commoner category, or the decile's edge, whose share has changed most."""
        now = spread.in_bins(self.above, self.rows, self.nulls)[:-2] / self.rows
        then = np.array(spread.shares[:-2])
        if isinstance(spread, CategorySpread):
            names = [shown(self.feature.categories[code]) for code in spread.codes]
        else:
            names = [f"up to {rounded(edge, 6)}" for edge in spread.edges]
            now, then = np.cumsum(now), np.cumsum(then)
        if np.abs(now - then).max(initial=0) < 0.02:
            return None
        place = int(np.abs(now - then).argmax())
        before, after = percent(then[place]), percent(now[place])
        return f"{names[place]} in {before} of rows at training, {after} now"


def _share_then(spread: Spread, values: np.ndarray) -> float:
    """Training's share of the one bin that holds these values; 0 if they are outside its range."""
    if isinstance(spread, NumberSpread) and ((values < spread.low) | (values > spread.high)).all():
        return 0.0
    return spread.shares[int(spread.bin_of(values[:1])[0])]


def rounded(value: float, digits: int) -> str:
    """Write a number with so many significant digits.

    >>> rounded(541234.5, 2), rounded(0.00123, 2)
    ('540,000', '0.0012')
    """
    return f"{float(f'{value:.{digits}g}'):,.12g}"


def percent(share: float) -> str:
    return f"{rounded(100 * share, 3 if share > 0.99 else 2)}%"


def psi(counts: np.ndarray, shares: tuple[float, ...]) -> float:
    return _index(np.maximum(counts / counts.sum(), _LEAST_SHARE), np.maximum(shares, _LEAST_SHARE))


def beyond_chance(counts: np.ndarray, shares: tuple[float, ...], training_rows: float) -> float:
    """PSI, less the most that chance plausibly gives. An empty bin counts as half a row."""
    rows = counts.sum()
    now, then = counts / rows, np.array(shares)
    # Where a bin is too rare to show in one of the two samples, they do not differ.
    now = np.maximum(now, np.clip(then, _LEAST_SHARE, max(0.5 / rows, _LEAST_SHARE)))
    then = np.maximum(then, np.clip(now, _LEAST_SHARE, max(0.5 / training_rows, _LEAST_SHARE)))
    # What PSI is on average where nothing has changed.
    usual = float(_freedom(shares) * (1 / rows + 1 / training_rows))
    # The upper tail of chi-squared, by Wilson and Hilferty's cube.
    spread = 2 / (9 * _freedom(shares))
    most = usual * (1 - spread + _SELDOM_DEVIATIONS * spread**0.5) ** 3
    return max(_index(now, then) - most, 0.0)


def _freedom(shares: tuple[float, ...]) -> int:
    return max(int(np.count_nonzero(shares)) - 1, 1)


def _index(now: np.ndarray, then: np.ndarray) -> float:
    return float((now - then) @ np.log(now / then))
