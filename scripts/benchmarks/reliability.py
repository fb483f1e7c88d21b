"""`evaluate` beside a plain group-by of 20 bins, and beside `toPandas` with `calibration_curve`."""

import os
import tempfile
from typing import Any

import numpy as np
from common import peak_memory, seconds, show
from on_spark import local_session
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from sklearn.calibration import calibration_curve

import calibration


def plain(rows: DataFrame) -> np.ndarray:
    bins = rows.groupBy(F.floor(F.col("probability") * 20).alias("bin"))
    totals = bins.agg(F.count("*"), F.sum("label"), F.sum("probability")).collect()
    return np.array([positives / count for _, count, positives, _ in sorted(totals)])


def ours(rows: DataFrame) -> np.ndarray:
    return calibration.evaluate(rows, "label").bins["observed_rate"].dropna().to_numpy()


def on_the_driver(rows: DataFrame) -> np.ndarray:
    local = rows.toPandas()
    return calibration_curve(local["label"], local["probability"], n_bins=20)[0]


def measure(rows: DataFrame, size: int, method: Any, repeats: int) -> dict[str, Any]:
    with peak_memory(os.getpid()) as peaks:
        np.testing.assert_allclose(method(rows), plain(rows))
    ours, peer = seconds(lambda: method(rows), lambda: plain(rows), repeats=repeats)
    figures = {"seconds": ours, "time / group-by": ours / peer, "driver MB": peaks["driver MB"]}
    return {"method": method.__name__, "M rows": size, **figures}


def main(folder: str) -> None:
    spark = local_session()
    spark.conf.set("spark.sql.execution.arrow.pyspark.enabled", "true")
    tables = {}
    for size in (5, 50):
        probability = 1 / (1 + F.exp(1.5 - 1.2 * F.randn(1)))
        rows = spark.range(size * 10**6, numPartitions=8).select(probability.alias("probability"))
        rows.withColumn("label", (F.rand(99) < F.col("probability")).cast("int")).write.parquet(
            f"{folder}/{size}"
        )
        tables[size] = spark.read.parquet(f"{folder}/{size}")
    methods = ((ours, 3), (on_the_driver, 1))
    show([measure(rows, size, *method) for method in methods for size, rows in tables.items()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
