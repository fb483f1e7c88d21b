"""Calibrate a column of another system's scores."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from calibration.calibrators import logistic
from calibration.errors import InputError, counted, option, shown
from calibration.features import Feature
from calibration.logits import logit, row_losses, sigmoid
from calibration.model.heads import ScoreColumn
from calibration.training.adopting import Adoption
from calibration.training.design import Design
from calibration.training.given import FitInputs, Origin

_LARGEST_LOGIT = 15
_CLEAR_LEAD = 3.0  # in log likelihood
_KNOTS = 200
_ROWS_A_PIECE = 30  # of the rarer class


class OfScoreColumn(Adoption):
    is_score_column = True

    def __init__(self, name: str) -> None:
        self._name, self.known_columns = name, [name]

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        return [Feature(name, "number") for name in sampled]

    def _origin(self, design: Design, inputs: FitInputs) -> Origin:
        values = design.rows.matrix[:, 0]
        if infinite := int(np.isinf(values).sum()):
            raise InputError(
                f"Score column {shown(self._name)} is infinite in {counted(infinite)}.\n"
                f"Correct them, or leave them out with {option('where')}."
            )
        is_probability = values.min() >= 0 and values.max() <= 1
        source = ScoreColumn() if is_probability else _on_best_scale(values, design)
        return Origin(source, "score_column", {})


def _on_best_scale(values: np.ndarray, design: Design) -> ScoreColumn:
    """Scores are read as logits, unless another rising scale clearly fits the labels better."""
    centre = float(values.mean())
    # No score may become a logit so large that the sigmoid makes ties.
    spread = float(max(values.std(), np.abs(values - centre).max() / _LARGEST_LOGIT))
    as_logits = ScoreColumn(centre, spread or 1.0)
    if len(np.unique(values)) < 3:
        return as_logits

    # On the scale of a log likelihood of independent units.
    by_unit = np.bincount(design.unit, design.weight)
    weight = design.weight * by_unit.sum() / (by_unit**2).sum()
    knots, ranks = _knots(values)
    # A few wild scores leave the others no room, however well a steep slope would then fit.
    is_squeezed = np.subtract(*np.interp([1, -1], ranks, knots)) < 0.01 * spread
    best, least = as_logits, np.inf
    if not is_squeezed:
        least = logistic.rescaled_loss(as_logits.logits(values), design.label, weight) - _CLEAR_LEAD
    for parts in _scales(knots, ranks, design.rarer):
        inputs = [np.interp(values, knots, part) for part in parts]
        slopes, intercept = logistic.fit(inputs, design.label, weight)
        if min(slopes) <= 0:
            continue
        levels = np.dot(slopes, parts) + intercept
        fitted = sigmoid(np.interp(values, knots, levels))
        # Akaike's criterion: each slope beyond the first costs 1.
        if (loss := weight @ row_losses(fitted, design.label) + len(parts) - 1) < least:
            best, least = _with_tails(knots, levels), loss
    return best


def _knots(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scores from all over the range, and their ranks as those of a normal distribution."""
    distinct, counts = np.unique(values, return_counts=True)
    ranks = ndtri((np.cumsum(counts) - counts / 2) / len(values))
    kept = np.unique(np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], _KNOTS)))
    return distinct[kept], ranks[kept]


def _scales(knots: np.ndarray, ranks: np.ndarray, rarer: int) -> Iterator[list[np.ndarray]]:
    """Each is a few rising functions at the knots, to be added up with a slope for each."""
    if knots[0] > 0:  # odds
        yield [np.log(knots)]
    if knots[0] >= 0 and knots[-1] <= 100:  # percentages
        yield [logit(knots / 100, padding=1e-6)]
    for n_pieces in (1, 2, 3, 5, 8):  # any other
        if n_pieces == 1 or rarer >= _ROWS_A_PIECE * n_pieces:
            ends = [-np.inf, *ndtri(np.arange(1, n_pieces) / n_pieces) * 1.3, np.inf]
            yield [np.clip(ranks, low, high) for low, high in pairwise(ends)]


def _with_tails(knots: np.ndarray, levels: np.ndarray) -> ScoreColumn:
    """Scores beyond the known range keep their order, but gain little for lying far out."""
    further = np.ptp(knots) * 10.0 ** np.array([0, 3, 6])
    steps = np.array([0.5, 1.0, 1.5])
    knots = np.concatenate([knots[0] - further[::-1], knots, knots[-1] + further])
    levels = np.concatenate([levels[0] - steps[::-1], levels, levels[-1] + steps])
    knots, first = np.unique(np.clip(knots, -1e300, 1e300), return_index=True)
    spread = max(1.0, float(np.abs(levels).max()) / _LARGEST_LOGIT)
    return ScoreColumn(0.0, spread, tuple(knots.tolist()), tuple(levels[first].tolist()))
