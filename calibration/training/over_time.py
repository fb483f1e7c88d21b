"""Calibrate with a time: the shape comes from the stretches, and the level from the latest rows.

A fold's forest has not seen its stretch, and so misses that stretch's level by more than the final
forest will, which has. A *stand-in* tells by how much: it is grown on all periods, but for some
units, the *probes*.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calibration.calibrators import Calibrator, apply_stages
from calibration.calibrators.base import HeldOutRows, Prediction
from calibration.calibrators.classes import ClassScaling
from calibration.calibrators.isotonic import Isotonic
from calibration.calibrators.refresh import Refresh
from calibration.calibrators.scaling import Uncalibrated
from calibration.errors import InputError, option, shown
from calibration.logits import clip, from_logits, logit, sigmoid, to_logits
from calibration.parts.heads import ForestHead
from calibration.parts.scorer import Scorer
from calibration.timing import MOST_PERIODS, Periods
from calibration.training import leaf_regression, levels, stretches
from calibration.training.choosing import Chosen
from calibration.training.design import Design
from calibration.training.fit_inputs import FitInputs, Origin

_ROWS_A_SPAN = 50  # of the rarer classes
_PROBED = 5  # one unit in so many


def require_periods(inputs: FitInputs) -> None:
    """Refuse to grow a forest with a time on a single period."""
    if inputs.sample.time is None:
        return
    periods = Periods.of(inputs.sample.time)
    if len(periods) > 1:
        return
    column, excluded = str(inputs.outcome.time), inputs.sample.sampling.excluded
    immature = ""
    if excluded.get("immature"):
        immature = f" The outcomes of {excluded['immature']:,} later rows are not known yet."
    raise InputError(
        f"All training rows are of a single period, {periods.names[0]} in {shown(column)}, so no "
        f"forest can be tested on another.{immature}\n"
        f"Give rows of two or more periods, or train without {option('time')} and with "
        f"{option('drop', column)}."
    )


def with_stretches(inputs: FitInputs, design: Design) -> tuple[Design, list[str]]:
    """Make the design follow its time, if it spans several periods. Give any notes on its folds."""
    if design.time is None or len(Periods.of(design.time)) < 2:
        return design, []
    codes, is_rare = design.rows.label, stretches.rare_rows(design.rows.label)
    n_spans = int(np.clip(design.n_rare // _ROWS_A_SPAN, 2, 2 * MOST_PERIODS))
    stretch, finer = (
        stretches.cut_at(design.time, is_rare, np.arange(1, count) / count)
        for count in (design.n_folds, n_spans)
    )
    span = np.unique(stretch + finer, return_inverse=True)[1]
    customer = design.unit if any(inputs.sample.units) else None
    folds, notes = stretches.plan(stretch, design.time, inputs.outcome.horizon, codes, customer)
    return replace(design, span=span, stretches=folds), notes


def evened(design: Design, score: np.ndarray | None) -> Design:
    """Give the design that calibrators are fitted on, whose spans all have one level."""
    if design.span is None or score is None:
        return design
    weight = levels.evened_weight(to_logits(score), design.label, design.weight, design.span)
    return replace(design, weight=weight)


class StandIn(NamedTuple):
    """What a stand-in predicts for all rows, and a mask of the `probes` among them."""

    prediction: Prediction
    probes: np.ndarray


@dataclass(frozen=True)
class Levelling:
    """Sets the level of a `chosen` calibrator, from the rows that were `held_out` for it."""

    inputs: FitInputs
    origin: Origin
    chosen: Chosen
    held_out: HeldOutRows

    @property
    def is_wanted(self) -> bool:
        """Whether the calibrator has a level that may be moved."""
        kind = self.chosen.calibrator.kind
        is_raw = kind == "leaf_lr" and not self.inputs.options.rescale
        return kind not in ("none", "temperature") and not is_raw

    def stand_in(self, design: Design, rows: np.ndarray) -> StandIn:
        """Fit all that comes before the calibrator again, on the marked rows but for the probes."""
        codes = design.rows.label
        probes = rows & (design.unit % _PROBED == 0)
        probes &= np.isin(codes, codes[rows & ~probes])
        score, leaf_logit, head = self.held_out.score, self.held_out.leaf_logit, self.origin.head
        if self.origin.regrow:
            head = ForestHead(self.origin.regrow(design, rows & ~probes))
            score = design.predict(replace(self.origin, head=head).scorer(design.features))
        if self.chosen.calibrator.reads_leaves:
            assert isinstance(head, ForestHead)
            assert self.chosen.leaf_c is not None
            leaf_logit = leaf_regression.logits_from(
                head.forest, design, rows & ~probes, self.chosen.leaf_c, self.inputs.options
            )
        return StandIn(Prediction(score, leaf_logit), probes)

    def absorbed(self, design: Design, calibrator: Calibrator, stand_in: StandIn) -> np.ndarray:
        """Give the `(K, n)` logits by which the stand-in tops the folds, in each row's period."""
        period, probes = _periods(design), stand_in.probes
        if not probes.any():
            return np.zeros(design.label.shape)
        before = to_logits(calibrator.apply(self.held_out))[:, probes]
        after, weight = calibrator.apply(stand_in.prediction)[:, probes], design.weight[probes]
        common = levels.overall(before, after, weight)
        own = levels.by_group(before + common, after, weight, period[probes], period.max() + 1)
        return np.asarray(common + own[:, period])

    def shift(self, design: Design, rows: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Give the `(K, 1)` shift that takes the marked rows' logits to their latest level.

        A base rate has set the level for all rows, and so none is taken from the latest.
        """
        assert design.time is not None
        period = np.unique(_periods(design)[rows], return_inverse=True)[1]
        logits, label, weight = logits[:, rows], design.label[:, rows], design.weight[rows]
        mean = levels.overall(logits, label, weight)
        if self.inputs.base_rate or not period.any():
            return mean
        return mean + levels.drift(logits + mean, label, weight, period, design.time[rows])

    def levelled(self, design: Design, scorer: Scorer) -> tuple[Scorer, np.ndarray]:
        """Give the new model's scorer at the latest level, and its out-of-fold probabilities."""
        _, calibrator, correction = scorer.own_stages
        held_out = replace(self.held_out, values=design.values(scorer))
        logits = to_logits(apply_stages(scorer.stages, held_out)[-1])
        slope, rows = correction.slope if correction else 1.0, np.ones(len(design.weight), bool)
        if design.stretches and (self.origin.regrow or calibrator.reads_leaves):
            logits += slope * self.absorbed(design, calibrator, self.stand_in(design, rows))
        shift = self.shift(design, rows, logits)
        stages = (shifted(calibrator, shift / slope), *scorer.stages[1:])
        return replace(scorer, stages=stages), from_logits(logits + shift)


def _periods(design: Design) -> np.ndarray:
    """Number each row's period."""
    assert design.time is not None
    return Periods.of(design.time).index(design.time)


def shifted(calibrator: Calibrator, shift: np.ndarray) -> Calibrator:
    """Give the calibrator whose logits are higher by the `(K, 1)` shift."""
    assert not isinstance(calibrator, Uncalibrated | Refresh)
    if isinstance(calibrator, ClassScaling):
        if calibrator.matrix:
            return replace(calibrator, intercepts=_added(calibrator.intercepts, shift))
        return replace(calibrator, offsets=_added(calibrator.offsets, shift))
    if isinstance(calibrator, Isotonic):
        rates = clip(sigmoid(logit(np.array(calibrator.rates)) + shift.item()))
        return replace(calibrator, rates=tuple(rates.tolist()))
    return replace(calibrator, intercept=calibrator.intercept + shift.item())


def _added(numbers: tuple[float, ...], shift: np.ndarray) -> tuple[float, ...]:
    return tuple((np.array(numbers) + shift.ravel()).tolist())
