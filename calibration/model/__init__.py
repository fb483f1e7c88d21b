"""The calibrated model, as users hold it."""

from dataclasses import asdict
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from calibration import limits, storage
from calibration.display import Page, model_page
from calibration.errors import InputError, option
from calibration.features import Table
from calibration.forest.arrays import Forest
from calibration.model import artifact
from calibration.model.record import Record
from calibration.model.scorer import Scorer


class Model:
    """Features, a forest and a calibrator. Get one from `train`, `calibrate` or `load`.

    A model never changes, and needs neither Spark nor the library that grew its forest.
    """

    def __init__(self, data: bytes) -> None:
        """Open the bytes of a model file."""
        self._data = data
        self._scorer: Scorer
        self._record: Record
        self._scorer, self._record = artifact.from_bytes(data)

    def __reduce__(self) -> tuple[type["Model"], tuple[bytes]]:
        return Model, (self._data,)

    @property
    def model_id(self) -> str:
        """A hash of the model's content: equal data, settings and seed give an equal id."""
        return artifact.model_id(self._data)

    @property
    def features(self) -> list[str]:
        """The columns that a table must hold to be scored, in training order."""
        return [feature.name for feature in self._scorer.features]

    def predict(self, frame: Table) -> pd.DataFrame:
        """Give `score` and `probability` for a pandas frame or an Arrow table, on one thread.

        Columns are found by name, in any order and letter case. The index is kept.

        >>> model.predict(this_year).columns.tolist()
        ['score', 'probability']
        """
        score, probability = self._scorer.predict(self._scorer.read(frame), len(frame))
        index = frame.index if isinstance(frame, pd.DataFrame) else None
        return pd.DataFrame({"score": score, "probability": probability}, index, copy=False)

    def leaves(self, frame: Table) -> np.ndarray:
        """Give the leaf that each row reaches in each tree, as the forest's library numbers it.

        >>> model.leaves(this_year).shape == (len(this_year), model.describe()["forest"]["trees"])
        True
        """
        return self._scorer.leaves(self._scorer.read(frame), len(frame))

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model to a path or URI, whole or not at all.

        Another file at that place is replaced only with `overwrite=True`.

        >>> model.save("churn.model")
        >>> calibration.load("churn.model").model_id == model.model_id
        True
        """
        if not overwrite and storage.exists(path):
            if storage.read(path, "model", limits.MODEL_BYTES) == self._data:
                return
            raise refuse_to_replace(path)
        storage.write(path, self._data)

    def describe(self) -> dict[str, Any]:
        """Give what `leafcal inspect --json` prints.

        >>> model.describe()["label"]
        'churned'
        """
        scorer, record = self._scorer, self._record
        forest = scorer.source if isinstance(scorer.source, Forest) else None
        used = {feature.name for feature in scorer.used}
        return {
            "model_id": self.model_id,
            "format": artifact.format_version(self._data),
            "parent": record.parent,
            "label": record.label,
            "positive": record.positive,
            "id": list(record.ids),
            "weight": record.weight,
            "seed": record.seed,
            "sample": asdict(record.sampling),
            "features": [
                {
                    "name": feature.name,
                    "kind": feature.kind,
                    "categories": list(feature.categories),
                    "used": feature.name in used,
                    "null_share": record.baseline.null_share[feature.name],
                }
                for feature in scorer.features
            ],
            "forest": {
                "kind": record.forest,
                "trees": forest.n_trees if forest else 0,
                "leaves": forest.n_leaves if forest else 0,
                "params": dict(record.forest_params),
            },
            "calibrator": {
                "kind": scorer.calibrator.kind,
                "starts_from": scorer.ranking.kind if scorer.ranking else "score",
                "requested": record.choice.requested,
                "params": dict(record.choice.params),
                "candidates": dict(record.choice.candidates),
            },
            "out_of_fold": {name: dict(own) for name, own in record.choice.metrics.items()},
            "notes": list(record.choice.notes),
        }

    def _page(self) -> Page:
        return model_page(self.describe())

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()


def refuse_to_replace(path: str | PathLike[str]) -> InputError:
    return InputError(
        f"{path} already exists.\n"
        f"Choose another path, or replace it with {option('overwrite', True)}."
    )
