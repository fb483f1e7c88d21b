"""Keep customers' own values, such as e-mail addresses, out of a model.

A model is copied to places that the table is not. The rate of a value that one customer has would
tell that customer's label, and helps with nobody else.
"""

from dataclasses import replace
from itertools import compress

import numpy as np

from calibration.features import Feature
from calibration.features.feature import UNSEEN
from calibration.parts.record import Baseline
from calibration.parts.scorer import Scorer
from calibration.parts.spread import CategorySpread, NumberSpread
from calibration.training.design import Design


def shared_values(codes: np.ndarray, unit: np.ndarray, n_categories: int) -> np.ndarray:
    """Say for each category whether two or more units hold it."""
    is_known = codes >= 0
    codes, unit = codes[is_known].astype(np.int64), unit[is_known]
    a_holder = np.zeros(n_categories, unit.dtype)
    a_holder[codes] = unit
    return np.bincount(codes, unit != a_holder[codes], n_categories) > 0


def without_lone_values(design: Design) -> Design:
    """Make each category that a single unit holds an unseen one. The matrix changes in place."""
    features, unseen = list(design.features), dict(design.unseen)
    for place, feature in enumerate(design.features):
        if feature.kind != "category":
            continue
        codes = design.rows.matrix[:, place]
        is_shared = shared_values(codes, design.unit, len(feature.categories))
        if is_shared.all():
            continue
        is_known = codes >= 0
        old = codes[is_known].astype(np.int64)
        is_unseen = unseen.pop(feature, np.zeros(len(codes), bool)).copy()
        is_unseen[is_known] = ~is_shared[old]
        features[place] = _keeping(feature, is_shared)
        unseen[features[place]] = is_unseen
        unseen_code = UNSEEN if feature.keeps_unseen else np.nan
        codes[is_known] = np.where(is_shared, np.cumsum(is_shared) - 1, unseen_code)[old]
    return replace(design, features=tuple(features), unseen=unseen)


def shared_segments(segments: Feature, design: Design) -> Feature:
    """Leave out of a correction's segments those that a single unit holds."""
    is_shared = shared_values(design.encoded(segments), design.unit, len(segments.categories))
    return _keeping(segments, is_shared)


def _keeping(feature: Feature, is_kept: np.ndarray) -> Feature:
    return replace(feature, categories=tuple(compress(feature.categories, is_kept)))


def without_unused_values(scorer: Scorer, baseline: Baseline) -> tuple[Scorer, Baseline]:
    """Forget the values of the features that decide no probability."""
    assert baseline.spreads is not None
    features, spreads = list(scorer.features), dict(baseline.spreads)
    for place, feature in enumerate(scorer.features):
        if feature in scorer.used:
            continue
        spread = spreads[feature.name]
        if isinstance(spread, NumberSpread):
            # Its edges lie between values, and `evaluate --search` cuts at them.
            spreads[feature.name] = replace(spread, low=0.0, median=None, high=0.0)
        else:
            missing = spread.shares[-1]
            spreads[feature.name] = CategorySpread((), (1 - missing, missing))
            features[place] = replace(feature, categories=())
    return replace(scorer, features=tuple(features)), replace(baseline, spreads=spreads)
