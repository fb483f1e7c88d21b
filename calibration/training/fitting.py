"""From a sample to a model: grow a forest or keep one, and fit its calibrator."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calibration.calibrators import BY_KIND
from calibration.calibrators.outputs import HeldOutRows
from calibration.calibrators.shift import Uncalibrated
from calibration.engine.sample import Sample
from calibration.errors import InputError, listed, option, shown
from calibration.features import Feature
from calibration.forest.arrays import Forest
from calibration.model import Model, artifact
from calibration.model.rates import RateTable
from calibration.model.record import Choice, Record
from calibration.model.scorer import ScoreColumn, Scorer
from calibration.model.sketch import sketch
from calibration.reliability import metrics
from calibration.training import (
    baseline,
    choosing,
    correcting,
    exactness,
    growing,
    leaf_regression,
    monotone,
    overlap,
    reference,
)
from calibration.training.calibrator_params import CalibratorParams
from calibration.training.design import Design
from calibration.training.folds import deal
from calibration.training.libraries.base import ForestCandidates
from calibration.training.rates import choosing as rate_choice
from calibration.values.labels import Target

_RECORDED_METRICS = ("auc", "log_loss", "brier", "ece")
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class FitInputs:
    """What `train` and `calibrate` share."""

    sample: Sample
    target: Target
    calibrator: str
    options: CalibratorParams
    seed: int
    warnings: Sequence[str] = ()  # about the table, which the model keeps among its notes
    correct_by: str | None = None


@dataclass(frozen=True)
class ScoreSource:
    """A forest or score column, where it came from, and what is known of it.

    `ranking` is what a parent adds to the forest's order of rows. `monotone` has a direction for
    each feature.
    """

    source: Forest | ScoreColumn
    kind: str
    params: dict[str, Any]
    score_correction: float = 0.0
    parent: str | None = None
    id_sketch: tuple[int, ...] = ()
    row_sketch: tuple[int, ...] = ()
    ranking: Scorer | None = None
    monotone: Sequence[int] = ()
    notes: Sequence[str] = ()
    rates: tuple[RateTable, ...] = ()


def grow_and_calibrate(
    inputs: FitInputs,
    candidates: ForestCandidates,
    features: Sequence[Feature],
    *,
    keep_order: bool,
    with_rates: bool,
) -> Model:
    features = rate_choice.prepared(features) if with_rates else features
    design = Design.of(inputs.sample, features, inputs.seed, keep_order=keep_order)
    # The libraries refuse infinity, and a tree treats it as any other largest value.
    np.clip(design.rows.matrix, -exactness.LARGEST, exactness.LARGEST, out=design.rows.matrix)
    folds = deal(design.draw, design.label, inputs.options.n_folds(len(design.label)))
    design, rates = (
        rate_choice.with_rates(design, candidates, folds) if with_rates else (design, ())
    )
    grown = growing.grow(candidates, design, folds)
    origin = ScoreSource(
        grown.forest,
        grown.kind,
        grown.params,
        design.correction,
        row_sketch=overlap.row_sketch(design),
        monotone=grown.monotone,
        notes=grown.notes,
        rates=rates,
    )
    return _finish(
        inputs, design, origin, folds, grown.fold_forests, grown.score if folds else None
    )


def calibrate(inputs: FitInputs, design: Design, origin: ScoreSource) -> Model:
    raw = Scorer(design.features, origin.source, None, Uncalibrated(0.0), rates=origin.rates)
    score, _ = design.predict(raw)
    auc = _figures(score, design)["auc"] or 0.5
    _log.info("The score's AUC on these rows is %.4f: compare it with the one that you expect", auc)
    if auc < 0.4:
        _log.warning(
            "Higher scores are positive less often here, and leafcal never reverses a ranking. If "
            f"they stand for the other class, name that one with {option('positive')}, "
            "or negate the column."
        )
    folds = deal(design.draw, design.label, inputs.options.n_folds(len(design.label)))
    forests = [origin.source] * len(folds) if isinstance(origin.source, Forest) else []
    return _finish(inputs, design, origin, folds, forests, score)


def _finish(
    inputs: FitInputs,
    design: Design,
    origin: ScoreSource,
    folds: list[np.ndarray],
    fold_forests: list[Forest],
    score: np.ndarray | None,
) -> Model:
    """Fit the calibrator on `score`, which is out of sample, and write the record."""
    constraints = monotone.by_name(origin.monotone, [feature.name for feature in design.features])
    segments = _segments(inputs.correct_by, design, constraints)
    chosen, params = _choose(inputs, design, origin, folds, fold_forests, score)
    scorer = Scorer(design.features, origin.source, None, chosen.calibrator, rates=origin.rates)
    if chosen.calibrator.reads_leaves:
        weights = leaf_regression.fit(scorer.forest, design, params["C"], inputs.options)
        scorer = replace(scorer, leaf_weight=weights)
    elif origin.ranking and chosen.on_parent:
        scorer = replace(
            scorer, leaf_weight=origin.ranking.leaf_weight, ranking=origin.ranking.stages
        )
    if segments:
        chosen, correction = correcting.correct(chosen, segments, design, folds)
        scorer = correcting.with_correction(scorer, segments, correction)
    importance = None
    if isinstance(origin.source, Forest):
        scorer = replace(scorer, leaf_cover=reference.leaf_covers(origin.source, design))
        importance = reference.importances(scorer, design)

    notes = [*origin.notes, *chosen.notes, *_losses_of_promises(scorer, origin, constraints)]
    for note in notes:
        _log.warning("%s", note)
    held_out = {"score": score, "probability": chosen.probability}
    figures = {
        name: _figures(predicted, design)
        for name, predicted in held_out.items()
        if predicted is not None
    }
    record = Record(
        label=inputs.target.label,
        positive=inputs.sample.classes.positive,
        ids=inputs.target.ids,
        weight=inputs.target.weight,
        seed=inputs.seed,
        parent=origin.parent,
        forest=origin.kind,
        forest_params=origin.params,
        score_correction=origin.score_correction,
        sampling=inputs.sample.sampling,
        choice=Choice(
            inputs.calibrator, params, chosen.losses, figures, (*inputs.warnings, *notes)
        ),
        baseline=baseline.of(scorer, design, chosen.probability),
        id_sketch=sketch(() if inputs.sample.ids is None else inputs.sample.ids, origin.id_sketch),
        row_sketch=origin.row_sketch,
        monotone=constraints,
        importance=importance,
    )
    return Model(artifact.to_bytes(scorer, record))


def _segments(column: str | None, design: Design, constraints: dict[str, int]) -> Feature | None:
    if column in constraints:
        raise InputError(
            f"The model is monotone in {shown(column)}, and a shift for each value would "
            "undo that.\n"
            "Correct by another column."
        )
    return correcting.segments_of(column, design.columns_as_given[column]) if column else None


def _losses_of_promises(
    scorer: Scorer, origin: ScoreSource, constraints: dict[str, int]
) -> Iterator[str]:
    """What the forest or the parent had, and a calibrator that was asked for by name gives up."""
    if constraints and scorer.stages[0].reads_leaves:
        yield (
            f"{scorer.stages[0].kind} does not keep the forest's monotone constraints on "
            f"{listed(constraints)}: the probability may move the other way. auto keeps them."
        )
    if origin.ranking and origin.ranking.corrections and not scorer.ranking:
        columns = listed(correction.feature.name for correction in origin.ranking.corrections)
        yield (
            f"{scorer.calibrator.kind} starts from the forest, so the parent's correction by "
            f"{columns} is gone. auto keeps it."
        )


def _choose(
    inputs: FitInputs,
    design: Design,
    origin: ScoreSource,
    folds: list[np.ndarray],
    fold_forests: list[Forest],
    score: np.ndarray | None,
) -> tuple[choosing.Chosen, dict[str, Any]]:
    """The last stage, and the calibrator's settings with the C that was found."""
    params: dict[str, Any] = inputs.options.model_dump(exclude_defaults=True)
    if score is None:
        note = "Too few rows or ids of a class to hold any out: fell back to none, uncalibrated."
        return choosing.Chosen(
            Uncalibrated(origin.score_correction), False, {}, None, [note]
        ), params
    # A regression on the leaves gives each leaf a free weight, which undoes a constraint.
    may_reorder = inputs.calibrator != "auto" or not any(origin.monotone)
    is_corrected = bool(origin.ranking and origin.ranking.corrections)
    kinds, notes = choosing.methods(
        inputs.calibrator,
        design.rarer,
        has_folds=bool(folds),
        use_leaves=bool(fold_forests)
        and may_reorder
        and not (is_corrected and inputs.calibrator == "auto"),
    )
    leaf_logit = np.zeros(len(score))
    if any(BY_KIND[kind].reads_leaves for kind in kinds):
        params["C"], leaf_logit = leaf_regression.cross_fit(
            fold_forests, design, folds, inputs.options
        )
    evidence = HeldOutRows(score, leaf_logit, design.label, design.weight, origin.score_correction)
    parent = None
    if origin.ranking and (may_reorder or is_corrected):
        parent = replace(evidence, score=design.predict(origin.ranking)[1])
    chosen = choosing.choose(
        kinds, evidence, parent, folds, rescale=inputs.options.rescale, needs_parent=is_corrected
    )
    return replace(chosen, notes=notes + chosen.notes), params


def _figures(prediction: np.ndarray, design: Design) -> dict[str, float | None]:
    figures = metrics.of_rows(prediction, design.label, design.weight)
    return {name: figures[name] for name in _RECORDED_METRICS}
