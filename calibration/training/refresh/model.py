"""From a parent and a sample of later rows to the refreshed model, with its record."""

import logging
from dataclasses import replace

import numpy as np

from calibration import names
from calibration.errors import InputError, option, shown
from calibration.outcome import Outcome
from calibration.parts import ModelParts, artifact
from calibration.parts.record import BaseRate, Choice, Record, Refreshed, Sampling, Timeline
from calibration.settings.grades import word_for
from calibration.settings.groups import FittingOptions
from calibration.timing import Periods, time_text
from calibration.training import baseline, building, correcting, privacy
from calibration.training.design import Design
from calibration.training.fit_inputs import FitInputs, Origin
from calibration.training.refresh.fitting import Parent, refreshed, unrefreshed

_ENOUGH_ROWS = 200  # to describe a feed by. A smaller last period takes in the ones before it.
_FAR_OFF = 4  # standard errors
_KEPT = "The probabilities are the parent's"
_log = logging.getLogger("leafcal")


def refresh(
    parent: ModelParts,
    inputs: FitInputs,
    design: Design,
    origin: Origin,
    periods: Periods,
    trained_until: float,
) -> ModelParts:
    """Refresh a parent on a design whose rows are all later than `trained_until`.

    Weights on the leaves would reorder the rows and break monotone constraints. So none are fitted
    where either must be kept, nor for a score column, which has no leaves.
    """
    assert design.time is not None
    assert origin.parents_probability is not None
    given = replace(parent.scorer, features=design.features)
    until = trained_until
    if _is_same_outcome(parent.record, inputs.outcome, _stated(inputs.base_rate)):
        until = _last_time(parent.record, trained_until)
    recent_inputs = replace(inputs, sample=inputs.sample.since(_recent(design.time, periods)))
    segments = list(design.columns_as_given)
    recent = Design.of(recent_inputs, design.features, segment_columns=segments)
    recent = recent.with_lookup(given.lookup)

    last = float(design.time.max())
    new_after = until
    if last <= until and periods.start_of(last) == periods.start_of(until):
        new_after = _reopened(design, origin.parents_probability, periods, until)
    if last <= new_after:
        scorer, found = given, Refreshed(None, None, None)
        notes = [f"{_KEPT}: no row with a label is later than its last, of {time_text(until)}."]
    else:
        base, notes = unrefreshed(given, keep_ranking=inputs.keep_ranking), []
        if not inputs.keep_ranking:
            base, notes = correcting.with_fresh_corrections(base, recent)
        if inputs.base_rate:
            design = _at_base_rate(design, periods, inputs.base_rate.stated)
        scorer, found = refreshed(
            Parent(given, origin.parents_probability, new_after),
            base,
            design,
            inputs.outcome.horizon,
            with_leaves=not inputs.keep_ranking and not given.obeyed(parent.record.monotone),
        )
        notes = _notes(scorer is given, found, notes)
        if scorer is not given:
            until = last
    for note in notes:
        _log.warning("%s", note)

    if scorer.has_forest and scorer.forest_head.leaf_cover is None:
        covers = baseline.leaf_covers(scorer.forest_head.forest, design)
        scorer = replace(scorer, head=replace(scorer.forest_head, leaf_cover=covers))
    since = _recent(inputs.sample.all_times(), periods)
    usual, classes = baseline.describe_rows(scorer, recent, recent_inputs.sample, None, since)
    grades, graded_class = building.grades_of(inputs, origin, usual, classes)
    saved_scorer, usual = privacy.forget_unused_values(scorer, usual)
    timeline = _timeline(parent.record, inputs.outcome, trained_until, until, found)
    record = replace(
        _childs_record(parent, inputs.outcome, inputs.sample.sampling, timeline),
        positive=inputs.sample.classes.positive,
        base_rate=inputs.base_rate,
        seed=inputs.seed,
        choice=_choice(parent.record, (*inputs.warnings, *notes)),
        baseline=usual,
        importance=baseline.importances(scorer, recent) if scorer.has_forest else None,
        classes=classes,
        grades=grades,
        graded_class=graded_class,
        moved=building.moved(scorer, design, origin, grades),
        unmatched_labels=inputs.unmatched_labels,
        checks=tuple(inputs.checks.failed),
    )
    return artifact.new_model(saved_scorer, record)


