"""How `leafcal score` scales with rows, cores, and awkward files. Linux only, for taskset.

The large tables repeat their files, and so their ids. Only one job is told that they are ids. It
reads the table again, as the jitter raises an alarm of drift and chance must then be measured.
"""

import json
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

from common import credit_model, show
from on_spark import LEAFCAL, run, typical, write_table


def main(folder: Path) -> None:
    features, _, model = credit_model()
    model.save(folder / "model")

    def score(name: str, rows: str, cores: int = 2, ids: str = "--keep") -> dict[str, Any]:
        flags = ["--input", rows, "--model", folder / "model", ids, "id", "--route", "direct"]
        pinned = ["taskset", "--cpu-list", f"0-{cores - 1}"]
        figures = run([*pinned, *LEAFCAL, "score", *flags, "--output", folder / "scores"])
        summary = json.loads((folder / "scores" / "_LEAFCAL").read_text())
        shutil.rmtree(folder / "scores")
        return {
            "table": name,
            "rows": summary["rows"],
            **figures,
            "mean": summary["mean_probability"],
        }

    few = write_table(features, folder / "8", 8, 1_000_000)
    many = write_table(features, folder / "80", 80, 1_000_000)
    small, large, one_core = typical(
        lambda: score("8 M rows", few),
        lambda: score("80 M rows", many),
        lambda: score("80 M rows, one core", many, 1),
    )
    assert math.isclose(small["mean"], large["mean"]), "the large table repeats the small one"
    assert math.isclose(one_core["mean"], large["mean"])
    group = score("one row group", write_table(features, folder / "1", 1, 5_000_000, 5_000_000))
    files = score("4,000 files", write_table(features, folder / "4000", 4000, 2000))
    repeated = score("80 M rows, repeated ids", many, ids="--id")
    assert math.isclose(repeated["mean"], large["mean"])
    show([small, large, one_core, repeated, group, files])
    print(f"Time per row, 80 M over 8 M: {large['seconds'] / small['seconds'] / 10:.2f}")
    print(f"Two cores over one: {one_core['seconds'] / large['seconds']:.2f}")
    print(
        f"M rows per core-second, start-up aside: {36 / (large['seconds'] - small['seconds']):.2f}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
