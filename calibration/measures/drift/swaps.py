"""Find a feed's numbers that have swapped places, in a pair or a longer ring.

Each must look more like another's training rows than like its own. Real drift can do that too, so
the correlations are asked as well: they stay as they were when numbers drift, and move in a swap.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from calibration.measures.drift.features import FeatureDrift
from calibration.measures.drift.gaps import NEARER, WIDE_GAP, Gaps
from calibration.parts.spread import rank_correlations

_LEAST_GAP, _LEAST_GAIN = 0.05, 0.03
_BOTH_NEARER = 1.5  # times, where the gaps and the correlations both speak for a swap
_ALIKE = 0.8  # a correlation
_FURTHER = 1.2  # times, from which the correlations speak against it


def find_swaps(features: Sequence[FeatureDrift], n_units: float) -> dict[str, str]:
    """Give, for each column that is out of place, the feature whose values it holds."""
    moved = {}
    for drift in features:
        gaps = Gaps.of(drift, n_units)
        if gaps and gaps.beyond_chance > _LEAST_GAP:
            moved[drift.name] = gaps
    swaps: dict[str, str] = {}
    if len(moved) < 2:
        return swaps
    for ring in _rings(moved):
        before = np.array([moved[name].of_feed for name in ring])
        after = np.array([moved[other].to(moved[name].values) for name, other in ring.items()])
        is_wide = all(moved[name].beyond_chance > WIDE_GAP for name in ring)
        is_plain = (is_wide or _move_together(features, ring)) and (NEARER * after <= before).all()
        gain = _gain_in_correlations(features, ring, n_units)
        both_speak = gain > _BOTH_NEARER and _BOTH_NEARER * after.sum() <= before.sum()
        if both_speak or (is_plain and gain > 1 / _FURTHER):
            swaps |= ring
    return swaps


def _rings(moved: Mapping[str, Gaps]) -> list[dict[str, str]]:
    """Match the columns to the baselines that fit them best, and give the rings that this makes."""
    from scipy.optimize import linear_sum_assignment  # which a quiet night need not wait for

    samples = [column.values for column in moved.values()]
    gaps = np.array([[baseline.to(values) for baseline in moved.values()] for values in samples])
    # Flags can trade their shares by real drift, as those of two months do.
    is_flag = np.array([np.isin(values, (0, 1)).all() for values in samples])
    is_allowed = (gaps < np.diag(gaps)[:, None] - _LEAST_GAIN) & ~np.outer(is_flag, is_flag)
    np.fill_diagonal(is_allowed, True)
    _, matches = linear_sum_assignment(np.where(is_allowed, gaps, np.inf))
    names = list(moved)
    fits = {name: names[index] for name, index in zip(names, matches, strict=True)}
    rings = []
    for name in names:
        ring = {}
        while name in fits:
            ring[name] = fits.pop(name)
            name = ring[name]
        if len(ring) > 1:
            rings.append(ring)
    return rings


def _move_together(features: Sequence[FeatureDrift], ring: Mapping[str, str]) -> bool:
    """Say whether the ring's numbers were so alike that real drift would not move them apart."""
    known = features[0].baseline.correlations
    if not set(ring) <= set(known):
        return False
    return all(known[name][list(known).index(other)] > _ALIKE for name, other in ring.items())


def _gain_in_correlations(
    features: Sequence[FeatureDrift], ring: Mapping[str, str], n_units: float
) -> float:
    """Say how many times nearer to training's the correlations come once the ring is undone.

    It is 1 where they cannot tell.
    """
    known = features[0].baseline.correlations
    samples = {drift.name: drift.sample for drift in features}
    if not set(ring) <= set(known) <= set(samples):
        return 1.0
    names = list(known)
    now, then = rank_correlations([samples[name] for name in names]), np.array([*known.values()])
    undone = [names.index(ring.get(name, name)) for name in names]
    is_telling = np.isin(names, list(ring))[:, None] & ~np.eye(len(names), dtype=bool)
    noise = min(len(samples[names[0]]), n_units) ** -0.5

    def distance(expected: np.ndarray) -> float:
        return max(float(np.sqrt(np.mean((now - expected)[is_telling] ** 2))), noise)

    return distance(then) / distance(then[np.ix_(undone, undone)])
