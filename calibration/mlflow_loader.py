"""How MLflow opens an exported model. Exported folders name this module: it must stay."""

from typing import Any

import pandas as pd

from calibration import api
from calibration.model import Model


class _Predictor:
    def __init__(self, model: Model) -> None:
        self._model = model

    def get_raw_model(self) -> Model:
        return self._model

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        """MLflow's server may hand over one record, a list of them, or a dict of columns."""
        is_record = isinstance(model_input, dict) and not any(
            map(pd.api.types.is_list_like, model_input.values())
        )
        return self._model.predict(pd.DataFrame([model_input] if is_record else model_input))


def _load_pyfunc(path: str) -> _Predictor:
    return _Predictor(api.load(path))
