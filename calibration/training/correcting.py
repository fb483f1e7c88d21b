"""Fit a correction by segment, and keep it only if it helps out of fold.

Each shift is shrunk by empirical Bayes. The true shifts are taken to come from a mixture of normal
distributions round zero, of many widths, whose weights are fitted (Stephens 2017). So a few bad
segments are corrected in full, while the noise in the many sound ones is left alone.
The calibrator is fitted first, which suits a value that is new to the model. Far segments flatten
its slope, so the correction has a slope of its own.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from calibration import limits
from calibration.calibrators import Stage, logistic, reads_leaves
from calibration.calibrators.correction import Correction
from calibration.errors import shown
from calibration.features import Feature
from calibration.features.feature import UNSEEN
from calibration.features.infer import categories_of
from calibration.logits import from_logits, row_losses, sigmoid, to_logits
from calibration.parts.scorer import Scorer
from calibration.training.choosing import Chosen, near_tie
from calibration.training.design import Design
from calibration.training.given import FitInputs, Origin

_UNSEEN_SEGMENT = int(UNSEEN)
_MOST_TURNS, _STEEPEST = 10, 10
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

    @classmethod
    def of(cls, feature: Feature, probability: np.ndarray, design: Design) -> "_Rows":
        size = len(feature.categories) + 1
        segment = np.nan_to_num(design.encoded(feature), nan=size - 1).astype(np.int64)
        unit = np.unique(design.unit * (size + 1) + segment, return_inverse=True)[1]
        return cls(segment, to_logits(probability), design.label, design.weight, unit)

    def take(self, rows: np.ndarray) -> "_Rows":
        return _Rows(*(array[..., rows] for array in vars(self).values()))


def correct(
    chosen: Chosen, feature: Feature, design: Design, folds: list[np.ndarray], requested: str
) -> tuple[Chosen, Correction | None]:
    """`chosen` comes back with the corrected loss and, if that wins, the corrected probability.

    Where the `requested` calibrator leaves the slope alone, so does the correction.
    """
    left_alone = f"{shown(feature.name)} is a feature, but shifts no probability"
    if chosen.probability is None:
        return _noted(chosen, f"{left_alone}: there are too few rows to test a correction."), None
    rows = _Rows.of(feature, chosen.probability, design)
    with_slope = requested not in ("none", "shift")
    corrected = _out_of_fold(rows, feature, folds, with_slope=with_slope)
    before, after = _losses(chosen.probability, design), _losses(corrected, design)
    chosen = replace(
        chosen, losses=chosen.losses | {f"{chosen.name}, corrected": float(after.mean())}
    )
    if near_tie(before, after, design.unit):
        return _noted(chosen, f"{left_alone}: a correction did not help out of fold."), None
    slope, shifts = _fit(rows, feature, with_slope=with_slope)
    mean = np.average(shifts[..., rows.segment], -1, design.weight)
    means = mean.item() if len(mean) == 1 else tuple(mean.tolist())
    correction = Correction(feature, tuple(shifts.ravel().tolist()), means, slope)
    return replace(chosen, probability=corrected), correction


def retested(
    inputs: FitInputs, origin: Origin, design: Design, folds: list[np.ndarray]
) -> tuple[FitInputs, Origin]:
    """Take out a parent's corrections that no longer hold, and have the first one fitted anew.

    One that the calibrator cannot keep, as it starts from the leaves, is fitted anew too.
    """
    if origin.ranking is None or inputs.keep_ranking or inputs.calibrator == "none":
        return inputs, origin
    for correction in origin.ranking.corrections:
        name = correction.feature.name
        assert origin.ranking
        if reads_leaves(inputs.calibrator) or _is_stale(origin.ranking, correction, design, folds):
            is_refitted = inputs.correct_by is None
            fate = "fitted anew" if is_refitted else "left out"
            note = f"The parent's correction by {shown(name)} does not suit these rows: {fate}."
            ranking = ranking_of(origin.ranking, without=name)
            origin = replace(origin, ranking=ranking, notes=[*origin.notes, note])
            inputs = replace(inputs, correct_by=inputs.correct_by or name)
    return inputs, origin


def ranking_of(parent: Scorer, *, without: str | None) -> Scorer | None:
    """Give a parent's stages up to the last that changes the order, but for one correction."""
    stages = _stages_without(parent, without)
    while stages and not (stages[-1].reads_leaves or isinstance(stages[-1], Correction)):
        stages.pop()
    return replace(parent, stages=tuple(stages)) if stages else None


