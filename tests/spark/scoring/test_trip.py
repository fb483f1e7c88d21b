"""The commands' quicker trip to Python gives the plain UDF's rows, and yields to the user."""

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

import calibration
from calibration.model import parts_of
from calibration.routes import trip, udf
from calibration.scoring import ModelSet
from calibration.scoring.batches import BatchFunction
from calibration.settings.groups import ColumnOptions

BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"


def scoring_of(model):
    return ModelSet.of({"": parts_of(model)}, ColumnOptions(leaves=True))


@pytest.fixture(scope="module")
def rows(spark, files):
    """Plans in wide padding, wide unknown text, and text that only begins as a known plan."""
    plan, space = F.col("plan"), F.lit(" \u3000\t" * 400)
    forms = [plan, F.concat(space, plan, space), F.repeat(plan, 1200), F.concat(plan, space, plan)]
    which = (F.col("customer_id") % 4 + 1).cast("int")
    return spark.read.parquet(str(files["input"])).withColumns(
        {"plan": F.element_at(F.array(*forms), which), "a.b": F.col("customer_id").cast("string")}
    )


@pytest.mark.parametrize("kept", [["customer_id", "age"], ["a.b", "plan"]])
def test_the_same_bits_as_the_plain_udf(kept, rows, model):
    scoring = scoring_of(model)
    reference = udf.score(rows, scoring, kept)
    with trip.quickened(rows, scoring):
        assert trip.can_send_whole_batches(rows, scoring, kept) == ("age" in kept)
        if "age" in kept:
            frame = trip.score_whole_batches(rows, scoring, kept, None).frame()
        else:
            frame = udf.score(rows, scoring, kept, None, trip.inputs_of(rows, scoring))
        assert (frame.dtypes, frame.collect()) == (reference.dtypes, reference.collect())


def test_wide_text_does_not_cross(rows, model, monkeypatch):
    class Measuring(BatchFunction):
        def __call__(self, arrays, n_rows):
            assert sum(array.nbytes for array in arrays) < 1000 * n_rows
            return super().__call__(arrays, n_rows)

    ship = trip.ship_scoring
    monkeypatch.setattr(trip, "ship_scoring", lambda *given: Measuring(ship(*given).runs))
    with trip.quickened(rows, scoring_of(model)):
        scored = trip.score_whole_batches(rows, scoring_of(model), ["age"], None)
        assert len(scored.frame().collect()) == 2000


def test_the_users_settings_win_and_none_is_left_behind(spark, rows, model, configured):
    with trip.quickened(rows, scoring_of(model)):
        assert trip.is_quick(spark)
    assert spark.conf.get(BYTES, None) is None
    for key, value in ((BYTES, "1000000"), ("spark.sql.execution.arrow.maxRecordsPerBatch", "0")):
        with configured(key, value), trip.quickened(rows, scoring_of(model)):
            assert (trip.is_quick(spark), spark.conf.get(key)) == (False, value)


def test_a_model_of_long_categories_keeps_sparks_limit(spark):
    table = pd.DataFrame({"k": ["a" * 5000, "b"] * 100, "y": np.arange(200) % 2})
    model = calibration.train(table, "y", forest_params={"n_estimators": 2}, calibrator="none")
    with trip.quickened(spark.createDataFrame([("b",)], "k string"), scoring_of(model)):
        assert not trip.is_quick(spark)
