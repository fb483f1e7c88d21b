"""The whole `leafcal score` command on 16 M rows, start-up included, beside a LightGBM job.

An argument gives the number of rounds, which is otherwise three.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from common import credit_model, show
from on_spark import LEAFCAL, assert_same_scores, run, typical, write_table


def main(folder: Path, repeats: int) -> None:
    features, forest, model = credit_model()
    model.save(folder / "model")
    forest.booster_.save_model(folder / "forest.txt")
    rows = write_table(features, folder / "rows", 8, 2_000_000)
    job = Path(__file__).with_name("_lightgbm_job.py")
    commands = {"LightGBM job": [sys.executable, job, rows, folder / "forest.txt", folder / "peer"]}
    flags = ["--input", rows, "--model", folder / "model", "--id=id", "--set=spark.master=local[2]"]
    for route in ("udf", "direct"):
        commands[route] = [*LEAFCAL, "score", *flags, "--route", route, "--output", folder / route]
    jobs = (partial(run, command) for command in commands.values())
    runs = dict(zip(commands, typical(*jobs, repeats=repeats), strict=True))
    assert_same_scores(folder / "peer", folder / "udf", folder / "direct")
    peer = runs["LightGBM job"]["seconds"]
    show(
        [
            {"command": name, **figures, "ratio": peer / figures["seconds"]}
            for name, figures in runs.items()
        ]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 3)
