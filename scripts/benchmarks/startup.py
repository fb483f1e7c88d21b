"""The whole `leafcal score` command on 30,000 rows, beside a bare SparkContext with one task."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import credit_model, show
from on_spark import LEAFCAL, run, typical, write_table


def main(folder: Path) -> None:
    features, forest, model = credit_model()
    model.save(folder / "model")
    rows = write_table(features, folder / "rows", 1, 30_000)
    flags = ["--input", rows, "--model", folder / "model", "--id=id", "--set=spark.master=local[2]"]
    commands = {
        "bare SparkContext": [sys.executable, Path(__file__).with_name("_bare_job.py")],
        "and one row read": [sys.executable, Path(__file__).with_name("_bare_job.py"), rows],
        "leafcal score": [*LEAFCAL, "score", *flags, "--output", folder / "scores"],
    }
    runs = typical(*(partial(run, command) for command in commands.values()))
    expected = forest.predict_proba(pd.read_parquet(rows).drop(columns="id"))[:, 1]
    scores = pd.read_parquet(folder / "scores").sort_values("id")["score"]
    np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-9)
    show(
        [
            {"command": name, **figures, "ratio": figures["seconds"] / runs[0]["seconds"]}
            for name, figures in zip(commands, runs, strict=True)
        ]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
