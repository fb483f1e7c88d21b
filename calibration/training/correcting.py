"""Fit a correction by segment, and keep it only if it helps out of fold.

Each shift is shrunk by empirical Bayes. The true shifts are taken to come from a mixture of normal
distributions round zero, of many widths, whose weights are fitted (Stephens 2017). So a few bad
segments are corrected in full, while the noise in the many sound ones is left alone.
The calibrator is fitted before the shifts, which suits a value that is new to the model.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from calibration import limits
from calibration.calibrators.correction import Correction, shifted, shifted_classes
from calibration.errors import shown
from calibration.features import Feature
from calibration.features.infer import categories_of
from calibration.logits import row_losses, sigmoid, to_logits
from calibration.model.scorer import Scorer
from calibration.training.choosing import Chosen, near_tie
from calibration.training.design import Design

_ROUNDS = 3  # over several classes
_WIDTHS = np.array([0.0, *(0.02 * 2 ** np.arange(0, 7.5, 0.5))])  # in log odds


def segments_of(name: str, column: pa.Array) -> Feature:
    categories = categories_of(column)
    way_out = "Correct by a coarser column, or group its values first."
    limits.check(
        len(categories), limits.SEGMENTS, f"values to correct by in {shown(name)}", way_out
    )
    return Feature(name, "category", categories, keeps_unseen=True)


@dataclass(frozen=True)
class _Rows:
    segment: np.ndarray
    logits: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    unit: np.ndarray  # shared by the rows of one unit in one segment

    def take(self, rows: np.ndarray) -> "_Rows":
        return _Rows(*(array[..., rows] for array in vars(self).values()))


def correct(
    chosen: Chosen, feature: Feature, design: Design, folds: list[np.ndarray]
) -> tuple[Chosen, Correction | None]:
    """`chosen` comes back with the corrected loss and, if that wins, the corrected probability."""
    left_alone = f"{shown(feature.name)} is a feature, but shifts no probability"
    if chosen.probability is None:
        return _noted(chosen, f"{left_alone}: there are too few rows to test a correction."), None
    size = len(feature.categories) + 1
    segment = np.nan_to_num(design.encoded(feature), nan=size - 1).astype(np.int64)
    unit = np.unique(design.unit * size + segment, return_inverse=True)[1]
    rows = _Rows(segment, to_logits(chosen.probability), design.label, design.weight, unit)
    fit, shift = (_shifts, shifted) if design.n_classes == 2 else (_class_shifts, shifted_classes)
    held_out = np.select(folds, [fit(rows.take(~held), size)[..., segment] for held in folds])
    corrected = shift(chosen.probability, held_out)
    before, after = (
        design.weight * row_losses(p, design.label) for p in (chosen.probability, corrected)
    )
    chosen = replace(
        chosen, losses=chosen.losses | {f"{chosen.name}, corrected": float(after.mean())}
    )
    if near_tie(before, after, design.unit):
        return _noted(chosen, f"{left_alone}: a correction did not help out of fold."), None
    shifts = fit(rows, size)
    mean = np.average(shifts[..., segment], -1, design.weight)
    means = tuple(mean.tolist()) if mean.ndim else float(mean)
    correction = Correction(feature, tuple(shifts.ravel().tolist()), means)
    return replace(chosen, probability=corrected), correction


def with_correction(scorer: Scorer, feature: Feature, correction: Correction | None) -> Scorer:
    """The column becomes a feature, whether or not it corrects anything."""
    scorer = replace(scorer, stages=(*scorer.stages, *filter(None, [correction])))
    if any(known.name == feature.name for known in scorer.features):
        return scorer
    if scorer.rates or scorer.counters:  # whose inputs are numbered after the features
        head = scorer.forest_head
        moved = head.forest.feature + (head.forest.feature >= len(scorer.features))
        scorer = replace(scorer, head=replace(head, forest=replace(head.forest, feature=moved)))
    return replace(scorer, features=(*scorer.features, feature))


def _noted(chosen: Chosen, note: str) -> Chosen:
    return replace(chosen, notes=[*chosen.notes, note])


def _class_shifts(rows: _Rows, size: int) -> np.ndarray:
    """Classes x segments. Each class in turn is fitted against the rest, with their shifts in."""
    shifts, powers = np.zeros((len(rows.label), size)), np.exp(rows.logits)
    total = powers.sum(axis=0)
    surplus = [np.bincount(rows.segment, one, size) for one in rows.weight * (rows.label - powers)]
    worst_first = np.argsort(-(np.square(surplus).sum(axis=1) / (powers @ rows.weight)))
    for code in np.tile(worst_first, _ROUNDS):
        rest = np.maximum(total - powers[code], 1e-15)
        own = replace(rows, logits=rows.logits[code] - np.log(rest), label=rows.label[code])
        shifts[code] = _shifts(own, size)
        powers[code] = np.exp(rows.logits[code] + shifts[code, rows.segment])
        total = rest + powers[code]
    return shifts


def _shifts(rows: _Rows, size: int) -> np.ndarray:
    def sums(shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each segment's surplus of positives, and how fast a shift reduces it."""
        p = sigmoid(rows.logits + shifts[rows.segment])
        surplus, speed = (
            np.bincount(rows.segment, rows.weight * term, size)
            for term in (rows.label - p, p * (1 - p))
        )
        return surplus, np.maximum(speed, 1e-100)

    shifts = np.zeros(size)
    surplus, speed = sums(shifts)
    noise = _variance_of_surplus(rows, size) / speed**2
    kept, is_met = np.zeros(size), noise > 0
    kept[is_met] = _kept_share((surplus / speed)[is_met], noise[is_met])
    penalty = speed * (1 - kept) / np.maximum(kept, 1e-12)
    for _ in range(50):  # Newton's method
        step = np.clip((surplus - penalty * shifts) / (speed + penalty), -1, 1)
        shifts += step
        if np.abs(step).max() < 1e-6:
            break
        surplus, speed = sums(shifts)
    return shifts.round(6) + 0.0


def _variance_of_surplus(rows: _Rows, size: int) -> np.ndarray:
    """If the probabilities were true. Rows of one id count as evaluation/repeats.py has it."""
    p = sigmoid(rows.logits)
    residual = rows.weight * (rows.label - p)
    effect = max((np.bincount(rows.unit, residual) ** 2).sum() / (residual**2).sum(), 1.0)
    return effect * np.bincount(rows.segment, rows.weight**2 * p * (1 - p), size)


def _kept_share(raw: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """How much of each raw shift is real, on average, under the mixture that fits them best."""
    variance = noise[:, None] + _WIDTHS**2
    log_density = -0.5 * (raw[:, None] ** 2 / variance + np.log(variance))
    density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    weights = np.ones(len(_WIDTHS))
    for _ in range(200):  # expectation and maximisation, with one made-up segment that is sound
        belief = density * weights / (density @ weights)[:, None]
        weights = belief.sum(axis=0) + (_WIDTHS == 0) + 1e-12
    return (belief * _WIDTHS**2 / variance).sum(axis=1)
