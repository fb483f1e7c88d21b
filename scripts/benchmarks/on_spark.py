"""What the Spark benchmarks share: large tables, sessions, and running whole commands."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from common import jittered, peak_memory

from calibration.classic import session

LEAFCAL = [sys.executable, "-m", "calibration"]


def local_session() -> Any:
    return session.start({"spark.master": "local[2]"}, catalog=False, verbose=False)


def write_table(
    features: pd.DataFrame, folder: Path, files: int, rows_a_file: int, group: int = 500_000
) -> str:
    """Parquet files of jittered rows with an `id`. Past the eighth, files repeat earlier ones."""
    folder.mkdir()
    for number in range(files):
        path = folder / f"part-{number:05}.parquet"
        if number >= 8:
            os.link(folder / f"part-{number % 8:05}.parquet", path)
            continue
        rows = jittered(features, rows_a_file, number).assign(
            id=np.arange(rows_a_file) + number * rows_a_file
        )
        pq.write_table(pa.Table.from_pandas(rows), path, row_group_size=group)
    return str(folder)


def run(command: Sequence[Any]) -> dict[str, float]:
    """A whole command's seconds and peak memory."""
    start = time.perf_counter()
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable}
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with (
        subprocess.Popen(list(map(str, command)), env=environment, text=True, **streams) as process,
        peak_memory(process.pid) as peaks,
    ):
        log = process.communicate()[1]
        elapsed = time.perf_counter() - start
    assert process.returncode == 0, log
    return {"seconds": elapsed, **peaks}


def typical(*jobs: Callable[[], dict[str, Any]], repeats: int = 3) -> list[dict[str, Any]]:
    """Each job's median run. The best would favour short jobs, which fit into a quick spell."""
    rounds = [[job() for job in jobs] for _ in range(repeats)]
    ranked = (
        sorted(runs, key=lambda figures: figures["seconds"]) for runs in zip(*rounds, strict=True)
    )
    return [runs[repeats // 2] for runs in ranked]


def assert_same_scores(*folders: Any, rows: int | None = None) -> None:
    first, *others = (
        pd.read_parquet(folder, columns=["id", "score"]).sort_values("id")[:rows]
        for folder in folders
    )
    for other in others:
        np.testing.assert_array_equal(other["id"], first["id"])
        np.testing.assert_allclose(other["score"], first["score"], rtol=0, atol=1e-9)
