"""Calibrate a column of another system's scores, or one for each of several classes."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import cast

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from calibration.calibrators import TwoClasses, logistic
from calibration.calibrators.base import HeldOutRows, UnfitError
from calibration.calibrators.scaling import Platt
from calibration.errors import InputError, counted, listed, option, shown
from calibration.features import Feature
from calibration.logits import logit, row_losses, sigmoid
from calibration.names import folded
from calibration.parts.heads import ClassColumn, ScoreColumn, ScoreColumns
from calibration.spelling import find_class
from calibration.training import choosing, direction
from calibration.training.adopting import TURNED_ROUND, Adoption
from calibration.training.design import Design
from calibration.training.fit_inputs import FitInputs, Origin

_LARGEST_LOGIT = 15
_CLEAR_LEAD = 3.0  # in log likelihood
_KNOTS = 200
_MOST_CODES, _FEWEST_CODED = 5, 3  # values, and rows of each
_WIDE_GAP = 20  # times the usual one between distinct scores
_LEAST_PART = 0.05  # of its usual share, that a class with no column keeps
_ROWS_A_PIECE = 30  # of the rarer class
_log = logging.getLogger("leafcal")


class AdoptedScoreColumn(Adoption):
    """One column of scores, for two classes."""

    n_score_columns = 1

    def __init__(self, name: str) -> None:
        self.known_columns = [name]

    def outputs(self, classes: Sequence[str]) -> tuple[Sequence[str], int]:
        if len(classes) > 2:
            raise InputError(
                f"One column of scores cannot tell {len(classes)} classes apart.\n"
                f"Give one for each, with {option('score-columns')}."
            )
        return (), 2

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        return [Feature(name, "number") for name in sampled]

    def _is_for_other_class(self, score: np.ndarray, design: Design, inputs: FitInputs) -> bool:
        return False  # its head has found the direction

    def origin(self, design: Design, inputs: FitInputs) -> Origin:
        head = _head_of(design.features[0], design)
        return Origin(head, "score_column", {}, notes=[TURNED_ROUND] if head.falls else [])


class AdoptedScoreColumns(AdoptedScoreColumn):
    """A column of scores for each of several classes, or for all but one."""

    def __init__(self, by_class: Mapping[str, str]) -> None:
        self._by_class, self.n_score_columns = by_class, len(by_class)
        self.known_columns = [*map(str, by_class.values())]

    def outputs(self, classes: Sequence[str]) -> tuple[Sequence[str], int]:
        """Give the classes and their number, and put the columns in the classes' order."""
        if len(classes) < 3:
            raise InputError(
                f"{option('score-columns')} needs three or more classes, in {option('classes')}.\n"
                f"For two, give the positive one's scores with {option('score-column')}."
            )
        self._by_code = {find_class(key, classes): name for key, name in self._by_class.items()}
        lacking = [name for code, name in enumerate(classes) if code not in self._by_code]
        n_columns = len({folded(name) for name in self._by_code.values()})
        if len(lacking) > 1 or n_columns < len(self._by_class):
            raise InputError(
                f"Each class but one needs a column of its own: {listed(lacking or classes)}.\n"
                f"Give them with {option('score-columns')}."
            )
        self.known_columns = [str(self._by_code[code]) for code in sorted(self._by_code)]
        return classes, len(classes)

    def origin(self, design: Design, inputs: FitInputs) -> Origin:
        """Join the columns, each first calibrated for its own class against the rest."""
        absent = inputs.sample.absent_classes
        if absent:
            raise InputError(
                f"No row has the class {listed(absent)}, so its scores cannot be read.\n"
                f"Give more rows, or leave it out of {option('classes')}."
            )
        scores = np.array([design.encoded(feature) for feature in design.features])
        if _are_probabilities(scores):  # others may fall with their classes
            with_column = sorted(self._by_code)
            classes = [inputs.sample.classes.names[code] for code in with_column]
            label = design.label[with_column]
            inputs.checks.enforce(direction.check_order(scores, label, classes, "score-columns"))
        pairs = zip(sorted(self._by_code), design.features, strict=True)
        columns = {
            code: _class_column(feature, design.for_class(code), inputs) for code, feature in pairs
        }
        shares = np.average(design.label, 1, design.weight)
        least = _LEAST_PART * float(np.delete(shares, [*columns]).sum())
        joined = ScoreColumns(tuple(map(columns.get, range(design.n_classes))), least)
        return Origin(joined, "score_column", {})


