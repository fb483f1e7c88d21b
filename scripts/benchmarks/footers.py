"""What the look at every file costs: leafcal's read of 10,000 Parquet files beside Spark's own."""

import os
import tempfile
from pathlib import Path

from common import seconds, show, table
from on_spark import local_session

from calibration.tables.location import ExpectedColumns, Location
from calibration.tables.read import read

FILES = 10_000


def compare(folder: Path, name: str, partitions: int, where: str | None) -> dict[str, object]:
    spark, root = local_session(), folder / str(partitions)
    if not root.exists():
        for number in range(FILES):
            (parent := root / f"day={number % partitions}" if partitions > 1 else root).mkdir(
                parents=True, exist_ok=True
            )
            os.link(folder / "rows", parent / f"part-{number:05}.parquet")

    def ours() -> object:
        return read(spark, Location(str(root)), ExpectedColumns(), where).frame

    def sparks() -> object:
        return spark.read.parquet(str(root)).where(where or "true")

    assert ours().schema == sparks().schema
    leafcal, peer = seconds(ours, sparks, repeats=2)
    return {"input": name, "leafcal, s": leafcal, "Spark, s": peer, "added, s": leafcal - peer}


def main(folder: Path) -> None:
    table("credit")[0][:100].to_parquet(folder / "rows")
    cases = [
        ("one folder", 1, None),
        ("1,000 partitions", 1000, None),
        ("one of those", 1000, "day = 7"),
    ]
    show([compare(folder, *case) for case in cases])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
