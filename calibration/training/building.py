"""From a sample to a model: grow a forest or keep one, fit its calibrator, and write the record."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from calibration.errors import InputError, listed, shown
from calibration.features import Feature
from calibration.limits import LARGEST
from calibration.logits import logit
from calibration.parts import ModelParts, artifact
from calibration.parts.description import movement
from calibration.parts.heads import ForestHead
from calibration.parts.record import (
    Baseline,
    Choice,
    ClassRecord,
    Figures,
    Later,
    Moved,
    Record,
    Timeline,
)
from calibration.parts.scorer import Scorer
from calibration.settings.grades import Grades, word_for
from calibration.spelling import find_class
from calibration.training import (
    baseline,
    choosing,
    correcting,
    growing,
    later,
    leaf_regression,
    over_time,
    own_rows,
    privacy,
    rates,
)
from calibration.training.choosing import Chosen
from calibration.training.copies import check_copies
from calibration.training.design import Design
from calibration.training.fit_inputs import FitInputs, Origin
from calibration.training.growers.base import ForestCandidates
from calibration.training.leaks import check_leak, check_segments

_RECORDED_METRICS = ("auc", "log_loss", "brier", "ece")  # of two classes
_FEW_UNITS = 10
_log = logging.getLogger("leafcal")


def grow_and_calibrate(
    inputs: FitInputs,
    candidates: ForestCandidates,
    features: Sequence[Feature],
    *,
    keep_order: bool,
    with_rates: bool,
) -> ModelParts:
    """Grow a forest on the sample, and calibrate it on the scores of the folds' forests."""
    over_time.require_periods(inputs)
    if with_rates:
        features = rates.mark_rated(features)
    design = Design.of(inputs, features, keep_order=keep_order)
    # The libraries refuse infinity, and a tree treats it as any other largest value.
    np.clip(design.rows.matrix, -LARGEST, LARGEST, out=design.rows.matrix)
    design, notes = over_time.with_stretches(inputs, design)
    _enforce_no_copies(inputs, design)
    inputs.checks.enforce(check_leak(design, inputs.sample.sampling.table_rows))
    design = privacy.drop_lone_values(design)
    lookup = None
    if with_rates:
        design, lookup = rates.with_rates(design, candidates)
    origin, score = growing.grow(candidates, design)
    origin = replace(origin, lookup=lookup, notes=[*origin.notes, *notes])
    return _finish(inputs, design, origin, score if design.folds else None)


def calibrate(inputs: FitInputs, design: Design, origin: Origin, score: np.ndarray) -> ModelParts:
    """Calibrate the `score` that an adopted forest or column gives the rows."""
    _enforce_no_copies(inputs, design)
    inputs, origin = correcting.retest_parents_corrections(inputs, origin, design)
    if origin.parent is None:
        design, _ = over_time.with_stretches(inputs, design)
    return _finish(inputs, design, origin, score)


def _enforce_no_copies(inputs: FitInputs, design: Design) -> None:
    """Run the check `copies`, unless a base rate sets the classes' balance anew."""
    if not inputs.base_rate:
        inputs.checks.enforce(check_copies(design, inputs.sample))


