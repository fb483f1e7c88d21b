"""The slices of one feature where a model is off by more than chance, and by enough to matter.

The whole table's gap is taken out first, by shifting every logit until the level is right.
Otherwise every large slice of a model that has drifted would be listed. That shift is known only
after the report's scan, so a search takes a scan of its own.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.features import as_arrow
from calibration.measures.reliability.bands import chance_of
from calibration.measures.reliability.curve import Curve
from calibration.measures.reliability.query import Query, Rows, codes_of
from calibration.measures.reliability.repeats import design_effect, unit_terms
from calibration.measures.reliability.verdict import gap_that_matters
from calibration.measures.states import States
from calibration.measures.unit_sample import Units, UnitSample
from calibration.parts.spread import Slicing

_FALSE_ALARMS = 0.02  # the share of true models in which anything is found, at most
_MOST_SPOTS = 20


class WeakSpot(TypedDict):
    """A run of one feature's slices. `z` is its gap in standard errors."""

    column: str
    feature: str
    rule: str
    rows: int
    mean_prediction: float
    observed_rate: float
    z: float


@dataclass(frozen=True)
class Search:
    """The search of one of the report's columns. Its batches have the column `slices:NAME`.

    That lists each row's slice in each of the `slicings`, numbered on from one to the next. The
    last three fields are those of the column's curve over the whole table.
    """

    name: str
    slicings: Sequence[Slicing]
    odds_factor: float
    class_weights: np.ndarray | None
    level_effect: float

    @classmethod
    def of(cls, name: str, slicings: Sequence[Slicing], whole: Curve) -> Self:
        return cls(name, slicings, whole.odds_factor(), whole.class_weights, whole.effects.level)

    def terms(self, rows: Rows, codes: Mapping[object, int]) -> dict[str, np.ndarray]:
        """Give what each labelled row adds to the sums of its slices."""
        (prediction,), weight = rows.predictions(self.name), rows.weight
        label = codes_of(rows.table["label"], codes)
        other_weight = weight if self.class_weights is None else self.class_weights[1 - label]
        shifted = prediction * self.odds_factor
        levelled = shifted / (1.0 - prediction + shifted)
        information = weight * levelled * (1.0 - levelled)
        return {
            "rows": np.ones(len(weight)),
            "weight": weight,
            "expected": weight * prediction,
            "positives": weight * label,
            "surplus": weight * (label - levelled),
            "information": information,
            "variance": other_weight * information,
        }

    def by_slice(self, rows: Rows, terms: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """Add up the rows' terms, with a line for every slice."""
        slices = np.asarray(as_arrow(rows.table[f"slices:{self.name}"]).flatten())
        n_slices = sum(slicing.size for slicing in self.slicings)
        sums = {name: np.zeros(n_slices) for name in terms}
        for of_feature in slices.reshape(-1, len(self.slicings)).T:
            index = of_feature.astype(np.intp)
            for name, term in terms.items():
                sums[name] += np.bincount(index, term, n_slices)
        return pd.DataFrame(sums)


@dataclass(frozen=True)
class Searched:
    """The state of a search's scan: each column's sums by slice, and a sample if ids repeat."""

    sums: States[str, pd.DataFrame]
    sample: UnitSample | None

    @classmethod
    def of(
        cls, query: Query, searches: Sequence[Search], codes: Mapping[object, int], batch: pa.Table
    ) -> Self:
        """Give the state of one batch. `codes` has 0 or 1 for each label that counts."""
        rows = Rows(query, batch)
        rows = rows.filter((rows.faults() == 0) & rows.has_label())
        sums = {
            search.name: search.by_slice(rows, search.terms(rows, codes)) for search in searches
        }
        return cls(States(sums), rows.sample() if query.keeps_sample else None)

    def __add__(self, other: Self) -> Self:
        sample = self.sample + other.sample if self.sample and other.sample else None
        return type(self)(self.sums + other.sums, sample)

    def weak_spots(
        self, query: Query, search: Search, codes: Mapping[object, int], tolerance: float
    ) -> list[WeakSpot]:
        """Give the weak spots of one of the columns that were searched, worst first."""
        sums, if_few_units = self.sums[search.name], 1.0
        if self.sample:
            # Where a unit lies partly outside a run of slices, its whole total overstates the
            # effect. That errs on the side of no alarm.
            sample = self.sample.sampled_rows()
            rows = Rows(query, sample.rows)
            terms = search.terms(rows, codes)
            of_units = unit_terms(Units(sample), terms["surplus"], terms["variance"])
            sums = sums.join(search.by_slice(rows, of_units))
            if not sample.is_complete:
                if_few_units = search.level_effect
        runs = pd.concat(_runs(sums, search.slicings, if_few_units), ignore_index=True)
        return _worst(_beyond_chance(runs), search, tolerance) if len(runs) else []


def _runs(
    sums: pd.DataFrame, slicings: Sequence[Slicing], if_few_units: float
) -> Iterator[pd.DataFrame]:
    """Give, for each feature, the sums of its runs of slices that begin and end with some rows."""
    start = 0
    for feature, slicing in enumerate(slicings):
        by_slice = sums.iloc[start : start + slicing.size]
        start += slicing.size
        first, last = np.array(slicing.runs()).T
        below = np.vstack([np.zeros(sums.shape[1]), by_slice.cumsum()])
        runs = pd.DataFrame(below[last + 1] - below[first], columns=sums.columns)
        whole = by_slice.sum()
        rest = whole - runs
        share = runs["information"] / max(whole["information"], 1e-300)
        variance_left = _variance_left(runs["variance"], rest["variance"], share)
        effect = 1.0
        if "units" in runs:
            inside = runs["variance"] * design_effect(runs, if_few_units)
            outside = rest["variance"] * design_effect(rest, if_few_units)
            effect = _variance_left(inside, outside, share) / variance_left
        is_filled = by_slice["rows"].to_numpy() > 0
        can_tell = (share > 0) & (variance_left > 1e-9 * whole["variance"])
        runs = runs.assign(
            feature=feature, first=first, last=last, variance_left=variance_left, effect=effect
        )
        yield runs[is_filled[first] & is_filled[last] & can_tell]


def _variance_left(inside: pd.Series, outside: pd.Series, share: pd.Series) -> pd.Series:
    """Give a run's variance after the shift, from those inside and outside it.

    The shift takes some of the run's own away, and brings in some of the rest's. So a large unit
    elsewhere moves every slice. `share` is the run's part in fitting the shift.
    """
    return inside * (1 - share) ** 2 + outside * share**2


def _beyond_chance(runs: pd.DataFrame) -> pd.DataFrame:
    """Give the runs that chance does not explain, by Holm's method, with their `z`."""
    variance = runs["variance_left"] * runs["effect"]
    step = runs["effect"] * runs["variance"] / runs["information"]
    chance = chance_of(runs["surplus"], variance, step)
    runs = runs.assign(z=runs["surplus"] / np.sqrt(variance), chance=chance)
    runs = runs.sort_values("chance", kind="stable")
    return runs[(runs["chance"] * np.arange(len(runs), 0, -1)).cummax() < _FALSE_ALARMS]


def _worst(runs: pd.DataFrame, search: Search, tolerance: float) -> list[WeakSpot]:
    """Choose the runs with the largest `z` whose gaps matter, and that do not overlap."""
    spots: list[WeakSpot] = []
    taken: set[tuple[int, int]] = set()
    for run in runs.sort_values("z", key=lambda z: -z.abs(), kind="stable").itertuples():
        predicted, observed = run.expected / run.weight, run.positives / run.weight
        # Beside a bad slice, the rest look off once the level is moved. So both gaps must matter.
        gaps = np.sign(run.z) * np.array([run.surplus / run.weight, observed - predicted])
        slices = {(run.feature, index) for index in range(run.first, run.last + 1)}
        if gaps.min() <= gap_that_matters(predicted, tolerance) or slices & taken:
            continue
        taken |= slices
        slicing = search.slicings[run.feature]
        spots.append(
            WeakSpot(
                column=search.name,
                feature=slicing.feature.name,
                rule=slicing.rule(run.first, run.last),
                rows=int(run.rows),
                mean_prediction=predicted,
                observed_rate=observed,
                z=run.z,
            )
        )
        if len(spots) == _MOST_SPOTS:
            break
    return spots
