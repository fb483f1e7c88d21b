"""Tell how a model will do later: fit it again on the earlier periods, and test it on the rest.

The forest, the rates, any leaf weights and the level come from outcomes that were known before the
test began. The choices are the model's own, and so have seen the test: the shape and number of the
trees, which rates to use, and the kind of calibrator. Its slope is fitted on the earlier rows, but
to scores from the folds' forests.
"""

from dataclasses import replace

import numpy as np

from calibration.calibrators import Calibrator
from calibration.logits import all_classes, to_logits
from calibration.parts.record import Later
from calibration.timing import Horizon
from calibration.training import choosing, levels, rates, stretches
from calibration.training.design import Design
from calibration.training.fit_inputs import Origin
from calibration.training.over_time import Levelling, StandIn, shifted

_TESTED = 0.25  # of the rows
_TOO_SHORT = (
    "There is no test on later periods: too few outcomes were known before the last ones began."
)


def measure(
    levelling: Levelling | None, design: Design, origin: Origin
) -> tuple[Later | None, list[str]]:
    """Test the chosen model on the last periods. Give None and a note if there are too few.

    A parent has had its test. `levelling` is None for a single period, or with no rows held out.
    """
    if design.time is None or origin.parent:
        return None, []
    parted = _part(design, levelling.inputs.outcome.horizon) if levelling else None
    if levelling is None or parted is None:
        return None, [_TOO_SHORT]
    known, tested = parted
    # Every library wants each class. One that is new in the test lends a row, which is not tested.
    codes = design.rows.label
    lent = np.zeros(len(codes), bool)
    if origin.regrow:
        lent[np.unique(codes, return_index=True)[1]] = True
        lent &= ~np.isin(codes, codes[known])
    if lent[tested].all():
        return None, [_TOO_SHORT]
    design = rates.as_known(design, origin.lookup, known)
    stand_in = levelling.stand_in(design, known | lent)
    calibrator = _calibrator(levelling, design, known, stand_in)
    return _figures(calibrator.apply(stand_in.prediction), design, tested & ~lent), []


def _calibrator(
    levelling: Levelling, design: Design, known: np.ndarray, stand_in: StandIn
) -> Calibrator:
    """Fit the chosen kind of calibrator for the stand-in, on the `known` rows alone."""
    assert design.span is not None
    rows = levelling.held_out.take(known)
    span = design.span[known]
    weight = levels.evened_weight(to_logits(rows.score), rows.label, design.weight[known], span)
    kind, rescale = levelling.chosen.calibrator.kind, levelling.inputs.options.rescale
    calibrator, _ = choosing.fit(kind, replace(rows, weight=weight), rescale)
    if not levelling.is_wanted:
        return calibrator
    logits = to_logits(calibrator.apply(levelling.held_out))
    logits += levelling.absorbed(design, calibrator, stand_in)
    return shifted(calibrator, levelling.shift(design, known, logits))


def _part(design: Design, horizon: Horizon | None) -> tuple[np.ndarray, np.ndarray] | None:
    """Mark the rows to fit on, and those to test. Test fewer periods if that leaves too few."""
    assert design.time is not None
    time, is_rare = design.time, stretches.rare_rows(design.rows.label)
    ends = stretches.window_ends(time, horizon)
    for share in (_TESTED, _TESTED / 2, 0.0):
        tested = stretches.cut_at(time, is_rare, np.array([1 - share])) == 1
        known = stretches.is_known_by(time[tested].min(), time, ends)
        if stretches.is_enough(known, is_rare):
            return known, tested
    return None


def _figures(probability: np.ndarray, design: Design, rows: np.ndarray) -> Later:
    """Measure the marked rows. Of several classes, the count is that outside the largest."""
    figures = design.figures(probability, rows)
    weight = design.weight[rows]
    observed = all_classes(design.label)[:, rows] @ weight
    expected = all_classes(probability)[:, rows] @ weight
    usual = 0
    if design.n_classes > 2:
        usual = int((design.label @ design.weight).argmax())
    n_expected = np.delete(expected, usual).sum()
    ratio = float(np.delete(observed, usual).sum() / n_expected) if n_expected else None
    assert figures["log_loss"] is not None
    return Later(figures["log_loss"], figures["auc"], ratio, int(rows.sum()))
