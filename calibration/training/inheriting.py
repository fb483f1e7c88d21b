"""The part of a parent model that orders rows otherwise than its forest, and that a child keeps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from calibration.calibrators import Calibrator
from calibration.model.correction import Correction
from calibration.model.scorer import Scorer, Stage


def ranking_of(parent: Scorer, corrected_anew: str | None) -> Scorer | None:
    """Its stages up to the last that changes the order. A new correction replaces its column's."""
    stages = [
        stage
        for stage in parent.stages
        if not (isinstance(stage, Correction) and stage.feature.name == corrected_anew)
    ]
    while stages and not (stages[-1].reads_leaves or isinstance(stages[-1], Correction)):
        stages.pop()
    return _with_stages(parent, stages) if stages else None


def mirrored(ranking: Scorer) -> Scorer:
    """The same for the other class."""
    weight = None if ranking.leaf_weight is None else -ranking.leaf_weight
    flipped = replace(ranking, source=ranking.forest.for_other_class(), leaf_weight=weight)
    return _with_stages(flipped, [stage.mirrored() for stage in ranking.stages])


def _with_stages(scorer: Scorer, stages: Sequence[Stage]) -> Scorer:
    correction = stages[-1] if isinstance(stages[-1], Correction) else None
    *ranking, calibrator = stages[:-1] if correction else stages
    return replace(
        scorer,
        ranking=tuple(ranking),
        calibrator=cast(Calibrator, calibrator),
        correction=correction,
    )
