"""The steps of a refresh on any table: choose the later rows, check them, and refresh."""

from dataclasses import replace

import numpy as np

from calibration.checks import Checks
from calibration.engines.sample import NoRowsLeftError
from calibration.jobs import fitting
from calibration.jobs.labelling import Tables
from calibration.logits import all_classes
from calibration.measures.drift.feed import check_sample
from calibration.measures.sample import Sample
from calibration.outcome import Outcome
from calibration.parts import ModelParts
from calibration.settings.groups import FittingOptions
from calibration.timing import Periods
from calibration.training import newest_rows, own_rows
from calibration.training.adopting import AdoptedModel
from calibration.training.design import Design
from calibration.training.fit_inputs import FitInputs
from calibration.training.refresh import model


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
        assert design.time is not None
        expected = all_classes(origin.parents_probability)
        checks.enforce(newest_rows.check_arrived(outcome, design.time, design.rows.label, expected))
        return model.refresh(parent, inputs, design, origin, periods, trained_until)


def _check_feed(sample: Sample, parent: ModelParts, periods: Periods, checks: Checks) -> None:
    """Check the latest period, which becomes the baseline, and the latest that has labels."""
    assert sample.time is not None
    period = periods.index(sample.all_times())
    for index in {period.max(), period[: len(sample.time)].max()}:
        checks.enforce(check_sample(sample, parent, among=period == index))
