"""Calibrate a forest or pipeline that another library has fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.features import Feature
from calibration.importers import checks, exactness
from calibration.importers.base import ImportedForest, Importer
from calibration.measures.sample import Sample
from calibration.parts import ModelParts
from calibration.parts.heads import ForestHead
from calibration.spelling import key_text
from calibration.training.adopting import Adoption
from calibration.training.design import Design
from calibration.training.fit_inputs import FitInputs, Origin
from calibration.training.privacy import hide_lone_values

_TRIED_ROWS = 4000


class AdoptedForest(Adoption):
    """Another library's model."""

    _imported: ImportedForest  # known once there are rows

    def __init__(self, importer: Importer) -> None:
        self._importer = importer
        self.known_columns = importer.known_columns
        self.known_texts = importer.known_texts

    def outputs(self, classes: Sequence[str]) -> tuple[Sequence[str], int]:
        names = [key_text(name) for name in self._importer.classes]
        return names, max(self._importer.trees.forest.n_outputs, 2)

    def columns(self, offered: Sequence[str]) -> list[str]:
        return self._importer.columns(offered)

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        return self._importer.features(sampled)

    def calibrate(self, inputs: FitInputs, features: Sequence[Feature]) -> ModelParts:
        """Convert the forest, check it and its inputs, and then calibrate it."""
        sample = inputs.sample
        tried = np.random.default_rng(0).permutation(len(sample.label))[:_TRIED_ROWS]
        columns = [sample.columns[feature.name].take(tried) for feature in features]
        numbers = [feature.read(column) for feature, column in zip(features, columns, strict=True)]
        matrix = np.array(numbers, np.float64).T
        imported = self._importer.convert(features, matrix, _as_given(sample))
        inputs.checks.enforce(checks.check_inputs(imported, columns, matrix, sample.label[tried]))
        private = hide_lone_values(features, imported.forest, sample)
        self._imported = replace(imported, features=tuple(private))
        return super().calibrate(inputs, private)

    def origin(self, design: Design, inputs: FitInputs) -> Origin:
        """Compare the forest with the original on the user's rows, and run the check `seen`."""
        imported = self._imported
        exactness.check_real_rows(imported, _as_given(inputs.sample), self._importer)
        inputs.checks.enforce(checks.check_seen(imported, design.rows.matrix, design.rows.label))
        return Origin(
            ForestHead(imported.forest),
            self._importer.kind,
            {},
            monotone=imported.directions if design.n_classes == 2 else (),
            notes=self._importer.notes,
            lookup=imported.lookup,
            is_imported=True,
        )


def _as_given(sample: Sample) -> pd.DataFrame:
    """Give some of the user's own rows, for the original model to score."""
    return sample.as_given().rename(columns=str).reset_index(drop=True)
