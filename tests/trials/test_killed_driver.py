"""A driver that is killed at any moment, or that has a rival, leaves one whole output."""

import subprocess
import sys
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest

pytestmark = pytest.mark.trial
# What the staging holds, from the first folder of a run to its last file.
MOMENTS = [
    "run-*",
    "run-*/_new-*/*.parquet",
    "run-*/_new-*/_SUCCESS",
    "run-*/_new-*/_LEAFCAL",
    "run-*/_old",
]


def start(files, output, prefix):
    flags = [
        "--input",
        files["input"],
        "--model",
        files["model"],
        "--output",
        output,
        "--prefix",
        prefix,
    ]
    return psutil.Popen(
        [sys.executable, "-m", "calibration", "score", *flags], stdout=subprocess.DEVNULL
    )


def assert_whole(output, prefixes):
    scores = pd.read_parquet(output)
    assert (len(scores), scores["customer_id"].nunique()) == (2000, 2000)
    assert scores.columns[1] in [f"{prefix}score" for prefix in prefixes]
    assert scores.notna().all(axis=None)


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_killed_run_is_recovered_by_the_next(moment, leafcal, files, tmp_path):
    output = tmp_path / "out"
    leafcal("score", output=output, prefix="old_", **files)
    driver, family = start(files, output, "new_"), []
    while driver.poll() is None:
        with suppress(OSError):
            if any((tmp_path / ".out.leafcal").glob(moment)):
                break
        time.sleep(0.001)
    with suppress(psutil.NoSuchProcess):
        driver.suspend()
        family = [driver, *driver.children(recursive=True)]
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert driver.wait() != 0 or moment.endswith("_old")
    if not moment.endswith(("_old", "_LEAFCAL")):
        assert_whole(output, ["old_"])

    leafcal("score", output=output, where="false", status=2, **files)
    assert_whole(output, ["old_", "new_"])
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_two_runs_at_once(files, tmp_path):
    drivers = [start(files, tmp_path / "out", prefix) for prefix in ("a_", "b_")]
    assert [driver.wait() for driver in drivers] == [0, 0]
    assert_whole(tmp_path / "out", ["a_", "b_"])
