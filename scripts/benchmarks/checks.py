"""What the checks add to a warm `score`, and to `train`. Each job's peer is itself without them.

The arguments `score` and `train` choose one part.
"""

import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
from common import credit_model, run_job, seconds, show, table
from on_spark import assert_same_scores, local_session, write_table

import calibration
from calibration.parts.seen import SeenRows

# What stands in for each check, where a job is to run without it.
OF_SCORE = {
    "calibration.jobs.drift.watching_ids": lambda models, *_: models,
    "calibration.measures.drift.model_drift.check_feed": lambda *_: [],
    "calibration.tables.read.file_system.completeness.failed_check": lambda *_, **__: None,
    "calibration.jobs.routing.unchanged": lambda _: nullcontext(),
}
OF_TRAIN = {
    "calibration.training.building.check_leak": lambda *_: [],
    "calibration.training.building.check_copies": lambda *_: [],
    "calibration.training.own_rows.remembered": lambda *_: SeenRows(),
    "calibration.training.baseline._correlations": lambda *_: {},
}


def without(stand_ins: dict[str, Any], job: Callable[[], Any]) -> Any:
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        return job()


def of_score(folder: Path) -> None:
    features, _, model = credit_model()
    model.save(folder / "model")
    numbers = write_table(features, folder / "numbers", 4, 1_000_000)
    (folder / "texts").mkdir()
    for path in Path(numbers).iterdir():
        rows = pd.read_parquet(path)
        rows["id"] = rows["id"].map("C-{:012}".format)
        rows.to_parquet(folder / "texts" / path.name, row_group_size=500_000)
    local_session()
    found = []
    for route in ("direct", "udf"):
        for ids in ("numbers", "texts"):
            flags = {"input": str(folder / ids), "id": "id", "model": str(folder / "model")}
            outputs = [folder / f"{route}-{ids}-{name}" for name in ("checked", "plain")]
            checked, plain = (
                partial(run_job, "score", flags | {"route": route, "output": str(output)})
                for output in outputs
            )
            assert checked()["repeated_id_share"] == 0
            times = seconds(checked, partial(without, OF_SCORE, plain), repeats=7)
            assert_same_scores(*outputs)
            found.append({"route": route, "ids": ids, "seconds": times[0]})
            found[-1]["over the plain job"] = times[0] / times[1]
    show(found)


def of_train() -> None:
    found = []
    for name in ("telco", "credit"):
        features, label = table(name)
        train = partial(calibration.train, features.assign(label=label), "label")
        plain = partial(without, OF_TRAIN, train)
        pd.testing.assert_frame_equal(train().predict(features), plain().predict(features))
        times = seconds(train, plain)
        found.append(
            {"table": name, "seconds": times[0], "over the plain job": times[0] / times[1]}
        )
    show(found)


if __name__ == "__main__":
    parts = sys.argv[1:] or ["score", "train"]
    if "score" in parts:
        with tempfile.TemporaryDirectory() as scratch:
            of_score(Path(scratch))
    if "train" in parts:
        of_train()