def unchanged(
    parent: ModelParts,
    outcome: Outcome,
    fitting: FittingOptions,
    sampling: Sampling,
    trained_until: float,
) -> ModelParts:
    """Give a model with the parent's probabilities, where no row is left to refresh it on."""
    none_left = (
        f"no row with a label is later than the forest's last, of {time_text(trained_until)}"
    )
    record = parent.record
    keeps_grades = fitting.grades is None or word_for(fitting.grades) == "model"
    base_rate = fitting.base_rate or _stated(record.base_rate)
    if not (keeps_grades and _is_same_outcome(record, outcome, base_rate)):
        raise InputError(
            f"The parent cannot take another label, horizon, base rate or grades: {none_left} in "
            f"{shown(outcome.time)}.\nGive later rows, or check {option('where')}."
        )
    note = f"{_KEPT}: {none_left}."
    _log.warning("%s", note)
    until = _last_time(record, trained_until)
    timeline = _timeline(record, outcome, trained_until, until, Refreshed(None, None, None))
    child = _childs_record(parent, outcome, sampling, timeline)
    child = replace(child, choice=_choice(record, (note,)), moved=None, checks=())
    return artifact.new_model(parent.scorer, child)


def _is_same_outcome(record: Record, outcome: Outcome, base_rate: float | None) -> bool:
    """Whether the parent already predicts what is asked for now."""
    horizon = record.timeline.horizon if record.timeline else None
    is_same_label = names.has([record.label], outcome.label)
    return (
        is_same_label
        and horizon in (None, outcome.horizon)
        and _stated(record.base_rate) == base_rate
    )


def _stated(base_rate: BaseRate | None) -> float | None:
    return base_rate.stated if base_rate else None


def _last_time(record: Record, trained_until: float) -> float:
    """Give the time of the last row that a model's probabilities rest on."""
    return record.timeline.fitted_until if record.timeline else trained_until


def _recent(time: np.ndarray, periods: Periods) -> float:
    """Give the start of the latest periods that hold enough of these rows to describe."""
    newest = np.sort(time[~np.isnan(time)])[-_ENOUGH_ROWS:]
    return periods.start_of(newest[0])


def _reopened(design: Design, probability: np.ndarray, periods: Periods, until: float) -> float:
    """Give the time after which rows count as new, to a parent that has been fitted on them all.

    That is `until`, unless the parent is far off on its own last period. Those labels have then
    been mended since, and the refresh must be made again.
    """
    assert design.time is not None
    start = periods.start_of(until)
    weight = design.weight * (design.time >= start)
    gap = (design.label - probability) @ weight
    error = np.sqrt((probability * (1 - probability)) @ weight**2)
    if np.all(np.abs(gap) <= _FAR_OFF * error):
        return until
    return float(design.time[design.time < start].max(initial=start - 1))


def _at_base_rate(design: Design, periods: Periods, base_rate: float) -> Design:
    """Weigh each period's classes to a stated rate, or the newest periods' own would win."""
    assert design.time is not None
    period, (label,) = periods.index(design.time), design.label
    in_period = np.bincount(period, design.weight)[period]
    cell = 2 * period + label
    wanted = in_period * np.where(label, base_rate, 1 - base_rate)
    weight = design.weight * wanted / np.bincount(cell, design.weight)[cell]
    return replace(design, weight=weight / weight.mean())


def _notes(is_parent: bool, found: Refreshed, on_corrections: list[str]) -> list[str]:
    """Say so where no new refresh was kept."""
    if is_parent and found.log_loss is None:
        return [f"{_KEPT}: too few rows are new to it to test a refresh."]
    if is_parent:
        return [f"{_KEPT}: a refresh did no better on the rows that are new to it."]
    if found.half_life_days is None and not on_corrections:
        return ["The parent's last refresh no longer helps, so it is taken off."]
    return on_corrections


def _choice(record: Record, notes: tuple[str, ...]) -> Choice:
    """Give a refresh's `Choice`. It keeps the out-of-fold metrics of the parent's calibrator."""
    return Choice("auto", {}, {}, record.choice.metrics, notes)


def _timeline(
    record: Record, outcome: Outcome, trained_until: float, until: float, found: Refreshed
) -> Timeline:
    """Give a refreshed model's timeline. It keeps what the parent's `record` says of `later`."""
    assert outcome.time
    later = record.timeline.later if record.timeline else None
    on = outcome.event_keys or (record.timeline.event_keys if record.timeline else ())
    return Timeline(outcome.time, outcome.horizon, trained_until, until, later, found, on)


def _childs_record(
    parent: ModelParts, outcome: Outcome, sampling: Sampling, timeline: Timeline
) -> Record:
    """Give the parent's record, with what every refresh changes in it."""
    record = parent.record
    is_remembered = record.weight in outcome.remembered
    return replace(
        record,
        label=outcome.label,
        ids=outcome.ids,
        keys=outcome.keys,
        weight=outcome.weight or (record.weight if is_remembered else None),
        parent=parent.model_id,
        sampling=sampling,
        timeline=timeline,
    )
