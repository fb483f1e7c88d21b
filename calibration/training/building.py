"""From a sample to a model: grow a forest or keep one, and fit its calibrator."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from calibration.checks import FailedCheck
from calibration.errors import InputError, listed, option, shown
from calibration.features import Feature
from calibration.forest.arrays import Forest
from calibration.limits import LARGEST
from calibration.logits import logit
from calibration.measures.reliability import metrics
from calibration.parts import ModelParts, artifact
from calibration.parts.description import movement
from calibration.parts.heads import ForestHead
from calibration.parts.record import Choice, Moved, Record
from calibration.parts.scorer import Scorer
from calibration.settings.grades import Grades, word_for
from calibration.spelling import find_class
from calibration.training import (
    baseline,
    choosing,
    correcting,
    growing,
    leaf_regression,
    own_rows,
    privacy,
)
from calibration.training import rates as rate_choice
from calibration.training.copies import check_copies
from calibration.training.design import Design, deal
from calibration.training.given import FitInputs, Origin
from calibration.training.growers.base import ForestCandidates
from calibration.training.leaks import check_leak, check_segments

_RECORDED_METRICS = ("auc", "log_loss", "brier", "ece")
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
    features = rate_choice.prepared(features) if with_rates else features
    design = Design.of(inputs.sample, features, inputs.seed, keep_order=keep_order)
    # The libraries refuse infinity, and a tree treats it as any other largest value.
    np.clip(design.rows.matrix, -LARGEST, LARGEST, out=design.rows.matrix)
    inputs.checks.enforce(_check_copies(inputs, design))
    inputs.checks.enforce(check_leak(design, inputs.sample.sampling.table_rows))
    design = privacy.without_lone_values(design)
    folds = deal(design.unit, design.label, inputs.options.n_folds(len(design.weight)))
    design, rates = (
        rate_choice.with_rates(design, candidates, folds) if with_rates else (design, None)
    )
    grown = growing.grow(candidates, design, folds)
    origin = Origin(
        ForestHead(grown.forest),
        grown.kind,
        grown.params,
        design.correction,
        monotone=grown.monotone,
        notes=grown.notes,
        lookup=rates,
    )
    return _finish(
        inputs, design, origin, folds, grown.fold_forests, grown.score if folds else None
    )


def calibrate(inputs: FitInputs, design: Design, origin: Origin, score: np.ndarray) -> ModelParts:
    """Calibrate the `score` that the origin gives the rows."""
    inputs.checks.enforce(_check_copies(inputs, design))
    folds = deal(design.unit, design.label, inputs.options.n_folds(len(design.weight)))
    inputs, origin = correcting.retested(inputs, origin, design, folds)
    forests = [origin.head.forest] * len(folds) if isinstance(origin.head, ForestHead) else []
    return _finish(inputs, design, origin, folds, forests, score)


def _require_right_level(scorer: Scorer, design: Design) -> None:
    """Refuse a forest that cannot be calibrated, if it is plainly off even on its own rows."""
    predicted = np.average(design.predict(scorer), -1, design.weight)
    observed = np.average(design.label, -1, design.weight)
    if np.abs(logit(predicted) - logit(observed)).max() > np.log(2):
        raise InputError(
            "A class has too few rows or ids to hold any out, so the forest cannot be calibrated, "
            "and its scores are far from that class's rate.\n"
            "Give more rows of it, or leave out the forest's class weights."
        )


def _check_copies(inputs: FitInputs, design: Design) -> list[FailedCheck]:
    """A base rate sets the classes' balance anew, whatever the table's was."""
    return [] if inputs.base_rate else list(check_copies(design, inputs.sample))


def _rare_class_notes(inputs: FitInputs, design: Design, calibrator: str) -> Iterator[str]:
    names = inputs.sample.classes.names
    units = [len(np.unique(design.unit[members])) for members in design.label] if names else []
    if absent := [name for name, count in zip(names, units, strict=True) if not count]:
        fate = "is taken to be very rare now"
        if calibrator in ("none", "temperature"):
            fate = f"keeps its probability, as {calibrator} sets no class's level"
        yield f"No row has the class {listed(absent)}, which {fate}."
    if few := [name for name, count in zip(names, units, strict=True) if 0 < count < _FEW_UNITS]:
        yield f"The probability of {listed(few)} is rough: it has under {_FEW_UNITS} rows or ids."


def _finish(
    inputs: FitInputs,
    design: Design,
    origin: Origin,
    folds: list[np.ndarray],
    fold_forests: list[Forest],
    score: np.ndarray | None,
) -> ModelParts:
    """Fit the calibrator on `score`, which is out of sample, and write the record."""
    directions = zip(design.features, origin.monotone, strict=False)
    constraints = {feature.name: way for feature, way in directions if way}
    segments = _segments(inputs.correct_by, design, constraints)
    if segments:
        inputs.checks.enforce(check_segments(segments, design))
    chosen, params = choosing.winner(inputs, design, origin, folds, fold_forests, score)
    scorer = _with_calibrator(inputs, design, origin, chosen, params)
    if score is None and inputs.calibrator != "none":
        _require_right_level(scorer, design)
    if segments:
        chosen, correction = correcting.correct(chosen, segments, design, folds, inputs.calibrator)
        scorer = correcting.with_correction(scorer, segments, correction)
    importance = baseline.importances(scorer, design) if scorer.has_forest else None

    notes = [*origin.notes, *chosen.notes, *choosing.promises_lost(scorer, origin, constraints)]
    notes += _rare_class_notes(inputs, design, chosen.calibrator.kind)
    if word_for(inputs.grades) == "model" and not origin.grades:
        notes.append("The grades 'model' are those of a parent, and there are none to keep.")
    if (
        origin.is_imported
        and inputs.calibrator == "auto"
        and chosen.calibrator.reads_leaves
        and not scorer.classes
    ):
        notes.append(
            f"{chosen.name} changes the order in which your forest puts the rows. To keep that, "
            f"use {option('keep-ranking', True)}."
        )
    for note in notes:
        _log.warning("%s", note)
    held_out = {"score": score, "probability": chosen.probability}
    figures = {
        name: _figures(predicted, design)
        for name, predicted in held_out.items()
        if predicted is not None
    }
    usual, classes = baseline.of(scorer, design, inputs.sample, chosen.probability)
    grades, graded_class = origin.grades, origin.graded_class
    if inputs.grades is not None and word_for(inputs.grades) != "model":
        edges = usual.probability_edges
        if classes:
            of_class = classes[find_class(inputs.outcome.positive, scorer.classes)]
            edges, graded_class = of_class.probability_edges, of_class.value
        grades = Grades.of(inputs.grades, edges)
    kept, usual = privacy.without_unused_values(scorer, usual)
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
        score_correction=origin.score_correction,
        sampling=inputs.sample.sampling,
        choice=Choice(
            inputs.calibrator, params, chosen.losses, figures, (*inputs.warnings, *notes)
        ),
        baseline=usual,
        seen=own_rows.remembered(scorer, design, origin),
        monotone=constraints,
        importance=importance,
        classes=classes,
        grades=grades,
        graded_class=graded_class,
        moved=_moved(scorer, design, origin, grades),
        unmatched_labels=inputs.unmatched_labels,
        checks=tuple(inputs.checks.failed),
    )
    return artifact.from_bytes(artifact.to_bytes(kept, record))


def _with_calibrator(
    inputs: FitInputs,
    design: Design,
    origin: Origin,
    chosen: choosing.Chosen,
    params: dict[str, Any],
) -> Scorer:
    head, parent = origin.head, origin.ranking if chosen.on_parent else None
    if isinstance(head, ForestHead):
        weights = parent.head.leaf_weight if parent else None
        if chosen.calibrator.reads_leaves:
            weights = leaf_regression.fit(head.forest, design, params["C"], inputs.options)
        head = ForestHead(head.forest, weights, baseline.leaf_covers(head.forest, design))
    stages = (*(parent.stages if parent else ()), chosen.calibrator)
    return Scorer(design.features, head, stages, origin.lookup, inputs.sample.classes.names)


def _moved(scorer: Scorer, design: Design, origin: Origin, grades: Grades | None) -> Moved | None:
    """Of several classes, a row's move is its largest."""
    if (before := origin.earlier) is None:
        return None
    after, changed = design.predict(scorer), None
    if grades and not scorer.classes:
        old = origin.grades or grades
        differs = np.take(old.names, old.places(before[0])) != np.take(
            grades.names, grades.places(after[0])
        )
        changed = float(np.average(differs, weights=design.weight))
    distance = np.abs(after - before).max(axis=0)
    moved = Moved(
        float(np.average(distance, weights=design.weight)), float(distance.max()), changed
    )
    _log.info("%s", movement(moved))
    return moved


def _segments(column: str | None, design: Design, constraints: dict[str, int]) -> Feature | None:
    if column in constraints:
        raise InputError(
            f"The model is monotone in {shown(column)}, "
            "and a shift for each value would undo that.\n"
            "Correct by another column."
        )
    if column is None:
        return None
    segments = correcting.segments_of(column, design.columns_as_given[column])
    return privacy.shared_segments(segments, design)


def _figures(prediction: np.ndarray, design: Design) -> dict[str, float | None]:
    if len(prediction) > 1:
        return metrics.of_rows_of_classes(prediction, design.label, design.weight)
    figures = metrics.of_rows(prediction[0], design.label[0], design.weight)
    return {name: figures[name] for name in _RECORDED_METRICS}
