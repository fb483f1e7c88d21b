"""Both routes beside their peers: 8 M rows of Parquet in and out, on a warm local[2] session.

The two slow peers score a quarter of the rows, and their times are scaled up.
"""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial, reduce
from operator import add
from pathlib import Path

import _lightgbm_job
import numpy as np
import pandas as pd
from common import credit_model, published_lightgbm, run_job, seconds, show, table, with_leaf_lr
from on_spark import assert_same_scores, local_session, write_table
from pyspark.ml import Pipeline
from pyspark.ml.classification import GBTClassifier
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.functions import vector_to_array
from pyspark.sql import functions as F

import calibration

FILES, ROWS_A_FILE = 8, 1_000_000


def empty_udf(table: str, output: Path) -> Callable[[], None]:
    """A job in a JVM of its own, which has none of leafcal's options. It ends with this process."""
    command = [sys.executable, Path(__file__).with_name("_empty_udf_job.py"), table, output]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"SPARK_DRIVER_MEMORY": "2g"}  # as leafcal's has
    process = subprocess.Popen(command, text=True, env=environment, **streams)

    def run() -> None:
        print(file=process.stdin, flush=True)
        assert "done\n" in process.stdout  # the JVM may write its warnings there first

    return run


def main(folder: Path) -> None:
    features, forest, model = credit_model()
    model.save(folder / "a")
    label = table("credit")[1]
    for name, share in (("b", 0.6), ("c", 0.8)):
        other = published_lightgbm(colsample_bytree=share).fit(features, label)
        with_leaf_lr(other, features, label).save(folder / name)
    path = write_table(features, folder / "rows", FILES, ROWS_A_FILE)
    spark = local_session()
    rows, names = spark.read.parquet(path), list(features)

    # Spark ML grows its own trees, of 64 leaves at most. leafcal scores that pipeline too.
    assembler = VectorAssembler(inputCols=names, outputCol="features")
    labelled = spark.createDataFrame(features.assign(label=label)[:10_000])
    gbt = Pipeline(stages=[assembler, GBTClassifier(maxIter=100, maxDepth=6, stepSize=0.0125)]).fit(
        labelled
    )
    gbt.save(str(folder / "pipeline"))
    adopted = calibration.calibrate(
        labelled, "label", forest_file=folder / "pipeline", calibrator="platt", accept="seen"
    )
    adopted.save(folder / "adopted")
    quarter = spark.read.parquet(f"{path}/part-0000[01].parquet")
    frames = {
        "LightGBM in a pandas UDF": _lightgbm_job.scored(
            quarter, forest.booster_.model_to_string()
        ),
        "Spark ML GBTClassifier": gbt.transform(quarter).select(
            "id", vector_to_array("probability")[1].alias("score")
        ),
        "JVM only, sum of columns": rows.select("id", reduce(add, map(F.col, names)).alias("sum")),
    }
    jobs = {
        name: partial(frame.write.parquet, str(folder / name), "overwrite")
        for name, frame in frames.items()
    }
    jobs["pandas UDF that does nothing"] = empty_udf(path, folder / "nothing")
    for route in ("udf", "direct"):
        flags = {"input": path, "id": "id", "route": route}
        one = {"model": str(folder / "a"), "output": str(folder / route)}
        three = {
            "models": [f"{name}={folder / name}" for name in "abc"],
            "output": str(folder / f"{route}3"),
        }
        jobs[f"{route} route"] = partial(run_job, "score", flags | one)
        jobs[f"{route} route, 3 models"] = partial(run_job, "score", flags | three)
    flags = {
        "input": path,
        "id": "id",
        "model": str(folder / "adopted"),
        "output": str(folder / "gbt"),
    }
    jobs["direct route, Spark ML's pipeline"] = partial(run_job, "score", flags)

    slow, quick = list(jobs)[:2], list(jobs)[2:]
    seconds(*map(jobs.get, quick), repeats=1)  # to warm up
    times = {name: 4 * seconds(jobs[name], repeats=1)[0] for name in slow}
    assert_same_scores(folder / slow[0], folder / "direct", rows=2 * ROWS_A_FILE)
    assert_same_scores(folder / slow[1], folder / "gbt", rows=2 * ROWS_A_FILE)
    assert_same_scores(folder / "udf", folder / "direct")
    alone = pd.read_parquet(folder / "direct").sort_values("id")["probability"]
    for route in ("udf", "direct"):
        together = pd.read_parquet(folder / f"{route}3", columns=["id", "a_probability"])
        np.testing.assert_array_equal(together.sort_values("id")["a_probability"], alone)
    times |= zip(quick, seconds(*map(jobs.get, quick), repeats=2), strict=True)
    show(
        [
            {
                "job": name,
                "M rows/s": FILES * ROWS_A_FILE / elapsed / 1e6,
                "speed / LightGBM's": times["LightGBM in a pandas UDF"] / elapsed,
                "speed / Spark ML's": times["Spark ML GBTClassifier"] / elapsed,
                "time / one model": elapsed / times[name.removesuffix(", 3 models")],
                "time / JVM only": elapsed / times["JVM only, sum of columns"],
                "time / empty UDF": elapsed / times["pandas UDF that does nothing"],
            }
            for name, elapsed in times.items()
        ]
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # jitter is drift
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
