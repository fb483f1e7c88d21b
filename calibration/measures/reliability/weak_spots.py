"""The slices of one feature where a model is off by more than chance, and by enough to matter.

The whole table's gap is taken out first, by shifting every logit until the level is right.
Otherwise every large slice of a model that has drifted would be listed.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from calibration.measures.reliability.bands import chance_of
from calibration.measures.reliability.curve import Curve
from calibration.measures.reliability.repeats import design_effect
from calibration.measures.reliability.verdict import gap_that_matters
from calibration.parts.spread import Slicing

_FALSE_ALARMS = 0.02  # the share of true models in which anything is found, at most
_MOST_SPOTS = 20


def terms(prediction: Any, label: Any, weight: Any, whole: Curve) -> dict[str, Any]:
    """What a row adds to its slices' sums, in numpy or in Spark. `label` is 0.0 or 1.0."""
    factor, other_weight = whole.odds_factor(), weight
    if whole.class_weights is not None:
        of_negatives, of_positives = whole.class_weights.tolist()
        other_weight = label * of_negatives + (1.0 - label) * of_positives
    levelled = prediction * factor / (1.0 - prediction + prediction * factor)
    information = weight * levelled * (1.0 - levelled)
    return {
        "weight": weight,
        "expected": weight * prediction,
        "positives": weight * label,
        "levelled": weight * levelled,
        "information": information,
        "variance": other_weight * information,
    }


def residual(terms: Any) -> Any:
    return terms["positives"] - terms["levelled"]


def unit_terms(terms: Any, unit_residual: Any, unit_rows: Any) -> dict[str, Any]:
    """A row's share of what `design_effect` needs, given its whole unit's residual and size.

    Shares add up over any run of slices. Where a unit lies partly outside the run, they overstate
    the effect, which errs on the side of no alarm.
    """
    own = residual(terms)
    return {
        "level": own * own,
        "unit_level": own * unit_residual,
        "crowded_level": (unit_rows - 1) * own * own,
        "crowded_variance": (unit_rows - 1) * terms["variance"],
    }


def find(
    totals: pd.DataFrame, slicings: Sequence[Slicing], tolerance: float
) -> list[dict[str, Any]]:
    """`totals` has `rows` and the sums of `terms`, and perhaps `unit_terms`. Worst first."""
    runs = pd.concat(_runs(totals, slicings), ignore_index=True)
    if not len(runs):
        return []
    surplus, variance = residual(runs), runs["variance_left"] * runs["effect"]
    runs["z"] = surplus / np.sqrt(variance)
    chance = chance_of(surplus, variance, runs["effect"] * runs["variance"] / runs["information"])
    runs = runs.assign(p=chance, surplus=surplus).sort_values("p", kind="stable")
    runs = runs[(runs["p"] * np.arange(len(runs), 0, -1)).cummax() < _FALSE_ALARMS]  # Holm

    runs["mean_prediction"] = runs["expected"] / runs["weight"]
    runs["observed_rate"] = runs["positives"] / runs["weight"]
    chosen: list[Any] = []
    for run in runs.sort_values("z", key=lambda z: -z.abs(), kind="stable").itertuples():
        # Beside a bad slice, the rest look off once the level is moved. So both gaps must matter.
        gaps = np.sign(run.z) * np.array(
            [run.surplus / run.weight, run.observed_rate - run.mean_prediction]
        )
        overlaps = (
            one.place == run.place and one.first <= run.last and run.first <= one.last
            for one in chosen
        )
        if gaps.min() > gap_that_matters(run.mean_prediction, tolerance) and not any(overlaps):
            chosen.append(run)
        if len(chosen) == _MOST_SPOTS:
            break
    return [
        {
            "feature": slicings[run.place].feature.name,
            "rule": slicings[run.place].rule(run.first, run.last),
            "rows": int(run.rows),
            **{key: getattr(run, key) for key in ("mean_prediction", "observed_rate", "z")},
        }
        for run in chosen
    ]


def _runs(totals: pd.DataFrame, slicings: Sequence[Slicing]) -> Iterator[pd.DataFrame]:
    """For each feature, the sums of its runs of slices that begin and end with some rows."""
    start = 0
    for place, slicing in enumerate(slicings):
        by_slice = totals.reindex(range(start, start + slicing.size), fill_value=0)
        start += slicing.size
        first, last = np.array(slicing.runs()).T
        below = np.vstack([np.zeros(totals.shape[1]), by_slice.cumsum()])
        runs = pd.DataFrame(below[last + 1] - below[first], columns=totals.columns)
        whole = by_slice.sum()
        share = runs["information"] / max(whole["information"], 1e-300)
        left = _variance_left(runs["variance"], whole["variance"] - runs["variance"], share)
        runs["effect"] = 1.0
        if "unit_level" in runs:
            inside, outside = (
                part["variance"] * design_effect(part) for part in (runs, whole - runs)
            )
            runs["effect"] = _variance_left(inside, outside, share) / left
        filled = by_slice["rows"].to_numpy() > 0
        can_tell = filled[first] & filled[last] & (share > 0) & (left > 1e-9 * whole["variance"])
        yield runs.assign(place=place, first=first, last=last, variance_left=left)[can_tell]


def _variance_left(inside: pd.Series, outside: pd.Series, share: pd.Series) -> pd.Series:
    """The fitted shift takes some of a run's variance away, and brings in some of the rest's.

    So a large unit elsewhere moves every slice.
    """
    return inside * (1 - share) ** 2 + outside * share**2
