"""How MLflow opens an exported model. Exported folders name this module: it must stay."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from calibration.api import score
from calibration.model import Model, load, parts_of
from calibration.spark import clock
from calibration.storage.registry import MODEL_FILE, OPTIONS_FILE

_ADDED = "__leafcal_"


class _Predictor:
    """The object whose `predict` MLflow calls. `options` are the keywords for `score`."""

    def __init__(self, model: Model, options: dict[str, Any]) -> None:
        self._model, self._options = model, options

    def get_raw_model(self) -> Model:
        return self._model

    def predict(self, model_input: object, params: object = None) -> pd.DataFrame:
        """Score a frame, or what MLflow's server sends: records, or a dict of columns."""
        rows = model_input
        if isinstance(rows, dict) and not any(map(pd.api.types.is_list_like, rows.values())):
            rows = [rows]
        frame = pd.DataFrame(rows)
        if len(frame) == 1 and all(isinstance(cell, list) for cell in frame.iloc[0]):
            frame = pd.DataFrame(frame.iloc[0].to_dict())  # it takes columns of text for one row
        clock.refuse_shifted_times(frame, parts_of(self._model).scorer.readers)
        if not self._options:
            return self._model.predict(frame)
        scored = score(frame, self._model, prefix=_ADDED, **self._options)
        return scored.iloc[:, frame.shape[1] :].rename(
            columns=lambda name: name.removeprefix(_ADDED)
        )


def _load_pyfunc(path: str) -> _Predictor:
    """Open an export. `path` is its folder, or in an older one the model's file."""
    options = Path(path, OPTIONS_FILE)
    model = load(Path(path, MODEL_FILE) if Path(path).is_dir() else path)
    return _Predictor(model, json.loads(options.read_bytes()) if options.exists() else {})
