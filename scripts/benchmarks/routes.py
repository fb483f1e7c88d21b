"""Both routes beside their peers: 8 M rows of Parquet in and out, on a warm local[2] session.

The two slow peers score a quarter of the rows, and their times are scaled up.
"""

import tempfile
from collections.abc import Iterator
from functools import partial, reduce
from operator import add
from pathlib import Path

import _lightgbm_job
import pandas as pd
from common import credit_model, seconds, show, table
from on_spark import assert_same_scores, local_session, write_table
from pyspark.ml.classification import GBTClassifier
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.functions import vector_to_array
from pyspark.sql import functions as F

from calibration.cli.commands.score import score
from calibration.cli.settings import gather

FILES, ROWS_A_FILE = 8, 1_000_000


def main(folder: Path) -> None:
    features, forest, model = credit_model()
    model.save(folder / "model")
    path = write_table(features, folder / "rows", FILES, ROWS_A_FILE)
    spark = local_session()
    rows, names = spark.read.parquet(path), list(features)

    @F.pandas_udf("double")
    def nothing(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.Series]:
        return (columns[0] for columns in batches)

    # Spark ML grows its own trees, of 64 leaves at most, so its answers cannot be compared.
    assembler = VectorAssembler(inputCols=names, outputCol="features")
    labelled = spark.createDataFrame(features.assign(label=table("credit")[1])[:10_000])
    gbt = GBTClassifier(maxIter=100, maxDepth=6, stepSize=0.0125).fit(assembler.transform(labelled))
    quarter = spark.read.parquet(f"{path}/part-0000[01].parquet")
    frames = {
        "LightGBM in a pandas UDF": _lightgbm_job.scored(
            quarter, forest.booster_.model_to_string()
        ),
        "Spark ML GBTClassifier": gbt.transform(assembler.transform(quarter)).select(
            "id", vector_to_array("probability")[1]
        ),
        "pandas UDF that does nothing": rows.select("id", nothing(*names).alias("score")),
        "JVM only, sum of columns": rows.select("id", reduce(add, map(F.col, names)).alias("sum")),
    }
    jobs = {
        name: partial(frame.write.parquet, str(folder / name), "overwrite")
        for name, frame in frames.items()
    }
    for route in ("udf", "direct"):
        flags = {"input": path, "model": str(folder / "model"), "id": "id", "route": route}
        jobs[f"{route} route"] = partial(
            score, gather({}, [], flags | {"output": str(folder / route)})
        )

    slow, quick = list(jobs)[:2], list(jobs)[2:]
    seconds(*map(jobs.get, quick), repeats=1)  # to warm up
    times = {name: 4 * seconds(jobs[name], repeats=1)[0] for name in slow}
    assert_same_scores(folder / slow[0], folder / "direct", rows=2 * ROWS_A_FILE)
    assert_same_scores(folder / "udf", folder / "direct")
    times |= zip(quick, seconds(*map(jobs.get, quick), repeats=2), strict=True)
    show(
        [
            {
                "job": name,
                "M rows/s": FILES * ROWS_A_FILE / elapsed / 1e6,
                "speed / LightGBM's": times["LightGBM in a pandas UDF"] / elapsed,
                "time / JVM only": elapsed / times["JVM only, sum of columns"],
                "time / empty UDF": elapsed / times["pandas UDF that does nothing"],
            }
            for name, elapsed in times.items()
        ]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
