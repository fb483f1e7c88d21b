"""Replay the bank marketing table month by month: a frozen model drifts, and is mended.

    python examples/bank_replay.py bank.csv.gz

Each step is what a monthly job would do with `leafcal evaluate --gate` and `leafcal calibrate
--from`. It runs on pandas, so it needs no Java.
"""

import sys
from os import PathLike

import numpy as np
import pandas as pd

import calibration

ROWS_OF_2008 = 27_729


def replay(path: str | PathLike[str]) -> pd.DataFrame:
    """For each later month: the observed rate, and both models' figures."""
    rows = pd.read_csv(path, sep=";").drop(columns="duration")  # known only after the call
    # The rows are in date order but have no year. It advances where the month wraps.
    month = pd.to_datetime(rows["month"], format="%b").dt.month
    period = (2008 + (month.diff() < 0).cumsum()).astype(str) + month.map("-{:02}".format)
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


if __name__ == "__main__":
    table = replay(sys.argv[1])
    print(table.round(3).to_string(index=False))
    for column in ("frozen_loss", "mended_loss"):
        print(f"{column} over all months: {np.average(table[column], weights=table['rows']):.3f}")
