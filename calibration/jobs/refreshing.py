"""The steps of a refresh on any table: choose the later rows, check them, and refresh."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from calibration.checks import Checks, FailedCheck
from calibration.engines.sample import NoRowsLeftError
from calibration.errors import counted, option
from calibration.jobs import fitting
from calibration.jobs.labelling import Tables
from calibration.logits import all_classes
from calibration.measures.drift.feed import check_sample
from calibration.measures.sample import Sample
from calibration.outcome import Outcome
from calibration.parts import ModelParts
from calibration.settings.groups import FittingOptions
from calibration.timing import Periods
from calibration.training import own_rows
from calibration.training.adopting import AdoptedModel
from calibration.training.design import Design
from calibration.training.fit_inputs import FitInputs
from calibration.training.refresh import model

_MANY_DUE = 30  # twice what chance never gives, as the parent may be stale


def refresh(
    tables: Tables,
    outcome: Outcome,
    options: FittingOptions,
    adoption: AdoptedModel,
    checks: Checks,
    keep_ranking: bool,
) -> ModelParts | None:
    """Refresh a model on the rows that are later than its forest's.

    The `outcome` is a `checked_outcome` with a time. Give None where the label is about the model's
    other class: that takes a new calibrator.
    """
    assert outcome.time
    parent, timeline, time = adoption.parent, adoption.parent.record.timeline, outcome.time

    def draw(after: float) -> tuple[FitInputs, Design]:
        inputs, features = fitting.draw_for(adoption, tables, outcome, options, checks, after=after)
        return adoption.design(replace(inputs, keep_ranking=keep_ranking), features)

    trained_until = timeline.trained_until if timeline else -np.inf
    try:
        inputs, design = draw(trained_until)
        if timeline is None:  # the parent was given no time, but it knows its own rows
            trained_until = own_rows.last_own_time(parent, design)
            if np.any(inputs.sample.all_times() <= trained_until):
                inputs, design = draw(trained_until)
    except NoRowsLeftError as error:
        return model.unchanged(parent, outcome, options, error.sampling, trained_until)

    periods, _ = tables.rows.periods(time)
    _check_feed(inputs.sample, parent, periods, checks)
    design = design.with_lookup(parent.scorer.lookup)
    with fitting.one_blas_thread():
        origin = adoption.origin(design, inputs)
        assert origin.parents_probability is not None
        if adoption.predicts_other_class(origin.parents_probability, design, inputs):
            return None
        checks.enforce(_late_labels(design, origin.parents_probability, periods, outcome))
        return model.refresh(parent, inputs, design, origin, periods, trained_until)


def _check_feed(sample: Sample, parent: ModelParts, periods: Periods, checks: Checks) -> None:
    """Check the latest period, which becomes the baseline, and the latest that has labels."""
    assert sample.time is not None
    period = periods.index(sample.all_times())
    for index in {period.max(), period[: len(sample.time)].max()}:
        checks.enforce(check_sample(sample, parent, among=period == index))


def _late_labels(
    design: Design, probability: np.ndarray, periods: Periods, outcome: Outcome
) -> Iterator[FailedCheck]:
    """Fail where the last periods hold one class, and the parent expects many rows of another.

    A refresh trusts the newest rows most, so it would take that for the truth.
    """
    assert design.time is not None
    period, code = periods.index(design.time), design.rows.label
    usual = code[period.argmax()]
    periods_with_others = np.unique(period[code != usual])
    is_late = period > periods_with_others.max(initial=-1)
    # Weekends and seasons leave such gaps too, but those have been seen before.
    in_earlier_gaps = ~is_late & ~np.isin(period, periods_with_others)
    due = float((1 - all_classes(probability)[usual])[is_late].sum())
    if due >= _MANY_DUE and is_late.sum() > 2 * np.bincount(period[in_earlier_gaps]).max(initial=0):
        yield FailedCheck(
            "labels",
            outcome.time,
            f"From {periods.names[period[is_late].min()]} on, all {counted(int(is_late.sum()))} "
            f"hold one class, where the model expects about {due:,.0f} of another.",
            f"If their labels have not arrived yet, say when they do with {option('horizon')}, or "
            f"how far they are complete with {option('as-of')}.",
        )
