"""Check that the parts of a model file fit together. A right checksum does not show that."""

import numpy as np

from calibration.calibrators.correction import Correction
from calibration.calibrators.refresh import Refresh
from calibration.parts.heads import ForestHead
from calibration.parts.record import Baseline, Record
from calibration.parts.scorer import Scorer
from calibration.parts.spread import CategorySpread


def validate(scorer: Scorer, record: Record) -> None:
    """Raise a ValueError that names the fault, if a model's parts contradict each other."""
    head, n_features = scorer.head, len(scorer.features)
    names = {feature.name for feature in scorer.features}
    _require(len(names) == n_features, "two features have one name")
    if scorer.lookup:
        scorer.lookup.validate(scorer.features)
    if isinstance(head, ForestHead):
        _validate_forest(head, len(scorer.sources))
    else:
        _require(len(head.reads) <= n_features, "a score column is not a feature")
    _validate_stages(scorer)
    for correction in scorer.corrections:
        _require(correction.feature.name in names, "a correction's column is not a feature")

    seen = record.seen
    has_features = bool(seen.places) or not (seen.forest or seen.leaves)
    _require(
        has_features and set(seen.places) <= set(range(n_features)),
        "the sketches of rows do not match the features",
    )
    _validate_baseline(scorer, record.baseline)

    counts = {len(set(scorer.classes)) or 1, len(scorer.classes) or 1, head.n_outputs}
    counts |= {stage.n_outputs for stage in scorer.stages}
    _require(
        len(counts) == 1 and len(scorer.classes) not in (1, 2),
        "its parts differ in their numbers of classes",
    )


def _validate_stages(scorer: Scorer) -> None:
    """Require a calibrator first, and for each set of leaf weights the one stage that reads it."""
    first, *later = scorer.stages
    readers = [stage for stage in later if stage.reads_leaves]
    _require(
        not isinstance(first, Correction | Refresh)
        and all(isinstance(stage, Refresh) for stage in readers),
        "the stages are out of order",
    )
    _require(
        first.reads_leaves == (scorer.head.leaf_weight is not None)
        and len(readers) == (scorer.head.refresh_weight is not None),
        "the calibrator does not match the leaf weights",
    )
    for stage in scorer.stages:
        _require(0 < getattr(stage, "padding", 0.5) < 1, "the calibrator's padding is out of range")


def _validate_forest(head: ForestHead, n_inputs: int) -> None:
    """Require a sound forest, with a finite weight and a positive cover for each leaf."""
    forest, cover = head.forest, head.leaf_cover
    forest.validate(n_inputs)
    for weight in head.leaf_numbers[1:]:
        fits = weight.shape == forest.leaf_value.shape and (abs(weight) < 1e9).all()
        _require(fits, "the leaf weights do not match the leaves")
    if cover is not None:
        fits = len(cover) == forest.n_leaves and ((cover > 0) & (cover < 2)).all()
        _require(fits, "the covers do not match the leaves")


def _validate_baseline(scorer: Scorer, baseline: Baseline) -> None:
    """Require a baseline of the right kind for every feature."""
    for feature in scorer.features:
        is_known = feature.name in baseline.null_share and feature.name in baseline.unseen_share
        _require(is_known, "the baseline lacks a feature")
        if not baseline.spreads:
            continue
        _require(feature.name in baseline.spreads, "the baseline lacks a feature")
        spread = baseline.spreads[feature.name]
        fits = isinstance(spread, CategorySpread) == (feature.kind == "category")
        if isinstance(spread, CategorySpread):
            fits &= all(0 <= code < len(feature.categories) for code in spread.codes)
        _require(fits, "the baseline does not match a feature")


def _require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
