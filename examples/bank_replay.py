"""Replay the bank marketing table month by month: a frozen model drifts, and is mended.

    python examples/bank_replay.py bank.csv.gz

`replay` does on pandas what a monthly job would do with `leafcal evaluate --gate` and `leafcal
calibrate --from`. `alarm_and_cure` runs the commands themselves for one night, so it needs Java.
"""

import json
import subprocess
import sys
import tempfile
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

import calibration

ROWS_OF_2008 = 27_729


def read(path: str | PathLike[str]) -> tuple[pd.DataFrame, pd.Series]:
    """The calls, and the month of each."""
    rows = pd.read_csv(path, sep=";").drop(columns="duration")  # known only after the call
    # The rows are in date order but have no year. It advances where the month wraps.
    month = pd.to_datetime(rows["month"], format="%b").dt.month
    return rows, (2008 + (month.diff() < 0).cumsum()).astype(str) + month.map("-{:02}".format)


def replay(rows: pd.DataFrame, period: pd.Series) -> pd.DataFrame:
    """For each later month: the observed rate, and both models' figures."""
    frozen = calibration.train(rows[:ROWS_OF_2008], label="y")

    seen: list[pd.DataFrame] = []
    months = []
    for name, new in rows[ROWS_OF_2008:].groupby(period):
        # Only months that are over can be learnt from, and the forest has seen none of them.
        mended = calibration.calibrate(pd.concat(seen[-3:]), forest=frozen) if seen else frozen
        before, after = (
            calibration.evaluate(new, model=model, gate="abs_z<3.3") for model in (frozen, mended)
        )
        old, fresh = (report.metrics["columns"]["probability"] for report in (before, after))
        months.append(
            {
                "month": name,
                "rows": len(new),
                "observed": old["base_rate"],
                "frozen": old["mean_prediction"],
                "abs_z": old["abs_z"],
                "gate": "passed" if before.passed else "failed",
                "mended": fresh["mean_prediction"],
                "frozen_loss": old["log_loss"],
                "mended_loss": fresh["log_loss"],
            }
        )
        seen.append(new)
    return pd.DataFrame(months)


def alarm_and_cure(rows: pd.DataFrame, period: pd.Series, folder: Path) -> dict[str, dict]:
    """Score one night of May 2009 with the model of 2008, and then with that model mended.

    By then the bank was calling people back, which it had hardly done in 2008.
    """
    calls = rows.drop(columns=["month", "day"])  # every night would differ from training in these
    in_may = period == "2009-05"
    earlier, tonight = (
        calls[in_may & rows["day"].between(5, 12)],
        calls[in_may & (rows["day"] == 13)],
    )
    tonight.to_parquet(folder / "feed.parquet", index=False)

    def night(model: calibration.Model) -> dict:
        model.save(folder / "bank.model", overwrite=True)
        flags = "--input feed.parquet --model bank.model --output scores --gate max_feature_psi<0.1"
        command = [sys.executable, "-m", "calibration", "score", *flags.split()]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if run.returncode not in (0, 3):
            raise RuntimeError(run.stderr)
        observed = (tonight["y"] == "yes").mean()
        return json.loads(run.stdout) | {"published": run.returncode == 0, "observed": observed}

    frozen = calibration.train(calls[:ROWS_OF_2008], label="y")
    # The change is real, and no fault of the feed. So recent outcomes set the probabilities, and
    # recent rows become what a night is compared with.
    mended = calibration.calibrate(earlier, forest=frozen, correct_by="poutcome")
    return {"frozen": night(frozen), "mended": night(mended)}


if __name__ == "__main__":
    calls, months = read(sys.argv[1])
    table = replay(calls, months)
    print(table.round(3).to_string(index=False))
    for column in ("frozen_loss", "mended_loss"):
        print(f"{column} over all months: {np.average(table[column], weights=table['rows']):.3f}")
    with tempfile.TemporaryDirectory() as scratch:
        for name, summary in alarm_and_cure(calls, months, Path(scratch)).items():
            print(
                "\n"
                f"The {name} model's night was "
                f"{'published' if summary['published'] else 'stopped'}: "
                f"{summary['mean_probability']:.1%} predicted, {summary['observed']:.1%} observed."
            )
            print(*summary["gates"][0].get("changes", []), sep="\n")