def _class_column(feature: Feature, design: Design, inputs: FitInputs) -> ClassColumn:
    """Calibrate one class's column against the rest. One with no signal becomes a constant."""
    head = _head_of(feature, design)
    score = head.scores(design.encoded(feature))
    rows = HeldOutRows(score, 0 * score, design.label, design.weight)
    try:
        Platt.fit(rows)
    except UnfitError:
        _log.warning("%s tells nothing of its class, so it is not used", shown(feature.name))
        _, base_logit = logistic.fit([], design.label[0], design.weight)
        return ClassColumn(head, Platt(slope=0.0, intercept=base_logit, padding=1e-15))
    origin, inputs = Origin(head, "score_column", {}), replace(inputs, calibrator="auto")
    chosen = choosing.choose_calibrator(inputs, design, origin, score)
    return ClassColumn(head, cast(TwoClasses, chosen.calibrator))


def _head_of(feature: Feature, design: Design) -> ScoreColumn:
    """Fit how a score column is read: its sentinel codes, its direction and its scale."""
    values = design.encoded(feature)
    infinite = int(np.isinf(values).sum())
    if infinite:
        raise InputError(
            f"Score column {shown(feature.name)} is infinite in {counted(infinite)}.\n"
            f"Correct them, or leave them out with {option('where')}."
        )
    codes = [] if _are_probabilities(values) else _far_common_values(values)
    is_score = ~np.isin(values, codes)
    if not np.ptp(design.rows.label[is_score]):
        codes, is_score = [], np.ones(len(values), bool)
    scores, label = values[is_score], design.label[0, is_score]
    falls = direction.falls(scores[None], label[None], is_meant_to_rise=_are_probabilities(scores))
    # All is fitted for the class that the scores rise with, and turned round at the end.
    label = label ^ falls
    # On the scale of a log likelihood of independent units.
    by_unit = np.bincount(design.unit, design.weight)
    weight = design.weight * by_unit.sum() / (by_unit**2).sum()
    head = ScoreColumn()
    if not _are_probabilities(scores):
        head = _on_best_scale(scores, label, weight[is_score])
    if codes:
        head = _with_codes(head, codes, values, design.label[0] ^ falls, weight)
    return replace(head, falls=falls)


