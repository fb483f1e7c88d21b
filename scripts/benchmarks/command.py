"""The whole `leafcal score` command on 16 M rows, start-up included, beside a LightGBM job."""

import sys
import tempfile
from pathlib import Path

from common import credit_model, show
from on_spark import LEAFCAL, assert_same_scores, run, write_table


def main(folder: Path) -> None:
    features, forest, model = credit_model()
    model.save(folder / "model")
    forest.booster_.save_model(folder / "forest.txt")
    rows = write_table(features, folder / "rows", 8, 2_000_000)
    job = Path(__file__).with_name("_lightgbm_job.py")
    runs = {
        "LightGBM job": run([sys.executable, job, rows, folder / "forest.txt", folder / "peer"])
    }
    for route in ("udf", "direct"):
        flags = ["--input", rows, "--model", folder / "model", "--id", "id", "--route", route]
        runs[route] = run(
            [
                *LEAFCAL,
                "score",
                *flags,
                "--output",
                folder / route,
                "--set",
                "spark.master=local[2]",
            ]
        )
    assert_same_scores(folder / "peer", folder / "udf", folder / "direct")
    peer = runs["LightGBM job"]["seconds"]
    show([{"command": name, **own, "ratio": peer / own["seconds"]} for name, own in runs.items()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
