"""`leafcal train` with no settings, on the demo's table and on categories with many values.

With the argument `payments`, only the latter. With `wide`, how the time grows with the features.
"""

import os
import sys
import tempfile
from functools import partial

import numpy as np
import pandas as pd
from common import merchants, seconds, show
from lightgbm import LGBMClassifier
from on_spark import LEAFCAL, run

import calibration
from calibration.cli.demo_table import customers


def wide() -> None:
    """With few trees, so that the time is leafcal's own and not the library's."""
    random, forest = np.random.default_rng(0), LGBMClassifier(n_estimators=10, verbose=-1)
    rows = pd.DataFrame(random.normal(size=(2000, 2000))).add_prefix("x")
    label = random.logistic(size=len(rows)) < rows["x0"] + rows["x1"] * rows["x2"]
    tables = (rows.iloc[:, :count].copy().assign(label=label) for count in (200, 2000))
    jobs = (partial(calibration.train, table, "label", forest=forest) for table in tables)
    few, many = seconds(*jobs, repeats=2)
    show([{"200 features, seconds": few, "2,000": many, "ratio": many / few}])


def main(folder: str) -> None:
    features, label = merchants(1_000_000, 250_000, -3)
    tables = {
        "100,000 customers": customers(100_000),
        "1 M customers": customers(1_000_000),
        "1 M payments": features.assign(churned=label).reset_index(names="customer_id"),
    }
    for name, rows in tables.items():
        if sys.argv[1:] and sys.argv[1] not in name:
            continue
        rows.to_parquet(path := f"{folder}/{name}.parquet")
        flags = ["--label", "churned", "--id", "customer_id", "--model", f"{folder}/{name}.model"]
        figures = run([*LEAFCAL, "train", "--input", path, *flags])
        show([{"table": name, **figures, "model MB": os.path.getsize(flags[-1]) / 2**20}])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        wide() if sys.argv[1:] == ["wide"] else main(scratch)
