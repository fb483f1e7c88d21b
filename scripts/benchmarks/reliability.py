"""`evaluate` beside a plain group-by of 20 bins, and beside `toPandas` with `calibration_curve`.

Name jobs to run only those.
"""

import os
import sys
import tempfile
from functools import partial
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


def by_leafcal(rows: DataFrame, probability: Any = "probability", **options: Any) -> np.ndarray:
    bins = calibration.evaluate(rows, "label", probability=probability, **options).bins
    return bins.query("column == 'probability'")["observed_rate"].dropna().to_numpy()


def on_the_driver(rows: DataFrame) -> np.ndarray:
    local = rows.select("label", "probability").toPandas()
    return calibration_curve(local["label"], local["probability"], n_bins=20)[0]


JOBS = {
    "evaluate": by_leafcal,
    "comparison": partial(by_leafcal, probability=["probability", "rival"]),
    "unique-ids": partial(by_leafcal, id="id"),
    "repeated-ids": partial(by_leafcal, id="customer"),
    "toPandas": on_the_driver,
}


def measure(rows: DataFrame, size: int, job: str) -> dict[str, Any]:
    method, repeats = JOBS[job], 1 if job == "toPandas" else 3
    with peak_memory(os.getpid()) as peaks:
        np.testing.assert_allclose(method(rows), plain(rows))
    turns = (partial(one, rows) for one in (method, plain, by_leafcal))
    ours, peer, simplest = seconds(*turns, repeats=repeats)
    figures = {"seconds": ours, "over group-by": ours / peer, "over evaluate": ours / simplest}
    figures["driver MB"] = peaks["driver MB"]
    return {"job": job, "M rows": size, **figures}


def main(folder: str, jobs: list[str]) -> None:
    spark = local_session()
    spark.conf.set("spark.sql.execution.arrow.pyspark.enabled", "true")
    tables = {}
    for size in (5, 50):
        logit = 1.2 * F.randn(1) - 1.5
        rows = spark.range(size * 10**6, numPartitions=8).withColumn("logit", logit)
        rows = rows.withColumns(
            {
                "customer": F.floor(F.col("id") / 6),
                "probability": 1 / (1 + F.exp(-F.col("logit"))),
                "rival": 1 / (1 + F.exp(0.3 * F.randn(50) - F.col("logit"))),
            }
        )
        rows = rows.withColumn("label", (F.rand(99) < F.col("probability")).cast("int"))
        rows.drop("logit").write.parquet(f"{folder}/{size}")
        tables[size] = spark.read.parquet(f"{folder}/{size}")
    for job in jobs:
        show([measure(rows, size, job) for size, rows in tables.items()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch, sys.argv[1:] or list(JOBS))
