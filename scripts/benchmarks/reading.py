"""`leafcal score` on a CSV file and on one 10 times as long."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import show
from on_spark import LEAFCAL, run

import calibration
from calibration.cli.demo_table import customers


def main(folder: Path) -> None:
    model = calibration.train(customers(5000), "churned", id="customer_id", calibrator="platt")
    model.save(folder / "model")
    runs = []
    for size in (200_000, 2_000_000):
        rows = customers(size)
        rows.to_csv(folder / "rows.csv", index=False)
        flags = [
            "--input",
            folder / "rows.csv",
            "--model",
            folder / "model",
            "--output",
            folder / "out",
        ]
        runs.append({"rows": size, **run([*LEAFCAL, "score", *flags])})
        scores = pd.read_parquet(folder / "out").sort_values("customer_id")
        np.testing.assert_allclose(
            scores["probability"], model.predict(rows)["probability"], atol=1e-12
        )
    show(runs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
