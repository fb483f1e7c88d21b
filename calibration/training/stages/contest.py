"""Which calibrators may compete for a forest, on what evidence, and what the winner gives up."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from calibration.calibrators import BY_KIND
from calibration.calibrators.outputs import HeldOutRows
from calibration.calibrators.shift import Uncalibrated
from calibration.errors import listed
from calibration.forest.arrays import Forest
from calibration.model.scorer import Scorer
from calibration.training.design import Design
from calibration.training.given import FitInputs, ScoreSource
from calibration.training.stages import choosing, leaf_regression


def winner(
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
        kinds,
        evidence,
        parent,
        folds,
        design.unit,
        rescale=inputs.options.rescale,
        needs_parent=is_corrected,
    )
    return replace(chosen, notes=notes + chosen.notes), params


def promises_lost(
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
