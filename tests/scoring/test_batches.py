"""The batch function, with no Spark, against the scores that a release saved."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from calibration.model import parts_of
from calibration.scoring.batches import BatchFunction
from calibration.scoring.requested import ColumnOptions, model_set

SAVED = Path(__file__).parents[1] / "saved"
ROWS = pd.read_csv(SAVED / "rows.csv")


@pytest.mark.parametrize(
    ("name", "n_outputs"),
    [("lightgbm-rates-monotone", 1), ("catboost-counters", 1), ("score_columns-classes", 3)],
)
def test_a_caller_can_fold_a_state_over_the_scored_batches(name, n_outputs):
    expected = pd.read_csv(SAVED / f"format-3/{name}.csv")["probability"]
    models = model_set({"": parts_of(SAVED / f"format-3/{name}.model")}, ColumnOptions())
    inputs, observed, computed = list(models.readers(ROWS.columns)), [], []
    function = BatchFunction.of(models, inputs, observe=observed.extend)
    for indices in np.array_split(np.arange(len(expected)), 3):
        arrays = function([pa.array(ROWS[name].iloc[indices]) for name in inputs], len(indices))
        computed.append(pa.table(arrays, list(models.computed)))
        assert observed[-1].predicted.probabilities.shape == (n_outputs, len(indices))
    folded = np.concatenate([batch.predicted.probability for batch in observed])
    assert_allclose(folded, expected, rtol=0, atol=1e-12)
    assert_allclose(pa.concat_tables(computed)["probability"], expected, rtol=0, atol=1e-12)
