"""What watching the features adds to `score`, and what `--search` adds to `evaluate`. Warm."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import credit_model, run_job, seconds, show
from on_spark import assert_same_scores, local_session, write_table

from calibration.model import Model, parts_of
from calibration.parts import artifact


def without_baselines(model: Model) -> Model:
    """As a model of format 1 is: its features are not watched."""
    parts = parts_of(model)
    baseline = replace(parts.record.baseline, spreads={})
    return Model(artifact.to_bytes(parts.scorer, replace(parts.record, baseline=baseline)))


def main(folder: Path) -> None:
    features, _, model = credit_model()
    model.save(folder / "watched")
    without_baselines(model).save(folder / "unwatched")
    path = write_table(features, folder / "rows", 8, 1_000_000)
    rows = pd.concat(pd.read_parquet(f"{path}/part-0000{n}.parquet") for n in range(4))
    drawn = np.random.default_rng(0).random(len(rows)) < model.predict(rows)["probability"]
    rows.assign(label=drawn).to_parquet(folder / "labelled", index=False, row_group_size=500_000)
    local_session()

    def scoring(name: str):
        flags = {
            "input": path,
            "id": "id",
            "model": str(folder / name),
            "output": str(folder / f"{name}-scores"),
        }
        return partial(run_job, "score", flags)

    def evaluating(search: bool):
        flags = {
            "input": str(folder / "labelled"),
            "model": str(folder / "watched"),
            "report": str(folder / "report"),
        }
        return partial(run_job, "evaluate", flags | {"search": search})

    watched, unwatched = seconds(scoring("watched"), scoring("unwatched"), repeats=7)
    assert_same_scores(folder / "watched-scores", folder / "unwatched-scores")
    assert evaluating(True)()["weak_spots"] == []
    searched, plain = seconds(evaluating(True), evaluating(False), repeats=2)
    show(
        [
            {
                "job": "score, watching 23 features",
                "seconds": watched,
                "over the plain job": watched / unwatched,
            },
            {
                "job": "evaluate --search",
                "seconds": searched,
                "over the plain job": searched / plain,
            },
        ]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
