"""`leafcal train` with no settings, on the demo's table and on categories with many values.

With the argument `payments`, only the latter.
"""

import os
import sys
import tempfile

from common import merchants, show
from on_spark import LEAFCAL, run

from calibration.cli.demo_table import customers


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
        main(scratch)
