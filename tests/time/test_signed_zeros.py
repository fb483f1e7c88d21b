"""The sign of a zero, which follows the order of an engine's rows, does not reach a model."""

import numpy as np

import calibration
from calibration.cli.demo_table import customers


def test_a_refresh_has_one_id_whatever_the_sign_of_a_median_of_zero():
    rows = customers(1600)[["price_rise", "support_calls", "churned"]]
    rows = rows.assign(
        month=np.repeat(["2024-01", "2024-02", "2024-03", "2024-04"], 400),
        price_rise=rows["price_rise"].where(rows["price_rise"] > 0.01, 0.0),
    )
    parent = calibration.train(
        rows[:800], "churned", time="month", calibrator="shift", forest_params={"n_estimators": 5}
    )
    negated = rows.assign(price_rise=rows["price_rise"].where(rows["price_rise"] > 0, -0.0))
    # April is immature, and so becomes the baseline without being fitted on.
    first, second = (
        calibration.calibrate(table, forest=parent, horizon="1m", as_of="2024-04-15")
        for table in (rows, negated)
    )
    assert first.model_id == second.model_id
