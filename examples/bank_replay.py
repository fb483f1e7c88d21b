"""Replay the bank marketing table month by month: a frozen model drifts, and a refresh keeps up.

    python examples/bank_replay.py bank.csv.gz

`replay` does on pandas what a monthly job does with `leafcal calibrate --from`: it hands over the
whole table and an as-of day. `alarm_and_cure` runs `leafcal score` for one night, on Spark or Sail.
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

END_OF_2008 = "2008-12-31"


def read(path: str | PathLike[str]) -> pd.DataFrame:
    """Give the calls, each with its `date`."""
    calls = pd.read_csv(path, sep=";").drop(columns="duration")  # known only after the call
    # The rows are in date order but have no year. It advances where the month wraps.
    month = pd.to_datetime(calls.pop("month"), format="%b").dt.month
    year = 2008 + (month.diff() < 0).cumsum()
    date = pd.to_datetime({"year": year, "month": month, "day": calls.pop("day")})
    return calls.assign(date=date)


def replay(calls: pd.DataFrame) -> pd.DataFrame:
    """For each month after 2008, give the observed rate and both models' figures."""
    frozen = refreshed = calibration.train(calls, label="y", time="date", as_of=END_OF_2008)

    months = []
    for month, new in calls[calls["date"] > END_OF_2008].groupby(calls["date"].dt.to_period("M")):
        eve = (month - 1).end_time.date()
        refreshed = calibration.calibrate(calls, forest=refreshed, as_of=eve)
        report = calibration.evaluate(new, model={"frozen": frozen, "refreshed": refreshed})
        old, fresh = (
            report.metrics["columns"][f"{name}_probability"] for name in ("frozen", "refreshed")
        )
        months.append(
            {
                "month": str(month),
                "rows": len(new),
                "observed": old["base_rate"],
                "frozen": old["mean_prediction"],
                "refreshed": fresh["mean_prediction"],
                "frozen_loss": old["log_loss"],
                "refreshed_loss": fresh["log_loss"],
            }
        )
    return pd.DataFrame(months)


def alarm_and_cure(calls: pd.DataFrame, folder: Path) -> dict[str, dict]:
    """Score one night of May 2009 with the model of 2008, and then with that model refreshed.

    By then the bank was calling people back, which it had hardly done in 2008.
    """
    tonight = calls[calls["date"] == "2009-05-13"]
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

    frozen = calibration.train(calls[calls["date"] <= END_OF_2008], label="y", time="date")
    # The change is real, and no fault of the feed. So recent outcomes set the probabilities, and
    # the latest rows become what a night is compared with.
    refreshed = calibration.calibrate(calls[calls["date"] < "2009-05-13"], forest=frozen)
    return {"frozen": night(frozen), "refreshed": night(refreshed)}


if __name__ == "__main__":
    bank = read(sys.argv[1])
    table = replay(bank)
    print(table.round(3).to_string(index=False))
    for column in ("frozen_loss", "refreshed_loss"):
        print(f"{column} over all months: {np.average(table[column], weights=table['rows']):.3f}")
    with tempfile.TemporaryDirectory() as scratch:
        for name, summary in alarm_and_cure(bank, Path(scratch)).items():
            print(
                "\n"
                f"The {name} model's night was "
                f"{'published' if summary['published'] else 'stopped'}: "
                f"{summary['mean_probability']:.1%} predicted, {summary['observed']:.1%} observed."
            )
            print(*summary["gates"][0].get("changes", []), sep="\n")