def _finish(
    inputs: FitInputs, design: Design, origin: Origin, score: np.ndarray | None
) -> ModelParts:
    """Choose and fit the calibrator and any correction, and assemble the model with its record.

    `score` is `(K, n)` and out of sample, or None if no row could be held out.
    """
    segments = _segments(inputs, design, origin)
    evened = over_time.evened(design, score)
    chosen = choosing.choose_calibrator(inputs, evened, origin, score)
    scorer = _with_calibrator(inputs, design, origin, chosen)
    if score is None and inputs.calibrator != "none":
        _require_right_level(scorer, design)
    if segments:
        chosen, correction = correcting.correct(chosen, segments, evened, inputs.calibrator)
        scorer = correcting.with_correction(scorer, segments, correction)

    expected, levelling = chosen.probability, None
    if design.span is not None and chosen.held_out is not None:
        levelling = over_time.Levelling(inputs, origin, chosen, chosen.held_out)
        if levelling.is_wanted:
            scorer, expected = levelling.levelled(design, scorer)
    on_later, later_notes = later.measure(levelling, design, origin)

    notes = [*origin.notes, *chosen.notes, *later_notes, *_warnings(inputs, design, origin, scorer)]
    for note in notes:
        _log.warning("%s", note)
    held_out = {"score": score, "probability": chosen.probability}
    figures = {
        name: _recorded_figures(predicted, design)
        for name, predicted in held_out.items()
        if predicted is not None
    }
    choice = Choice(
        inputs.calibrator, chosen.params, chosen.losses, figures, (*inputs.warnings, *notes)
    )

    usual, classes = baseline.describe_rows(scorer, design, inputs.sample, expected)
    grades, graded_class = grades_of(inputs, origin, usual, classes)
    saved_scorer, usual = privacy.forget_unused_values(scorer, usual)
    record = Record(
        label=inputs.outcome.label,
        positive=inputs.sample.classes.positive,
        ids=inputs.outcome.ids,
        keys=inputs.outcome.keys,
        weight=inputs.outcome.weight or origin.weight,
        base_rate=inputs.base_rate,
        seed=inputs.seed,
        parent=origin.parent,
        forest=origin.kind,
        forest_params=origin.params,
        score_correction=origin.sampling_offset,
        sampling=inputs.sample.sampling,
        choice=choice,
        baseline=usual,
        seen=own_rows.seen_rows(scorer, design, origin),
        monotone=origin.constraints(design.features),
        importance=baseline.importances(scorer, design) if scorer.has_forest else None,
        classes=classes,
        grades=grades,
        graded_class=graded_class,
        moved=moved(scorer, design, origin, grades),
        unmatched_labels=inputs.unmatched_labels,
        checks=tuple(inputs.checks.failed),
        timeline=_timeline(inputs, origin, on_later),
    )
    return artifact.new_model(saved_scorer, record)


def _timeline(inputs: FitInputs, origin: Origin, on_later: Later | None) -> Timeline | None:
    """Give what the new model is to remember of time. A parent's forest keeps what it had."""
    outcome, parents, last = inputs.outcome, origin.timeline, inputs.sample.last_time
    if outcome.time is None or last is None:
        return parents and replace(parents, refresh=None)
    timeline = Timeline(outcome.time, outcome.horizon, last, last, on_later)
    if parents:
        timeline = replace(parents, column=outcome.time, horizon=outcome.horizon, refresh=None)
    on = outcome.event_keys or timeline.event_keys
    return replace(timeline, fitted_until=max(last, timeline.fitted_until), event_keys=on)


def _segments(inputs: FitInputs, design: Design, origin: Origin) -> Feature | None:
    """Read the column to correct by as categories, and check it. None if there is none."""
    column = inputs.correct_by
    if column is None:
        return None
    if column in origin.constraints(design.features):
        raise InputError(
            f"The model is monotone in {shown(column)}, "
            "and a shift for each value would undo that.\n"
            "Correct by another column."
        )
    segments = correcting.segments_of(column, design.columns_as_given[column])
    segments = privacy.drop_lone_segments(segments, design)
    inputs.checks.enforce(check_segments(segments, design))
    return segments


def _with_calibrator(inputs: FitInputs, design: Design, origin: Origin, chosen: Chosen) -> Scorer:
    """Join the head, any stages kept from a parent, and the calibrator. Fit the leaves' numbers."""
    head, stages, weights, of_refresh = origin.head, [], None, None
    if chosen.on_parent and origin.parent_scorer:
        stages, weights = list(origin.parent_scorer.stages), origin.parent_scorer.head.leaf_weight
        of_refresh = origin.parent_scorer.head.refresh_weight
    if isinstance(head, ForestHead):
        if chosen.calibrator.reads_leaves:
            assert chosen.leaf_c is not None
            weights = leaf_regression.fit(head.forest, design, chosen.leaf_c, inputs.options)
        head = ForestHead(
            head.forest, weights, baseline.leaf_covers(head.forest, design), of_refresh
        )
    classes = inputs.sample.classes.names
    return Scorer(design.features, head, (*stages, chosen.calibrator), origin.lookup, classes)