def _are_probabilities(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def _far_common_values(values: np.ndarray) -> list[float]:
    """Find sentinel codes, such as 999999 for no score: repeated values beyond a wide gap."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 4:
        return []
    low, middle, high = np.quantile(distinct, [0.25, 0.5, 0.75], method="nearest")
    gaps = np.diff(distinct)
    is_wide = gaps > max((high - low) / 2, _WIDE_GAP * np.median(gaps))
    stretch = np.append(0, np.cumsum(is_wide))
    is_far = stretch != stretch[distinct == middle]
    codes = distinct[is_far & (counts >= _FEWEST_CODED)]
    return codes.tolist() if len(codes) <= _MOST_CODES else []


def _with_codes(
    head: ScoreColumn, codes: list[float], values: np.ndarray, label: np.ndarray, weight: np.ndarray
) -> ScoreColumn:
    """Map each sentinel code to the score that has the same rate of positives as its rows."""
    is_score = ~np.isin(values, codes)
    logits = logit(head.scores(values[is_score]), padding=1e-6)
    (slope,), intercept = logistic.fit(logits, label[is_score], weight[is_score])
    base_rate, code_scores = np.average(label, weights=weight), []
    for code in codes:
        of_code = weight * (values == code)
        rate = (of_code @ label + base_rate) / (of_code.sum() + 1)  # with one more, average row
        level = (logit(rate) - intercept) / max(slope, 0.01)
        code_scores.append(float(sigmoid(np.clip(level, -_LARGEST_LOGIT, _LARGEST_LOGIT))))
    return replace(head, codes=tuple(codes), code_scores=tuple(code_scores))


def _on_best_scale(values: np.ndarray, label: np.ndarray, weight: np.ndarray) -> ScoreColumn:
    """Read the scores as logits, unless another monotone scale clearly fits the labels better."""
    centre = float(values.mean())
    # No score may become a logit so large that the sigmoid makes ties.
    spread = float(max(values.std(), np.abs(values - centre).max() / _LARGEST_LOGIT))
    as_logits = ScoreColumn(centre, spread or 1.0)
    if len(np.unique(values)) < 3:
        return as_logits

    knots, ranks = _knots(values)
    # A few wild scores leave the others no room, however well a steep slope would then fit.
    usual_low, usual_high = np.interp([-1, 1], ranks, knots)
    is_squeezed = usual_high - usual_low < 0.01 * spread
    best, least = as_logits, np.inf
    if not is_squeezed:
        logits = as_logits.logits(values)
        least = logistic.rescaled_loss(logits[None], label[None], weight) - _CLEAR_LEAD
    for parts in _scales(knots, ranks, min(label.sum(), (~label).sum())):
        inputs = [np.interp(values, knots, part) for part in parts]
        slopes, intercept = logistic.fit(inputs, label, weight)
        if min(slopes) <= 0:
            continue
        levels = np.dot(slopes, parts) + intercept
        fitted = sigmoid(np.interp(values, knots, levels))
        # Akaike's criterion: each slope beyond the first costs 1.
        loss = weight @ row_losses(fitted[None], label[None]) + len(parts) - 1
        if loss < least:
            best, least = _with_tails(knots, levels), loss
    return best


def _knots(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pick sorted knots over the scores' whole range. Also give their normal quantiles."""
    distinct, counts = np.unique(values, return_counts=True)
    ranks = ndtri((np.cumsum(counts) - counts / 2) / len(values))
    kept = np.unique(np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], _KNOTS)))
    return distinct[kept], ranks[kept]


def _scales(knots: np.ndarray, ranks: np.ndarray, rarer: int) -> Iterator[list[np.ndarray]]:
    """Give the scales to try, each as a list of monotone basis functions at the knots."""
    if knots[0] > 0:  # odds
        yield [np.log(knots)]
    if knots[0] >= 0 and knots[-1] <= 100:  # percentages
        yield [logit(knots / 100, padding=1e-6)]
    for n_pieces in (1, 2, 3, 5, 8):  # any other
        if n_pieces == 1 or rarer >= _ROWS_A_PIECE * n_pieces:
            ends = [-np.inf, *ndtri(np.arange(1, n_pieces) / n_pieces) * 1.3, np.inf]
            yield [np.clip(ranks, low, high) for low, high in pairwise(ends)]


def _with_tails(knots: np.ndarray, levels: np.ndarray) -> ScoreColumn:
    """Extend a scale, so that scores beyond its range keep their order but gain little."""
    further = np.ptp(knots) * 10.0 ** np.array([0, 3, 6])
    steps = np.array([0.5, 1.0, 1.5])
    knots = np.concatenate([knots[0] - further[::-1], knots, knots[-1] + further])
    levels = np.concatenate([levels[0] - steps[::-1], levels, levels[-1] + steps])
    knots, first = np.unique(np.clip(knots, -1e300, 1e300), return_index=True)
    spread = max(1.0, float(np.abs(levels).max()) / _LARGEST_LOGIT)
    return ScoreColumn(0.0, spread, tuple(knots.tolist()), tuple(levels[first].tolist()))