def _stages_without(scorer: Scorer, column: str | None) -> list[Stage]:
    return [
        stage
        for stage in scorer.stages
        if not (isinstance(stage, Correction) and stage.feature.name == column)
    ]


def _is_stale(
    ranking: Scorer, correction: Correction, design: Design, folds: list[np.ndarray]
) -> bool:
    """Whether no correction, or a new one, does clearly better. Few labels leave it in place."""
    if not folds:
        return False

    def rescaled(scorer: Scorer) -> np.ndarray:
        return logistic.rescaled(to_logits(design.predict(scorer)), design.label, design.weight)

    feature = correction.feature
    bare = rescaled(replace(ranking, stages=tuple(_stages_without(ranking, feature.name))))
    anew = _out_of_fold(_Rows.of(feature, bare, design), feature, folds, with_slope=True)
    best = min(_losses(bare, design), _losses(anew, design), key=np.mean)
    return not near_tie(_losses(rescaled(ranking), design), best, design.unit, errors=2)


def _losses(probability: np.ndarray, design: Design) -> np.ndarray:
    return design.weight * row_losses(probability, design.label)


def _out_of_fold(
    rows: _Rows, feature: Feature, folds: list[np.ndarray], *, with_slope: bool
) -> np.ndarray:
    logits = rows.logits.copy()
    for held in folds:
        slope, shifts = _fit(rows.take(~held), feature, with_slope=with_slope)
        logits[..., held] = slope * rows.logits[..., held] + shifts[..., rows.segment[held]]
    return from_logits(np.where(rows.segment == _UNSEEN_SEGMENT, rows.logits, logits))


def _fit(rows: _Rows, feature: Feature, *, with_slope: bool) -> tuple[float, np.ndarray]:
    """Fit the slope and the shifts by turns. The shifts take in the slope's intercept."""
    rows, size = rows.take(rows.segment != _UNSEEN_SEGMENT), len(feature.categories) + 1
    intercept: np.ndarray | float = 0.0
    slope, shifts = 1.0, _class_shifts(rows, size)
    can_fit = with_slope and shifts.any() and rows.label.any() and not rows.label.all()
    for _ in range(_MOST_TURNS if can_fit else 0):
        found, level = logistic.fit_scale(
            rows.logits, rows.label, rows.weight, shifts[..., rows.segment]
        )
        if not 1 / _STEEPEST < found < _STEEPEST:
            break
        has_settled, slope, intercept = abs(found - slope) < 0.005, found, level
        rescaled = to_logits(from_logits(slope * rows.logits + intercept))
        shifts = _class_shifts(replace(rows, logits=rescaled), size)
        if has_settled:
            break
    return round(slope, 6), (shifts + intercept).round(6) + 0.0


def with_correction(scorer: Scorer, feature: Feature, correction: Correction | None) -> Scorer:
    """The column becomes a feature, whether or not it corrects anything."""
    is_read = any(used.name == feature.name for used in scorer.used)
    scorer = replace(scorer, stages=(*scorer.stages, *filter(None, [correction])))
    for place, known in enumerate(scorer.features):
        if known.name != feature.name:
            continue
        if is_read or known.kind != "category" or known.hashed:
            return scorer
        # The model forgot its values while nothing read them, and drift needs them now.
        features = (*scorer.features[:place], feature, *scorer.features[place + 1 :])
        return replace(scorer, features=features)
    if scorer.lookup:  # whose inputs are numbered after the features
        head = scorer.forest_head
        moved = head.forest.feature + (head.forest.feature >= len(scorer.features))
        scorer = replace(scorer, head=replace(head, forest=replace(head.forest, feature=moved)))
    return replace(scorer, features=(*scorer.features, feature))


def _noted(chosen: Chosen, note: str) -> Chosen:
    return replace(chosen, notes=[*chosen.notes, note])


def _class_shifts(rows: _Rows, size: int) -> np.ndarray:
    """Classes x segments. Each class in turn is fitted against the rest, with their shifts in."""
    if len(rows.label) == 1:
        return np.stack([_shifts(replace(rows, logits=rows.logits[0], label=rows.label[0]), size)])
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