def _require_right_level(scorer: Scorer, design: Design) -> None:
    """Refuse an uncalibrated forest whose mean score is far from a class's observed rate."""
    predicted = np.average(design.predict(scorer), -1, design.weight)
    observed = np.average(design.label, -1, design.weight)
    if np.abs(logit(predicted) - logit(observed)).max() > np.log(2):
        raise InputError(
            "A class has too few rows or ids to hold any out, so the forest cannot be calibrated, "
            "and its scores are far from that class's rate.\n"
            "Give more rows of it, or leave out the forest's class weights."
        )


def _warnings(inputs: FitInputs, design: Design, origin: Origin, scorer: Scorer) -> Iterator[str]:
    """Give the warnings of a fit: lost constraints, corrections or ranking, and rare classes."""
    parents_stages, calibrator, _ = scorer.own_stages
    first, constraints = scorer.stages[0], origin.constraints(design.features)
    if constraints and first.reads_leaves:
        yield (
            f"{first.kind} does not keep the forest's monotone constraints on "
            f"{listed(constraints)}: the probability may move the other way. auto keeps them."
        )
    if origin.corrections and not parents_stages:
        columns = listed(correction.feature.name for correction in origin.corrections)
        yield (
            f"{first.kind} starts from the forest, so the parent's correction by "
            f"{columns} is gone. Any other calibrator keeps it."
        )
    yield from _rare_class_warnings(scorer.classes, design, calibrator.kind)
    if word_for(inputs.grades) == "model" and not origin.grades:
        yield "The grades 'model' are those of a parent, and there are none to keep."
    reorders_unasked = inputs.calibrator == "auto" and calibrator.reads_leaves
    if origin.is_imported and reorders_unasked and not scorer.classes:
        yield (
            f"{calibrator.kind} changes the order in which your forest puts the rows. To keep "
            "that, set the option keep_ranking."
        )


def _rare_class_warnings(classes: Sequence[str], design: Design, calibrator: str) -> Iterator[str]:
    """Warn of each of several classes that has no rows, or very few units."""
    n_units = {
        name: len(np.unique(design.unit[design.label[code]])) for code, name in enumerate(classes)
    }
    absent = [name for name in classes if not n_units[name]]
    if absent:
        fate = "is taken to be very rare now"
        if calibrator in ("none", "temperature"):
            fate = f"keeps its probability, as {calibrator} sets no class's level"
        yield f"No row has the class {listed(absent)}, which {fate}."
    rare = [name for name in classes if 0 < n_units[name] < _FEW_UNITS]
    if rare:
        yield f"The probability of {listed(rare)} is rough: it has under {_FEW_UNITS} rows or ids."


def _recorded_figures(probability: np.ndarray, design: Design) -> Figures:
    """Give the metrics that a model keeps of its out-of-fold scores or probabilities."""
    figures = design.figures(probability)
    if design.n_classes > 2:
        return figures
    return {name: figures[name] for name in _RECORDED_METRICS}


def grades_of(
    inputs: FitInputs, origin: Origin, usual: Baseline, classes: Sequence[ClassRecord]
) -> tuple[Grades | None, str | None]:
    """Give the grades to save, new or a parent's, and with several classes the graded class."""
    if inputs.grades is None or word_for(inputs.grades) == "model":
        return origin.grades, origin.graded_class
    if not classes:
        return Grades.of(inputs.grades, usual.probability_edges), None
    graded = classes[find_class(inputs.outcome.positive, inputs.sample.classes.names)]
    return Grades.of(inputs.grades, graded.probability_edges), graded.value


def moved(scorer: Scorer, design: Design, origin: Origin, grades: Grades | None) -> Moved | None:
    """Measure and log how far the probabilities moved from the parent's. None without a parent."""
    if origin.parents_probability is None:
        return None
    before, after = origin.parents_probability, design.predict(scorer)
    changed_grade = None
    if grades and not scorer.classes:
        old_grades = origin.grades or grades
        old_names = np.take(old_grades.names, old_grades.indices(before[0]))
        new_names = np.take(grades.names, grades.indices(after[0]))
        changed_grade = float(np.average(old_names != new_names, weights=design.weight))
    distance = np.abs(after - before).max(axis=0)
    mean = float(np.average(distance, weights=design.weight))
    found = Moved(mean, float(distance.max()), changed_grade)
    _log.info("%s", movement(found))
    return found
