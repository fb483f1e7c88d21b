"""The calibrated model, as users hold it. Pickles name `calibration.model.Model`: it stays here."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from calibration.errors import InputError
from calibration.features import LocalTable
from calibration.names import OneOrMany
from calibration.parts import ModelParts, artifact
from calibration.parts.description import describe, model_page
from calibration.parts.effects import effects
from calibration.parts.reason_groups import ReasonGroups
from calibration.parts.reason_groups import check as check_groups
from calibration.scoring import Models, by_name
from calibration.scoring.batches import predict_table
from calibration.settings.declaring import validated
from calibration.settings.grades import GivenGrades
from calibration.storage.models import load_model, save_model


class Model:
    """Features, a forest and a calibrator. Get one from `train`, `calibrate` or `load`.

    A model never changes, and needs neither Spark nor the library that grew its forest.
    """

    def __init__(self, data: bytes) -> None:
        """Open the bytes of a model file."""
        self._parts = artifact.from_bytes(data)

    def __reduce__(self) -> tuple[type["Model"], tuple[bytes]]:
        return Model, (self._parts.data,)

    @classmethod
    def _of(cls, parts: ModelParts) -> "Model":
        """Wrap a model that is open already."""
        model = cls.__new__(cls)
        model._parts = parts
        return model

    @property
    def model_id(self) -> str:
        """A hash of the model's content: equal data, settings and seed give an equal id."""
        return self._parts.model_id

    @property
    def features(self) -> list[str]:
        """The columns that a table must hold to be scored, in training order."""
        return [feature.name for feature in self._parts.scorer.features]

    def predict(self, frame: LocalTable, *, positive: object = None) -> pd.DataFrame:
        """Give `score` and `probability` for a pandas frame or an Arrow table, on one thread.

        Columns are found by name, in any order and letter case. The index is kept. Several classes
        add `prediction` and each one's `probability_CLASS`. `score` and `probability` are then
        those of the `positive` class, or else of the row's likeliest.

        >>> model.predict(this_year).columns.tolist()
        ['score', 'probability']
        """
        columns = predict_table(frame, self._parts.for_class(positive))
        return pd.DataFrame(columns, _index(frame), copy=False)

    def leaves(self, frame: LocalTable) -> np.ndarray:
        """Give the leaf that each row reaches in each tree, as the forest's library numbers it.

        >>> model.leaves(this_year).shape == (len(this_year), model.describe()["forest"]["trees"])
        True
        """
        scorer = self._parts.scorer
        return scorer.leaves(scorer.read(frame), len(frame))

    def explain(
        self,
        frame: LocalTable,
        *,
        reason_groups: Mapping[str, OneOrMany] | None = None,
        positive: object = None,
    ) -> pd.DataFrame:
        """Give each feature's effect on each row's probability, in log odds, and `base_logit`.

        A row adds up to the logit of its probability, taken no nearer to 0 or 1 than 1e-9. The
        features of a group in `reason_groups` are added up under its name. The index is kept. Of
        several classes, the effects are on the `positive` one, or else on the row's likeliest.

        >>> calls = {"calls": ["support_calls", "dropped_calls"]}
        >>> model.explain(this_year, reason_groups=calls).columns[-5:].tolist()
        ['calls', 'late_payments', 'device_age', 'satisfaction', 'base_logit']
        """
        scorer = self._parts.scorer
        self._parts.require_reasons()
        check_groups(reason_groups or {}, self.features)
        groups = ReasonGroups.of(scorer, reason_groups or {})
        if "base_logit" in groups.names:
            raise InputError(
                "A feature or group is named base_logit, as is the last column of the result.\n"
                "Give it another name in reason_groups."
            )
        explained = effects(
            scorer, scorer.read(frame), len(frame), self._parts.for_class(positive).positive
        )
        table = pd.DataFrame(groups.summed(explained.by_feature).T, _index(frame), groups.names)
        return table.assign(base_logit=explained.base_logit)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model to a path or URI, whole or not at all.

        Another file at that place is replaced only with `overwrite=True`.

        >>> model.save("churn.model")
        >>> calibration.load("churn.model").model_id == model.model_id
        True
        """
        save_model(self._parts, path, overwrite=overwrite)

    def export(
        self,
        path: str | PathLike[str],
        *,
        format: str,
        overwrite: bool = False,
        positive: object = None,
        grades: GivenGrades = None,
        reasons: int = 0,
        reasons_above: float | None = None,
        reasons_min_effect: float = 0.0,
        reason_values: bool = False,
        reason_groups: Mapping[str, OneOrMany] | None = None,
    ) -> None:
        """Write the model for other systems, whole or not at all.

        `onnx` is one file, which is first checked in ONNX Runtime. `mlflow` is a folder on this
        machine, and can also give grades and reasons, as `score` does. Each needs the extra of its
        name. `positive` is as in `predict`.
        """
        arguments = dict(locals(), output=path)
        from calibration.jobs import export

        export.write(self._parts, validated(export.ExportOptions, arguments, but=("self", "path")))

    def describe(self) -> dict[str, Any]:
        """Give what `leafcal inspect --json` prints.

        >>> model.describe()["label"]
        'churned'
        """
        return describe(self._parts)

    def __repr__(self) -> str:
        return model_page(self._parts).text()

    def _repr_html_(self) -> str:
        return model_page(self._parts).html()


GivenModel: TypeAlias = Model | str | PathLike[str]
GivenModels: TypeAlias = GivenModel | Mapping[str, GivenModel]


def _index(frame: LocalTable) -> pd.Index | None:
    """Give a pandas frame's index, or None for an Arrow table."""
    return frame.index if isinstance(frame, pd.DataFrame) else None


def opened(model: object) -> Model:
    """Give a model as it is, or load the one at a path or URI. Refuse anything else."""
    if isinstance(model, str | PathLike):
        return load(model)
    if not isinstance(model, Model):
        raise InputError(
            f"Expected a leafcal model or its path, but got {type(model).__name__}.\n"
            "Get one from calibration.train, calibration.calibrate or calibration.load."
        )
    return model


def parts_of(model: object) -> ModelParts:
    """Give the inner parts of a model, which is loaded first if it is a path."""
    return opened(model)._parts


def opened_by_name(given: GivenModels) -> Models:
    """Give the parts of one model or of a dict of them, by name. Paths are loaded."""
    return {name: parts_of(model) for name, model in by_name(given).items()}


def load(path: str | PathLike[str]) -> Model:
    """Open a saved model from a path or URI. Nothing in the file is run.

    `models:/NAME@ALIAS` and `models:/NAME/VERSION` are read from MLflow's registry.

    >>> model.save("churn.model")
    >>> calibration.load("churn.model").features == model.features
    True
    """
    return Model._of(load_model(path))
