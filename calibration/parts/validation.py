"""Whether the parts of a model file fit together. A right checksum does not show that."""

import numpy as np

from calibration.calibrators.correction import Correction
from calibration.parts.heads import ForestHead, ScoreColumns
from calibration.parts.record import Baseline, Record
from calibration.parts.scorer import Scorer
from calibration.parts.spread import CategorySpread


def validate(scorer: Scorer, record: Record) -> None:
    """Raise a ValueError that names the fault."""
    names = {feature.name for feature in scorer.features}
    _require(len(names) == len(scorer.features), "two features have one name")
    if scorer.lookup:
        scorer.lookup.validate(scorer.features)
    if isinstance(scorer.head, ForestHead):
        _validate_forest(scorer.head, len(scorer.sources))
    first, *later = scorer.stages
    _require(
        not isinstance(first, Correction) and not any(stage.reads_leaves for stage in later),
        "the stages are out of order",
    )
    _require(
        first.reads_leaves == (scorer.head.leaf_weight is not None),
        "the calibrator does not match the leaf weights",
    )
    _require(
        all(0 < getattr(stage, "padding", 0.5) < 1 for stage in scorer.stages),
        "the calibrator's padding is out of range",
    )
    _require(
        all(correction.feature.name in names for correction in scorer.corrections),
        "a correction's column is not a feature",
    )
    _require(
        set(record.seen.places) <= set(range(len(scorer.features)))
        and bool(record.seen.places or not (record.seen.forest or record.seen.leaves)),
        "the sketches of rows do not match the features",
    )
    _validate_baseline(scorer, record.baseline)
    _validate_classes(scorer)


def _validate_classes(scorer: Scorer) -> None:
    head, classes = scorer.head, scorer.classes
    counts = {len(set(classes)) or 1, len(classes) or 1, head.n_outputs}
    counts |= {stage.n_outputs for stage in scorer.stages}
    if isinstance(head, ScoreColumns):
        _require(len(head.columns) <= len(scorer.features), "a score column is not a feature")
    _require(
        len(counts) == 1 and len(classes) not in (1, 2),
        "its parts differ in their numbers of classes",
    )


def _validate_forest(head: ForestHead, n_inputs: int) -> None:
    head.forest.validate(n_inputs)
    weight, cover, n_leaves = head.leaf_weight, head.leaf_cover, head.forest.n_leaves
    _require(
        weight is None
        or (weight.shape == head.forest.leaf_value.shape and (abs(weight) < 1e9).all()),
        "the leaf weights do not match the leaves",
    )
    _require(
        cover is None or (len(cover) == n_leaves and ((cover > 0) & (cover < 2)).all()),
        "the covers do not match the leaves",
    )


def _validate_baseline(scorer: Scorer, baseline: Baseline) -> None:
    for feature in scorer.features:
        is_known = feature.name in baseline.null_share and feature.name in baseline.unseen_share
        has_spread = baseline.spreads is None or feature.name in baseline.spreads
        _require(is_known and has_spread, "the baseline lacks a feature")
        if baseline.spreads:
            spread = baseline.spreads[feature.name]
            codes = spread.codes if isinstance(spread, CategorySpread) else ()
            _require(
                isinstance(spread, CategorySpread) == (feature.kind == "category")
                and all(0 <= code < len(feature.categories) for code in codes),
                "the baseline does not match a feature",
            )


def _require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
