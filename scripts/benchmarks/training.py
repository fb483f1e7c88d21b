"""`leafcal train` with no settings, on 100,000 and on 1 M rows of the demo's table."""

import tempfile

from common import show
from on_spark import LEAFCAL, run

from calibration.cli.demo_table import customers


def main(folder: str) -> None:
    runs = []
    for rows in (100_000, 1_000_000):
        customers(rows).to_parquet(f"{folder}/{rows}.parquet")
        flags = ["--label", "churned", "--id", "customer_id", "--model", f"{folder}/{rows}.model"]
        runs.append(
            {
                "rows": rows,
                **run([*LEAFCAL, "train", "--input", f"{folder}/{rows}.parquet", *flags]),
            }
        )
    show(runs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
