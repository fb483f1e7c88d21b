"""Warnings of values outside training's range, which after a refresh is that of few rows."""

import numpy as np
import pandas as pd
import pytest

import calibration


def rows(count, seed):
    random = np.random.default_rng(seed)
    amount = random.uniform(0, 100, count)
    return pd.DataFrame({"amount": amount, "bought": random.uniform(0, 100, count) < amount})


def trained(table):
    return calibration.train(table, "bought", forest_params={"n_estimators": 3}, calibrator="none")


@pytest.mark.parametrize("gate", [None, "max_outside_share<0.01"])
def test_values_outside_the_range_lead_their_warning(gate):
    feed = rows(2000, 1)
    feed.loc[:59, "amount"] = 9999
    summary = calibration.drift(feed, trained(rows(3000, 0).round()), gate=gate)
    (line,) = summary["gates"][0]["changes"] if gate else summary["warnings"]
    assert "'amount': 3% outside training's range, which was about 0 to 100" in line
    assert "PSI" not in line


def test_a_range_that_is_narrow_by_chance_raises_no_warning():
    # The range of 300 rows misses 4% of all values now and then, and a model has many features.
    model = trained(rows(1000, 0).query("2 < amount < 98")[:300].round(1))
    summary = calibration.drift(rows(20_000, 1), model)
    assert summary["max_outside_share"] > 0.035
    assert summary["warnings"] == []
