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
    "run-*/_new-*/_LEAFCAL",
    "run-*/_new-*/_SUCCESS",
    "run-*/_old",
]


def start(files, output, prefix, **options):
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
    command = [sys.executable, "-m", "calibration", "score", *flags]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, **options)


def wait_for(moment, driver, output):
    while driver.poll() is None:
        with suppress(OSError):
            if any(output.with_name(f".{output.name}.leafcal").glob(moment)):
                return
        time.sleep(0.001)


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
    wait_for(moment, driver, output)
    with suppress(psutil.NoSuchProcess):
        driver.suspend()
        family = [driver, *driver.children(recursive=True)]
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert driver.wait() != 0 or moment.endswith("_old")
    if moment in MOMENTS[:2]:  # the others lie within the commit
        assert_whole(output, ["old_"])

    leafcal("score", output=output, where="false", status=2, **files)
    assert_whole(output, ["old_", "new_"])
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("moment", MOMENTS[:2])
def test_a_jvm_that_dies_is_named(moment, files, tmp_path):
    driver = start(files, tmp_path / "out", "new_", stderr=subprocess.PIPE, text=True)
    wait_for(moment, driver, tmp_path / "out")
    next(child for child in driver.children() if child.name() == "java").kill()
    said = driver.communicate()[1]
    assert driver.returncode == 1
    assert "leafcal: Spark's JVM has ended" in said
    assert not (tmp_path / "out").exists()


def test_two_runs_at_once(files, tmp_path):
    drivers = [start(files, tmp_path / "out", prefix) for prefix in ("a_", "b_")]
    assert [driver.wait() for driver in drivers] == [0, 0]
    assert_whole(tmp_path / "out", ["a_", "b_"])
