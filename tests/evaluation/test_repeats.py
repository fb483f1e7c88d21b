"""A large table's design effects come from a sample of its units."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calibration
from calibration.measures.reliability import further_scans
from calibration.measures.reliability.repeats import DesignEffects


def copied(sizes, seed=0):
    """Each unit's row stands so many times. The first units have no id, and stand once."""
    random = np.random.default_rng(seed)
    probability = expit(random.normal(-1.5, 1.0, len(sizes)))
    label = (random.random(len(sizes)) < probability).astype(int)
    ids = np.where(np.arange(len(sizes)) < 1000, np.nan, np.arange(len(sizes)))
    units = pd.DataFrame({"id": ids, "probability": probability, "y": label})
    units["size"] = np.where(np.isnan(ids), 1, sizes)
    return units.loc[units.index.repeat(units["size"])]


SIZES = {
    "all alike": np.full(50_000, 6),
    "a few large": np.r_[np.ones(280_000, int), np.full(20, 700)],
    "a long tail": np.minimum(np.random.default_rng(1).zipf(2.3, 140_000), 2000),
}


def noting(function, results):
    return lambda *given: results.append(function(*given)) or results[-1]


@pytest.mark.parametrize("sizes", SIZES)
def test_a_sample_of_units_gives_the_whole_tables_effects(sizes, monkeypatch):
    rows = copied(SIZES[sizes])
    assert_effects(rows, rows, monkeypatch)


@pytest.mark.slow
def test_the_same_on_spark(spark, tmp_path, monkeypatch):
    rows = copied(SIZES["a few large"])
    rows.to_parquet(tmp_path / "rows", index=False)
    assert_effects(spark.read.parquet(str(tmp_path / "rows")), rows, monkeypatch)


def assert_effects(table, rows, monkeypatch):
    found, chances = [], []
    monkeypatch.setattr(further_scans, "_DRAWS", 500)
    monkeypatch.setattr(further_scans, "_chances", noting(further_scans._chances, chances))
    monkeypatch.setattr(DesignEffects, "of", noting(DesignEffects.of, found))
    calibration.evaluate(table, "y", id="id", bins=5)
    assert chances[0] is not None

    squares = (rows["y"] - rows["probability"]) ** 2
    bins = np.searchsorted(found[0].edges["bins"], rows["probability"])
    by_bin = (squares * rows["size"]).groupby(bins).sum() / squares.groupby(bins).sum()
    spread = rows["probability"] * (1 - rows["probability"])
    expected = (spread * rows["size"]).groupby(bins).sum() / spread.groupby(bins).sum()
    assert found[0].by_bin["bins"] == pytest.approx(np.maximum(by_bin, expected), rel=0.15)
    level = max(np.average(rows["size"], weights=one) for one in (squares, spread))
    assert found[0].level == pytest.approx(level, rel=0.08)
