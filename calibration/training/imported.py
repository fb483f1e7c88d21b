"""Calibrate a forest or pipeline that another library has fitted."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.checks import FailedCheck
from calibration.features import Feature
from calibration.forest.arrays import Forest
from calibration.importers import exactness
from calibration.importers.base import Importer, LeafSizes
from calibration.importers.checks.categories import GivenCategory, check_assumed, check_codes
from calibration.importers.checks.inputs import Trial, check_numbers, check_order
from calibration.importers.checks.replay import Adopted
from calibration.importers.checks.seen import check_seen
from calibration.measures.sample import Sample
from calibration.parts import ModelParts
from calibration.parts.heads import ForestHead
from calibration.parts.scorer import Scorer
from calibration.spelling import key_text
from calibration.training.adopting import Adoption
from calibration.training.design import Design
from calibration.training.given import FitInputs, Origin
from calibration.training.privacy import hide_lone_values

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
        return super().calibrate(inputs, hide_lone_values(features, self._forest, sample))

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
