"""Calibrate with a time: the shape comes from the stretches, and the level from the latest rows.

A fold's forest has not seen its stretch, and so misses that stretch's level by more than the final
forest will, which has. A *stand-in* tells by how much: it is grown on all periods, but for some
units, the *probes*.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calibration.calibrators import Calibrator
from calibration.calibrators.base import Prediction
from calibration.calibrators.classes import ClassScaling
from calibration.calibrators.isotonic import Isotonic
from calibration.calibrators.refresh import Refresh
from calibration.calibrators.scaling import Uncalibrated
from calibration.errors import InputError, option, shown
from calibration.forest.runner import Runner
from calibration.logits import clip, logit, sigmoid, to_logits
from calibration.parts.heads import ForestHead
from calibration.parts.scorer import Scorer
from calibration.timing import Periods
from calibration.training import leaf_regression, levels, stretches
from calibration.training.choosing import Chosen
from calibration.training.design import Design
from calibration.training.fit_inputs import FitInputs, Origin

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
    customer = design.unit if any(inputs.sample.units) else None
    cut, notes = stretches.plan(
        design.time, inputs.outcome.horizon, design.rows.label, customer, design.n_folds
    )
    return replace(design, stretches=cut, follows_time=True), notes


def evened(design: Design, score: np.ndarray) -> Design:
    """Give the design that calibrators are fitted on, whose stretches all have one level."""
    if design.stretches is None:
        return design
    weight = levels.evened_weight(to_logits(score), design.label, design.weight, design.stretch)
    return replace(design, weight=weight)


class StandIn(NamedTuple):
    """What a stand-in predicts for all rows, and a mask of the `probes` among them."""

    prediction: Prediction
    probes: np.ndarray


@dataclass(frozen=True)
class Levelling:
    """Sets the level of a `chosen` calibrator from out-of-fold predictions."""

    inputs: FitInputs
    origin: Origin
    chosen: Chosen

    @property
    def is_wanted(self) -> bool:
        """Whether the calibrator has a level that may be moved."""
        kind = self.chosen.calibrator.kind
        is_raw = kind == "leaf_lr" and not self.inputs.options.rescale
        return kind not in ("none", "temperature") and not is_raw

    def stand_in(self, design: Design, rows: np.ndarray, score: np.ndarray) -> StandIn:
        """Fit all that comes before the calibrator again, on the marked rows but for the probes.

        What was brought in is not fitted again: `score` is its own.
        """
        codes = design.rows.label
        probes = rows & (design.unit % _PROBED == 0)
        probes &= np.isin(codes, codes[rows & ~probes])
        leaf_logit, head = np.zeros(score.shape), self.origin.head
        if self.origin.regrow:
            head = ForestHead(self.origin.regrow(design, rows & ~probes))
            columns = design.columns(head.forest, slice(None))
            score = head.forest.score(Runner(head.forest).sums(columns, len(codes))[0])
        if self.chosen.calibrator.reads_leaves:
            assert isinstance(head, ForestHead)
            assert self.chosen.leaf_c is not None
            leaf_logit = leaf_regression.logits_from(
                head.forest, design, rows & ~probes, self.chosen.leaf_c, self.inputs.options
            )
        return StandIn(Prediction(score, leaf_logit), probes)

    def shift(
        self,
        design: Design,
        rows: np.ndarray,
        probability: np.ndarray,
        absorbed: tuple[np.ndarray, np.ndarray, np.ndarray] | None,
    ) -> np.ndarray:
        """Give the `(K, 1)` shift that takes the marked rows' probabilities to the latest level."""
        assert design.time is not None
        periods = Periods.of(design.time)
        period = np.unique(periods.index(design.time)[rows], return_inverse=True)[1]
        n_periods = int(period.max()) + 1
        logits, label, weight = (
            to_logits(probability)[:, rows],
            design.label[:, rows],
            design.weight[rows],
        )
        if absorbed:
            before, after, probes = (array[..., rows] for array in absorbed)
            if probes.any():
                before, after = to_logits(before)[:, probes], after[:, probes]
                common = levels.overall(before, after, weight[probes])
                own = levels.by_group(
                    before + common, after, weight[probes], period[probes], n_periods
                )
                logits = logits + common + own[:, period]
        mean_level = levels.overall(logits, label, weight)
        if self.inputs.base_rate or n_periods < 2:
            return mean_level
        logits = logits + mean_level
        by_period = levels.by_group(logits, label, weight, period, n_periods)
        variance = levels.variances(logits, label, weight, period, n_periods)
        times = np.bincount(period, design.time[rows]) / np.bincount(period)
        drift = [[levels.latest(*pair, times)] for pair in zip(by_period, variance, strict=True)]
        return mean_level + np.array(drift)

    def final_shift(self, design: Design, probability: np.ndarray) -> np.ndarray:
        """Give the `(K, 1)` shift for the model itself."""
        held_out, calibrator = self.chosen.held_out, self.chosen.calibrator
        assert held_out is not None
        rows, absorbed = np.ones(len(design.weight), bool), None
        if design.stretches and (self.origin.regrow or calibrator.reads_leaves):
            stand_in = self.stand_in(design, rows, held_out.score)
            after = calibrator.apply(stand_in.prediction)
            absorbed = (calibrator.apply(held_out), after, stand_in.probes)
            return self.shift(design, rows, calibrator.apply(held_out), absorbed)
        return self.shift(design, rows, probability, absorbed)


def with_shift(scorer: Scorer, shift: np.ndarray) -> Scorer:
    """Raise a new scorer's logits by the `(K, 1)` shift, which goes into its calibrator."""
    _, calibrator, correction = scorer.own_stages
    if correction is None:
        return replace(scorer, stages=(shifted(calibrator, shift),))
    return replace(scorer, stages=(shifted(calibrator, shift / correction.slope), correction))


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
