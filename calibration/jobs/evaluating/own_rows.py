"""For `evaluate`: which rows each model was fitted on, by their time and by the rows it knows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from calibration.jobs.evaluating.predictions import Predictions
from calibration.measures.reliability import ranking
from calibration.measures.reliability.measured import Group, Measured
from calibration.measures.reliability.query import Query
from calibration.parts import ModelParts
from calibration.parts.record import Later
from calibration.parts.seen import TOO_MANY, Tally
from calibration.report.over_time import Fit
from calibration.scoring import Models


def fits(
    models: Models, predicted: Predictions, measured: Measured, *, is_holdout: bool
) -> dict[str, Fit]:
    """Give the `Fit` of each model that knows the time, under the names of both its columns."""
    timing = measured.query.timing
    found: dict[str, Fit] = {}
    for name, until in timing.fitted_until.items() if timing else ():
        model, columns = models[name], predicted.of_model[name]
        by_period = measured.fitted_rows(name)
        has_later = sum(by_period.values()) < measured.groups[0].rows
        if has_later and name in predicted.marks:
            tallies = measured.tallies(name, only_later=True)
            curves = measured.query.class_curves(columns[-1])
            has_later = not _was_trained_on(model, tallies, measured.later_than(until), curves)
        stated = _stated(model, measured.query, columns[-1])
        fit = Fit(until, stated, {} if is_holdout else by_period, has_later)
        found |= dict.fromkeys(columns, fit)
    return found


def _stated(model: ModelParts, query: Query, column: str) -> Later | None:
    """Give what a model expected of later rows, as far as that is about what the report judges.

    That test was of the first calibrator, so it says nothing once later rows have replaced it.
    """
    timeline = model.record.timeline
    if timeline is None or timeline.is_refitted:
        return None
    later = timeline.later
    if later is None or (model.scorer.classes and not query.outcome.judges_several):
        return None
    if query.columns[column][0] in query.turned:
        return replace(later, observed_over_expected=None)
    return later


def seen_columns(
    models: Models, predicted: Predictions, measured: Measured, by_time: Mapping[str, Fit]
) -> frozenset[str]:
    """Name the columns whose models were trained on so many of these rows that figures mislead.

    Rows that all lie before a model's last fit may be a holdout, so there the time decides nothing.
    """
    whole = measured.groups[0]
    seen = {
        name for name, fit in by_time.items() if fit.has_later and fit.rows >= TOO_MANY * whole.rows
    }
    for name in predicted.marks:
        columns = predicted.of_model[name]
        curves = measured.query.class_curves(columns[-1])
        if _was_trained_on(models[name], measured.tallies(name), whole, curves):
            seen.update(columns)
    return frozenset(seen)


def last_fit(by_time: Mapping[str, Fit]) -> float | None:
    """Give the time of the latest fit that parts the rows, if each model has later ones."""
    if not all(fit.has_later for fit in by_time.values()):
        return None
    return max((fit.until for fit in by_time.values() if fit.parts_the_rows), default=None)


def _was_trained_on(
    model: ModelParts, tallies: Sequence[Tally], group: Group, curves: Sequence[str]
) -> bool:
    with np.errstate(invalid="ignore", divide="ignore"):
        lows = np.array([ranking.auc_interval(group.curves[name])[0] for name in curves])
    lows = lows[~np.isnan(lows)]
    return model.record.was_trained_on(tallies, float(lows.mean()) if len(lows) else None)
