"""Keep customers' own values, such as e-mail addresses, out of a model.

A model is copied to places that the table is not. A *lone* value is a category that fewer than two
units hold. Its rate would tell one customer's label, and helps with nobody else. What leafcal fits
never learns of a lone value. Another library's forest already has, so there only its text can go.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from calibration.features import Feature
from calibration.features.feature import UNSEEN
from calibration.forest.arrays import Forest
from calibration.measures.sample import Sample
from calibration.measures.units import unit_codes
from calibration.parts.record import Baseline
from calibration.parts.scorer import Scorer
from calibration.parts.spread import CategorySpread, NumberSpread
from calibration.spelling import spell
from calibration.training.design import Design


def _is_lone(feature: Feature, codes: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Say for each of a feature's categories whether fewer than two units hold it."""
    is_known = codes >= 0
    codes, unit = codes[is_known].astype(np.int64), unit[is_known]
    a_holder = np.zeros(len(feature.categories), unit.dtype)
    a_holder[codes] = unit
    return np.bincount(codes, unit != a_holder[codes], len(feature.categories)) == 0


def _without(feature: Feature, is_lone: np.ndarray) -> Feature:
    """Give the feature without the categories that `is_lone` marks."""
    return replace(feature, categories=tuple(compress(feature.categories, ~is_lone)))


def drop_lone_values(design: Design) -> Design:
    """Make each lone value an unseen one, before a forest is grown. The matrix changes in place."""
    features, unseen = list(design.features), dict(design.unseen)
    for index, feature in enumerate(design.features):
        if feature.kind != "category":
            continue
        codes = design.rows.matrix[:, index]
        is_lone = _is_lone(feature, codes, design.unit)
        if not is_lone.any():
            continue
        is_known = codes >= 0
        old_codes = codes[is_known].astype(np.int64)
        is_unseen = unseen.pop(feature, np.zeros(len(codes), bool)).copy()
        is_unseen[is_known] = is_lone[old_codes]
        features[index] = _without(feature, is_lone)
        unseen[features[index]] = is_unseen
        unseen_code = UNSEEN if feature.keeps_unseen else np.nan
        codes[is_known] = np.where(is_lone, unseen_code, np.cumsum(~is_lone) - 1)[old_codes]
    return replace(design, features=tuple(features), unseen=unseen)


def drop_lone_segments(segments: Feature, design: Design) -> Feature:
    """Leave the lone values out of a correction's segments."""
    return _without(segments, _is_lone(segments, design.encoded(segments), design.unit))


def hide_lone_values(features: Sequence[Feature], forest: Forest, sample: Sample) -> list[Feature]:
    """Keep only a hash of an imported forest's lone values, unless scoring needs their text.

    A feature that is scored by hashes never does. Nor does a value that scores as a new one would.
    """
    hidden, unit = list(features), unit_codes(sample.units)
    for index, feature in enumerate(features):
        if not feature.categories:
            continue
        is_private = _is_lone(feature, feature.read(sample.columns[feature.name]), unit)
        if is_private.any() and not feature.hashed:
            texts = pd.Index([spell(text) for text in feature.categories])
            is_found_by_hash = ~texts.duplicated(keep=False) & (texts != "")
            is_private &= is_found_by_hash & ~_is_split_from_unseen(forest, index, feature)
        hidden[index] = feature.hiding(is_private)
    return hidden


def _is_split_from_unseen(forest: Forest, index: int, feature: Feature) -> np.ndarray:
    """Say for each category whether some split sends it the other way from an unseen value."""
    codes, start = np.arange(UNSEEN, len(feature.categories)), forest.border_start()
    differs = np.zeros(len(codes), bool)
    for split in np.flatnonzero(forest.feature == index).tolist():
        goes_right = np.searchsorted(forest.borders[start[split] : start[split + 1]], codes) % 2
        new_goes_right = goes_right[0] if feature.keeps_unseen else forest.missing_right[split]
        differs |= goes_right != new_goes_right
    return differs[1:]


def forget_unused_values(scorer: Scorer, baseline: Baseline) -> tuple[Scorer, Baseline]:
    """Forget the values of the features that decide no probability."""
    features, spreads = list(scorer.features), dict(baseline.spreads)
    for index, feature in enumerate(scorer.features):
        if feature in scorer.used:
            continue
        spread = spreads[feature.name]
        if isinstance(spread, NumberSpread):
            # Its edges lie between values, and `evaluate --search` cuts at them.
            spreads[feature.name] = replace(spread, low=0.0, median=None, high=0.0)
        else:
            missing = spread.shares[-1]
            spreads[feature.name] = CategorySpread((), (1 - missing, missing))
            features[index] = replace(feature, categories=())
    return replace(scorer, features=tuple(features)), replace(baseline, spreads=spreads)
