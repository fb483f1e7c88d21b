"""A backfill of small dates in one command, beside one `leafcal score` command for each date.

The arguments are the number of dates, which is otherwise 30, and then any `spark.remote`, such as
`sail`. Start-up is included.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from common import credit_model, jittered, show
from on_spark import LEAFCAL, run

_ROWS = 10_000  # on each date


def main(folder: Path, n_dates: int, remote: str | None) -> None:
    features, _, model = credit_model()
    model.save(folder / "model")
    dates = pd.date_range("2025-01-01", periods=n_dates).strftime("%Y-%m-%d")
    for seed, date in enumerate(dates):
        rows = jittered(features, _ROWS, seed).assign(id=range(_ROWS))
        rows.to_parquet(folder / f"{date}.parquet")
    engine = f"spark.remote={remote}" if remote else "spark.master=local[2]"
    score = [*LEAFCAL, "score", "--input", folder / "{run_date}.parquet", "--id=id"]
    score += ["--model", folder / "model", "--set", engine]

    apart = [run([*score, "--output", folder / "apart", "--run-date", date]) for date in dates]
    whole_range = f"{dates[0]}..{dates[-1]}"
    together = run([*score, "--output", folder / "together", "--run-date", whole_range])

    expected = _scores(folder / "apart")
    assert len(expected) == n_dates * _ROWS
    pd.testing.assert_frame_equal(_scores(folder / "together"), expected, check_exact=True)
    seconds = sum(figures["seconds"] for figures in apart)
    commands = {**pd.DataFrame(apart).max(), "seconds": seconds}
    show(
        [
            {"run": f"{n_dates} commands", **commands, "share": 1.0},
            {"run": "one backfill", **together, "share": together["seconds"] / seconds},
        ]
    )


def _scores(folder: Path) -> pd.DataFrame:
    return pd.read_parquet(folder).sort_values(["run_date", "id"], ignore_index=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        count = int(sys.argv[1]) if sys.argv[1:] else 30
        main(Path(scratch), count, sys.argv[2] if sys.argv[2:] else None)
