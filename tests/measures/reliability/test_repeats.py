"""A large table's design effects and comparisons come from a sample of its units."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

import calibration
from calibration import engines
from calibration.measures import unit_sample


@pytest.fixture
def small_sample(monkeypatch):
    """Keep at most a tenth as many rows as usual. Spark's workers would not know of it."""
    monkeypatch.setattr(unit_sample, "MOST_ROWS", 30_000)
    monkeypatch.setattr("calibration.engines.pandas.BATCH_ROWS", engines.BATCH_ROWS // 10)


def copied(sizes, mean_logit=-1.5):
    """Each unit's row stands so many times, in any order. The first units have no id."""
    random = np.random.default_rng(0)
    probability = expit(random.normal(mean_logit, 1.0, len(sizes)))
    label = (random.random(len(sizes)) < probability).astype(int)
    ids = np.where(np.arange(len(sizes)) < 1000, np.nan, np.arange(len(sizes)))
    units = pd.DataFrame({"id": ids, "probability": probability, "y": label})
    units["size"] = np.where(np.isnan(ids), 1, sizes)
    return units.loc[units.index.repeat(units["size"])].sample(frac=1, random_state=0)


def effect_of_copies(rows):
    """A row that stands n times has n times the variance. The residuals seen or due weigh that."""
    seen = (rows["y"] - rows["probability"]) ** 2
    due = rows["probability"] * (1 - rows["probability"])
    return max(np.average(rows["size"], weights=squares) for squares in (seen, due))


def effects(table, **options):
    """Give the design effect of each group, and of each of its bins, as a report shows them."""
    aware, unaware = (calibration.evaluate(table, "y", id=ids, **options) for ids in ("id", None))
    by_group = (unaware.table["abs_z"] / aware.table["abs_z"]) ** 2
    return by_group.to_numpy(), (wilson_size(unaware.bins) / wilson_size(aware.bins)).to_numpy()


def wilson_size(bins):
    """Give the number of rows for which each bin's upper end solves Wilson's equation."""
    high = bins["rate_high"]
    return norm.ppf(0.975) ** 2 * high * (1 - high) / (high - bins["observed_rate"]) ** 2


SIZES = {
    "all alike": np.full(50_000, 6),
    "a few large": np.r_[np.ones(280_000, int), np.full(20, 700)],
    "a long tail": np.minimum(np.random.default_rng(1).zipf(2.3, 140_000), 2000),
    "one larger than the sample": np.r_[np.ones(200_000, int), 100_000],
    "all larger than the sample": np.r_[np.ones(1000, int), np.full(12, 40_000)],
}


@pytest.mark.parametrize("sizes", SIZES)
def test_a_small_table_has_exact_effects(sizes):
    rows = copied(SIZES[sizes])[:50_000]
    rows["size"] = rows.groupby("id")["y"].transform("size").fillna(1)
    (level,), _ = effects(rows)
    assert level == pytest.approx(effect_of_copies(rows), rel=1e-9)


@pytest.mark.parametrize("sizes", SIZES)
def test_a_sample_of_units_gives_the_whole_tables_effects(sizes, small_sample):
    rows = copied(SIZES[sizes])
    (level,), by_bin = effects(rows, bins=2)
    assert level == pytest.approx(effect_of_copies(rows), rel=0.2)
    assert by_bin[0] == pytest.approx(effect_of_copies(rows[rows["probability"] <= 0.5]), rel=0.2)


@pytest.mark.slow
def test_the_same_on_spark(spark, tmp_path):
    rows = copied(np.r_[np.ones(700_000, int), np.full(20, 700)])
    rows.to_parquet(tmp_path / "rows", index=False)
    (level,), _ = effects(spark.read.parquet(str(tmp_path / "rows")).repartition(3))
    assert level == pytest.approx(effect_of_copies(rows), rel=0.2)


def test_a_small_segment_and_a_rare_class_are_kept_whole(small_sample):
    rows = copied(np.r_[np.full(100_000, 3), np.full(40, 25)], mean_logit=-6)
    rows["kind"] = np.where(rows["size"] == 25, "small", "large")
    (level, large, small), _ = effects(rows, by="kind")
    assert level == pytest.approx(effect_of_copies(rows), rel=0.05)
    assert (large, small) == (pytest.approx(3, rel=0.02), pytest.approx(25))


def test_large_units_of_unrelated_rows_cost_little_power(small_sample):
    rows = copied(np.r_[np.ones(1000, int), np.full(3000, 100)])
    rows["y"] = np.random.default_rng(1).random(len(rows)) < rows["probability"]
    (level,), _ = effects(rows)
    assert 1 <= level < 1.5


@pytest.mark.parametrize("case", ["everywhere", "in a few rows", "under uneven weights"])
def test_a_comparison_from_a_sample_has_the_whole_tables_interval(case, small_sample):
    random = np.random.default_rng(2)
    rows = copied(np.ones(300_000, int))
    shift = random.normal(0, 0.5, len(rows))
    if case == "in a few rows":
        shift[100:] = 0
    rows["rival"] = expit(logit(rows["probability"]) + shift)
    rows["w"] = random.lognormal(0, 1.5 * (case == "under uneven weights"), len(rows))
    report = calibration.evaluate(rows, "y", probability=["probability", "rival"], weight="w")
    (found,) = report.metrics["comparisons"]

    first, second = (np.log(abs(1 - rows["y"] - rows[name])) for name in ("probability", "rival"))
    deviation = first - second - np.average(first - second, weights=rows["w"])
    error = np.linalg.norm(rows["w"] * deviation) / rows["w"].sum()
    width = found["log_loss_high"] - found["log_loss_low"]
    assert width == pytest.approx(2 * 1.96 * error, rel=0.08)
