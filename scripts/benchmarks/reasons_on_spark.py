"""`leafcal score --reasons 4` beside LightGBM's `pred_contrib` in a pandas UDF, on a warm session.

The peer explains a small table, and its time is scaled up.
"""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from common import peak_memory, published_lightgbm, run_job, seconds, show, table
from on_spark import local_session, write_table
from pyspark.sql import functions as F

import calibration

ROWS_A_FILE, PEER_ROWS = 500_000, 30_000


def explained_by_lightgbm(rows, forest: str, names: list[str]):
    @F.pandas_udf("array<string>")
    def top_four(batches: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
        booster = lightgbm.Booster(model_str=forest)
        for batch in batches:
            effects = booster.predict(batch, pred_contrib=True, num_threads=1)[:, :-1]
            yield pd.Series(list(np.array(names)[np.argsort(-effects, axis=1)[:, :4]]))

    return rows.select("id", top_four(F.struct(*names)).alias("reasons"))


def main(folder: Path) -> None:
    features, label = table("credit")
    forest = published_lightgbm(subsample=1.0).fit(features, label)
    labelled = features.assign(label=label)
    model = calibration.calibrate(
        labelled, "label", forest=forest, calibrator="platt", accept="seen"
    )
    model.save(folder / "model")
    tables = {n: write_table(features, folder / f"rows{n}", n, ROWS_A_FILE) for n in (2, 8, 20)}
    first = pd.read_parquet(f"{tables[2]}/part-00000.parquet")
    tenth = model.predict(first)["probability"].quantile(0.9)
    spark = local_session()

    def ours(n_files: int, **flags: object) -> None:
        given = {"input": tables[n_files], "model": str(folder / "model"), "id": "id"}
        run_job("score", given | {"output": str(folder / "scores")} | flags)

    first[:PEER_ROWS].to_parquet(folder / "few")
    few = spark.read.parquet(str(folder / "few")).repartition(2)
    peer = explained_by_lightgbm(few, forest.booster_.model_to_string(), list(features))
    peer.limit(10).collect()
    (peer_seconds,) = seconds(lambda: peer.write.parquet(str(folder / "peer")), repeats=1)

    memory = []
    for n_files in (20, 2):
        with peak_memory(os.getpid()) as peaks:
            ours(n_files, reasons=4)
        memory.append({"M rows": n_files * ROWS_A_FILE / 1e6, "worker MB": peaks["worker MB"]})
    both = pd.read_parquet(folder / "peer").merge(pd.read_parquet(folder / "scores")).dropna()
    assert len(both) > PEER_ROWS / 2
    assert (np.stack(both["reasons"]) == both.filter(regex=r"reason_\d$")).all(axis=None)

    jobs = {
        "--reasons 4": partial(ours, 8, reasons=4),
        "the same, for a tenth of the rows": partial(ours, 8, reasons=4, reasons_above=tenth),
        "no reasons": partial(ours, 8),
    }
    times = seconds(*jobs.values(), repeats=2)
    scaled = peer_seconds * 8 * ROWS_A_FILE / PEER_ROWS
    show(
        [
            {"job": name, "seconds": one, "times the peer": scaled / one, "share": one / times[0]}
            for name, one in zip(jobs, times, strict=True)
        ]
    )
    show(memory)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
