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
from typing import Self

import numpy as np
import pyarrow as pa

from calibration.errors import shown
from calibration.features import Feature, take_columns
from calibration.measures.drift.totals import FeatureTotals
from calibration.parts import ModelParts
from calibration.parts.record import Baseline, Figures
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
        """Estimate how many times noisier a feature's shares are for the feed's repeated units.

        In the whole feed of `n_rows`, each row has more others of its unit than in the sample.
        """
        if not baseline.spreads or not len(self.unit):
            return 1.0
        (column,) = take_columns(self.rows, [feature.name], "feature")
        values = feature.read(column).astype(np.float64)
        spread = baseline.spreads[feature.name]
        bins = spread.bin_of(values)
        # A broken feature is alike in every unit, and must not pass for a few customers' own.
        n_units = len(np.unique(self.unit))
        if not np.ptp(bins) and _share_then(spread, values) ** n_units < _SELDOM:
            return 1.0
        in_sample = design_effect(bins, self.unit, np.ones(len(bins)))
        return 1 + (in_sample - 1) * n_rows / len(bins)


@dataclass(frozen=True)
class FeatureDrift:
    """One feature's totals in a feed, beside its baseline.

    Attributes:
        nulls, unseen: The rows in which it is missing, and those whose category is new.
        above: The values above each of the bounds of its spread.
        sample: Its values in some rows, as `SampledValues` has them.
        design_effect: Its shares are as precise as those of `rows / design_effect` separate rows.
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
        cls, model: ModelParts, totals: FeatureTotals, units: FeedUnits | None = None
    ) -> list[Self]:
        """Part a model's totals by its used features. Without `units`, each row is a unit."""
        baseline, features, start = model.record.baseline, [], 0
        for index, feature in enumerate(model.scorer.used):
            above = totals.above[start : start + len(baseline.bounds(feature.name))]
            start += len(above)
            nulls, unseen = int(totals.nulls[index]), int(totals.unseen[index])
            sample = totals.sampled.values[index]
            effect = units.design_effect(feature, baseline, totals.rows) if units else 1
            features.append(
                cls(feature, baseline, totals.rows, nulls, unseen, above, sample, effect)
            )
        return features

    @property
    def name(self) -> str:
        return self.feature.name

    @property
    def spread(self) -> Spread | None:
        """Training's spread, if it can be compared with. A time always moves on, so it cannot."""
        if not self.rows or self.feature.kind == "time" or not self.baseline.spreads:
            return None
        return self.baseline.spreads[self.name]

    @cached_property
    def figures(self) -> Figures:
        """The feature's entry in the summary."""
        rows, spread = self.rows, self.spread
        figures = {
            "null_share": self.nulls / rows if rows else None,
            "training_null_share": self.baseline.null_share[self.name],
            "unseen_share": self.unseen / rows if rows else None,
            "training_unseen_share": self.baseline.unseen_share[self.name],
            "psi": None,
            "psi_beyond_chance": None,
            "outside_share": None,
        }
        if spread:
            counts = spread.in_bins(self.above, rows, self.nulls)
            figures["psi"] = psi(counts, spread.shares)
            figures["psi_beyond_chance"] = beyond_chance(
                counts / self.design_effect, spread.shares, self.baseline.rows_behind(self.name)
            )
        if isinstance(spread, NumberSpread):
            figures["outside_share"] = spread.outside(self.above, rows, self.nulls) / rows
        return figures

    def part_in(self, maximum: str) -> float:
        """Give the feature's own figure behind one of the `MAXIMA`."""
        if maximum == "max_null_shift":
            return abs(self.nulls / self.rows - self.baseline.null_share[self.name])
        if maximum == "max_unseen_share":
            # A model does not keep its rarest values, so some rows are always unseen.
            rise = self.unseen / self.rows - self.baseline.unseen_share[self.name]
            return max(round(rise, 12), 0.0)
        if maximum == "max_outside_share":
            return self.figures["outside_share"] or 0.0
        return self.figures["psi_beyond_chance"] or 0.0

    @property
    def is_alarming(self) -> bool:
        """Whether the feature has changed enough for a warning."""
        return self._has_shifted or self._is_far_out or self._is_unread

    @property
    def _has_shifted(self) -> bool:
        return self.part_in("max_feature_psi") >= _ALARMING_PSI

    @property
    def _few_rows(self) -> float:
        return min(5 * self.design_effect, 5 + self.rows / 4)

    @property
    def _is_far_out(self) -> bool:
        """Whether more rows lie outside training's range than its size can explain."""
        # The range of m rows leaves out 2 in m of all others on average, and over 14 in m once in
        # 80,000 baselines. That must be rare, as every night is then held against the same range.
        by_chance = 14 * self.rows / self.baseline.rows_behind(self.name)
        outside = self.rows * self.part_in("max_outside_share")
        return outside > max(_ALARMING_OUTSIDE * self.rows, by_chance + self._few_rows)

    @property
    def _is_unread(self) -> bool:
        """Whether most rows have become missing or new to the model.

        PSI is blind to a time that goes missing, and to new names for a long tail of categories.
        """
        usually_unread = self.baseline.null_share[self.name] + self.baseline.unseen_share[self.name]
        newly_unread = self.nulls + self.unseen - usually_unread * self.rows
        return newly_unread > _ALARMING_UNREAD * self.rows + self._few_rows

    def change(self, gated: str | None = None) -> str:
        """Say in a line what has happened to the feature, beginning with the cause of the alarm.

        `gated` is the metric of the gate that has failed, or None for a warning.
        """
        if gated:
            is_about_psi, is_about_range = "psi" in gated, "outside" in gated
        else:
            is_about_psi, is_about_range = self._has_shifted, self._is_far_out
        heading, changes = shown(self.name), list(self._changes())
        if self.figures["psi"] is not None and (is_about_psi or self._has_shifted):
            heading += f" (PSI {self.figures['psi']:.2f})"
        outside, spread = self.figures["outside_share"], self.spread
        if outside and isinstance(spread, NumberSpread):
            phrase = f"{rough_percent(outside)} outside training's range"
            if is_about_range and not self._has_shifted:
                span = f"about {rounded(spread.low, 3)} to {rounded(spread.high, 3)}"
                changes.insert(0, f"{phrase}, which was {span}")
            else:
                changes.append(phrase)
        return f"{heading}: {'; '.join(changes) or 'much as at training'}."

    def _changes(self) -> Iterator[str]:
        """Give a phrase for each thing that has changed, and one for a number's median."""
        figures, spread = self.figures, self.spread
        for key, words in (("null_share", "missing"), ("unseen_share", "new to the model")):
            then, now = figures[f"training_{key}"] or 0.0, figures[key] or 0.0
            if abs(now - then) > 0.1 * max(now, then):
                yield _then_and_now(words, then, now)
        known = np.sort(self.sample[~np.isnan(self.sample)])
        if isinstance(spread, NumberSpread) and spread.median is not None and len(known):
            median = known[len(known) // 2]
            yield f"median {rounded(spread.median, 3)} at training, about {rounded(median, 2)} now"
        if spread:
            yield from self._most_moved(spread)

    def _most_moved(self, spread: Spread) -> Iterator[str]:
        """Name the common category, or the decile's edge, whose share has moved most, if any."""
        now = spread.in_bins(self.above, self.rows, self.nulls)[:-2] / self.rows
        then = np.array(spread.shares[:-2])
        if isinstance(spread, CategorySpread):
            names = [shown(self.feature.categories[code]) for code in spread.codes]
        else:
            names = [f"up to {rounded(edge, 6)}" for edge in spread.edges]
            now, then = np.cumsum(now), np.cumsum(then)
        moved = np.abs(now - then)
        if moved.max(initial=0) >= 0.02:
            index = moved.argmax()
            yield _then_and_now(names[index], then[index], now[index])


def _then_and_now(words: str, then: float, now: float) -> str:
    return f"{words} in {rough_percent(then)} of rows at training, {rough_percent(now)} now"


def _share_then(spread: Spread, values: np.ndarray) -> float:
    """Give training's share of the one bin that holds these values, or 0 outside its range."""
    if isinstance(spread, NumberSpread) and ((values < spread.low) | (values > spread.high)).all():
        return 0.0
    return spread.shares[int(spread.bin_of(values[:1])[0])]


def rounded(value: float, digits: int) -> str:
    """Write a number with so many significant digits.

    >>> rounded(541234.5, 2), rounded(0.00123, 2)
    ('540,000', '0.0012')
    """
    return f"{float(f'{value:.{digits}g}'):,.12g}"


def rough_percent(share: float) -> str:
    """Write a share with two significant digits, or with three where that would read as 100%."""
    return f"{rounded(100 * share, 3 if share > 0.99 else 2)}%"


def psi(counts: np.ndarray, shares: tuple[float, ...]) -> float:
    """Give the population stability index of a feed's counts by bin, against training's shares."""
    return _psi_of_shares(
        np.maximum(counts / counts.sum(), _LEAST_SHARE), np.maximum(shares, _LEAST_SHARE)
    )


def beyond_chance(counts: np.ndarray, shares: tuple[float, ...], training_rows: float) -> float:
    """Give PSI, less the most that chance plausibly gives. An empty bin counts as half a row."""
    rows = counts.sum()
    now, then = counts / rows, np.array(shares)
    # Where a bin is too rare to show in one of the two samples, they do not differ.
    now = np.maximum(now, np.clip(then, _LEAST_SHARE, max(0.5 / rows, _LEAST_SHARE)))
    then = np.maximum(then, np.clip(now, _LEAST_SHARE, max(0.5 / training_rows, _LEAST_SHARE)))
    # What PSI is on average where nothing has changed.
    freedom = max(int(np.count_nonzero(shares)) - 1, 1)
    usual = float(freedom * (1 / rows + 1 / training_rows))
    # The upper tail of chi-squared, by Wilson and Hilferty's cube.
    spread = 2 / (9 * freedom)
    most = usual * (1 - spread + _SELDOM_DEVIATIONS * spread**0.5) ** 3
    return max(_psi_of_shares(now, then) - most, 0.0)


def _psi_of_shares(now: np.ndarray, then: np.ndarray) -> float:
    return float((now - then) @ np.log(now / then))
