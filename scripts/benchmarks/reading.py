"""`leafcal score` on a CSV file, warm, beside Spark reading that file with `inferSchema`."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import credit_model, jittered, peak_memory, run_job, seconds, show
from on_spark import local_session

import calibration
from calibration.cli.demo_table import customers

ROWS = 2_000_000


def measure(name: str, rows: pd.DataFrame, model: calibration.Model, folder: Path) -> dict:
    spark, path, out = local_session(), str(folder / f"{name}.csv"), str(folder / name)
    rows.assign(id=np.arange(len(rows))).to_csv(path, index=False)
    model.save(folder / f"{name}.model")

    def score() -> None:
        run_job("score", {"input": path, "model": f"{out}.model", "output": out, "id": "id"})

    def read() -> None:
        table = spark.read.csv(path, header=True, inferSchema=True)
        table.write.format("noop").mode("overwrite").save()

    with peak_memory(os.getpid()) as peaks:
        ours, theirs = seconds(score, read, repeats=2)
    scores = pd.read_parquet(out).sort_values("id")["probability"]
    np.testing.assert_allclose(scores, model.predict(rows)["probability"], rtol=0, atol=1e-12)
    return {
        "table": name,
        "seconds": ours,
        "over Spark's": ours / theirs,
        "JVM MB": peaks["JVM MB"],
    }


def main(folder: Path) -> None:
    demo = calibration.train(customers(5000), "churned", id="customer_id", calibrator="platt")
    features, _, credit = credit_model()
    show([measure("customers", customers(ROWS), demo, folder)])
    show([measure("credit", jittered(features, ROWS).round(4), credit, folder)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
