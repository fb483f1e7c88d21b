"""Calibrate a forest or pipeline that another library has fitted."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from calibration.features import Feature
from calibration.importers import exactness
from calibration.importers.base import Importer
from calibration.model.heads import ForestHead
from calibration.model.scorer import Scorer
from calibration.spelling import key_text
from calibration.training.adopting import Adoption
from calibration.training.design import Design
from calibration.training.given import FitInputs, Origin


class OfImported(Adoption):
    """Another library's model."""

    def __init__(self, importer: Importer) -> None:
        self._importer, self.known_columns = importer, importer.known_columns
        self.known_texts = importer.known_texts

    def outputs(self, classes: Sequence[str]) -> tuple[Sequence[str], int]:
        return [*map(key_text, self._importer.classes)], max(self._importer.n_outputs, 2)

    def columns(self, offered: Sequence[str]) -> list[str]:
        return self._importer.columns(offered)

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        return self._importer.features(sampled)

    def _origin(self, design: Design, inputs: FitInputs) -> Origin:
        importer = self._importer
        rows = inputs.sample.as_given().rename(columns=str).reset_index(drop=True)
        forest, directions = importer.forest(design.rows.matrix, rows)
        head = ForestHead(forest)
        exactness.check_on_real_rows(
            Scorer(design.features, head, counters=importer.counters), rows, importer
        )
        return Origin(
            head,
            importer.kind,
            {},
            monotone=directions if design.n_classes == 2 else (),
            notes=importer.notes,
            counters=importer.counters,
            is_imported=True,
        )
