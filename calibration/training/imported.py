"""Calibrate a forest or pipeline that another library has fitted."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.checks import FailedCheck
from calibration.features import Feature
from calibration.features.feature import UNSEEN
from calibration.forest.arrays import Forest
from calibration.importers import exactness
from calibration.importers.base import Importer, LeafSizes
from calibration.importers.checks.categories import GivenCategory, check_assumed, check_codes
from calibration.importers.checks.inputs import Trial, check_numbers, check_order
from calibration.importers.checks.replay import Adopted
from calibration.importers.checks.seen import check_seen
from calibration.measures.sample import Sample
from calibration.measures.units import unit_codes
from calibration.parts import ModelParts
from calibration.parts.heads import ForestHead
from calibration.parts.scorer import Scorer
from calibration.spelling import key_text, spell
from calibration.training.adopting import Adoption
from calibration.training.design import Design
from calibration.training.given import FitInputs, Origin
from calibration.training.privacy import shared_values

_TRIED_ROWS = 4000
_FEWEST_ROWS = 1000  # among which even a sparse feature has some values


class OfImported(Adoption):
    """Another library's model."""

    _forest: Forest  # known once there are rows, like the direction of each monotone feature
    _directions: Sequence[int]

    def __init__(self, importer: Importer) -> None:
        self._importer, self.known_columns = importer, importer.known_columns
        self.known_texts = importer.known_texts

    def outputs(self, classes: Sequence[str]) -> tuple[Sequence[str], int]:
        return [*map(key_text, self._importer.classes)], max(self._importer.n_outputs, 2)

    def columns(self, offered: Sequence[str]) -> list[str]:
        return self._importer.columns(offered)

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        return self._importer.features(sampled)

    def calibrate(self, inputs: FitInputs, features: Sequence[Feature]) -> ModelParts:
        """Convert the forest, check it and its inputs, and then calibrate it."""
        importer, sample = self._importer, inputs.sample
        tried = np.random.default_rng(0).permutation(len(sample.label))[:_TRIED_ROWS]
        columns = [sample.columns[feature.name].take(tried) for feature in features]
        numbers = [feature.read(column) for feature, column in zip(features, columns, strict=True)]
        matrix = np.array(numbers, np.float64).T
        self._forest, self._directions = importer.forest(matrix, _as_given(sample))
        adopted = self._adopted(features)
        trial = Trial(adopted, matrix, sample.label[tried])
        inputs.checks.enforce(self._check_inputs(trial, columns))
        private = [_with_less_text(adopted, place, sample) for place in range(len(features))]
        return super().calibrate(inputs, private)

    def _adopted(self, features: Sequence[Feature]) -> Adopted:
        sizes = self._importer.leaf_sizes or LeafSizes(np.zeros(self._forest.n_leaves))
        return Adopted(features, self._forest, self._importer.lookup, sizes)

    def _check_inputs(self, trial: Trial, columns: Sequence[pa.Array]) -> Iterator[FailedCheck]:
        """In a wrong order every column looks wrong, so that is all that is said then."""
        wrong_order = [] if self._importer.has_names else list(check_order(trial))
        yield from wrong_order
        if wrong_order:
            return
        for place in np.flatnonzero(trial.is_read).tolist():
            if columns[place].null_count == len(columns[place]) >= _FEWEST_ROWS:
                yield _is_empty(trial.features[place])
            elif trial.features[place].kind == "category":
                known = self._importer.known_codes(place, trial.features[place])
                yield from GivenCategory(trial, place, columns[place], known).check()
        for place in self._importer.assumed_categories:
            yield from check_assumed(trial, place)
        yield from check_codes(trial)
        yield from check_numbers(trial)

    def _origin(self, design: Design, inputs: FitInputs) -> Origin:
        importer, head = self._importer, ForestHead(self._forest)
        scorer = Scorer(design.features, head, lookup=importer.lookup)
        exactness.check_on_real_rows(scorer, _as_given(inputs.sample), importer)
        matrix, adopted = design.rows.matrix, self._adopted(design.features)
        tallies = importer.rows_by_category(matrix)
        inputs.checks.enforce(check_seen(adopted, matrix, design.rows.label, tallies))
        return Origin(
            head,
            importer.kind,
            {},
            monotone=self._directions if design.n_classes == 2 else (),
            notes=importer.notes,
            lookup=importer.lookup,
            is_imported=True,
        )


def _is_empty(feature: Feature) -> FailedCheck:
    return FailedCheck(
        "inputs",
        feature.name,
        "The forest splits on it, but it is missing in every row.",
        "Mend the table, so that it holds what the forest was trained on.",
    )


def _as_given(sample: Sample) -> pd.DataFrame:
    return sample.as_given().rename(columns=str).reset_index(drop=True)


def _with_less_text(adopted: Adopted, place: int, sample: Sample) -> Feature:
    """Hide each category that under two of the sample's units hold, unless scoring needs its text.

    CatBoost's never does, and no other forest's where it scores as a new value would.
    """
    feature = adopted.features[place]
    if not feature.categories:
        return feature
    codes = feature.encode(sample.columns[feature.name])[0]
    is_lone = ~shared_values(codes, unit_codes(sample.units), len(feature.categories))
    if feature.hashed or not is_lone.any():
        return feature.hiding(is_lone)
    texts = pd.Index([spell(text) for text in feature.categories])
    is_needed = _is_told_from_new(adopted.forest, place, feature)
    is_needed |= texts.duplicated(keep=False) | (texts == "")  # which a hash would not find
    return feature.hiding(is_lone & ~is_needed)


def _is_told_from_new(forest: Forest, place: int, feature: Feature) -> np.ndarray:
    """Give for each category whether some split sends it another way than a new value."""
    codes, start = np.arange(UNSEEN, len(feature.categories)), forest.border_start()
    is_told = np.zeros(len(codes), bool)
    for split in np.flatnonzero(forest.feature == place).tolist():
        goes_right = np.searchsorted(forest.borders[start[split] : start[split + 1]], codes) % 2
        is_told |= goes_right != (
            goes_right[0] if feature.keeps_unseen else forest.missing_right[split]
        )
    return is_told[1:]
