"""Over Connect, and on Sail with no Java, each command gives a classic session's results."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

from tests.connect.servers import ROOT
from tests.test_examples import write_months

SCORE = "score --models a=my.model --models b=new.model --output nights --reasons 2 --keep plan"
LABELS = "--label-input leavers.csv --unlabelled negative"
COMMANDS = [
    "train --input last_year.parquet --label churned --id customer_id --model my.model"
    " --holdout 0.3 --report my-report",
    "score --input this_year.parquet --model my.model --output my-scores --reasons 3",
    "train --input last_year.parquet --label churned --model thin.model --set sample.max_rows=900"
    " --id customer_id --calibrator platt",
    f"calibrate --input feed.csv {LABELS} --from my.model --correct-by region --model new.model",
    f"{SCORE} --input this_year.parquet --run-date 2025-03-01 --gate a.psi<0.2",
    f"{SCORE} --input in_cents.parquet --run-date 2025-03-02",
    "history --input nights --report history",
    f"evaluate --input feed.csv {LABELS} --models a=my.model --models b=thin.model --by plan"
    " --report contest",
]
STATUSES = [0, 0, 0, 0, 0, 3, 0, 0]
TUTORIALS_STATUSES = [0, 3, 0, 3, 0, 0, 0, 0, 0]


@pytest.fixture(scope="module")
def run_all(tmp_path_factory, last_year, this_year):
    """Run the commands in a new folder, by a Python and with some variables."""

    def run(python, page=None, **variables):
        folder = tmp_path_factory.mktemp("job")
        last_year.to_parquet(folder / "last_year.parquet")
        this_year.to_parquet(folder / "this_year.parquet")
        in_cents = this_year.assign(monthly_fee=100 * this_year["monthly_fee"])
        in_cents.to_parquet(folder / "in_cents.parquet")
        this_year.drop(columns="churned").to_csv(folder / "feed.csv", index=False)
        leavers = this_year.query("churned == 1")[["customer_id", "churned"]]
        leavers.to_csv(folder / "leavers.csv", index=False)
        if page:
            write_months(folder)
        inherited = {
            name: value for name, value in os.environ.items() if not re.search("CONNECT|JAVA", name)
        }
        words = json.dumps([shlex.split(command) for command in COMMANDS])
        ended = subprocess.run(
            [python, Path(__file__).with_name("commands.py"), page or words],
            cwd=folder,
            env=inherited | variables,
            capture_output=True,
            text=True,
        )
        outcomes = json.loads(ended.stdout.replace(str(folder), "") or "[]")
        statuses = [outcome["status"] for outcome in outcomes]
        assert statuses == (TUTORIALS_STATUSES if page else STATUSES), ended.stderr
        return folder, outcomes

    return run


@pytest.fixture(scope="module")
def classic(run_all, server_python):
    return run_all(server_python, PYSPARK_PYTHON=server_python)


def leaves(value, path=""):
    """Flatten JSON, but for what says how and when a job ran."""
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    kept = {key: inner for key, inner in value.items() if key not in ("route", "made_at")}
    return {name: leaf for key in kept for name, leaf in leaves(kept[key], f"{path}.{key}").items()}


def assert_same(actual, expected, outputs=("my-scores", "nights"), rows=2000):
    (folder, outcomes), (their_folder, their_outcomes) = actual, expected
    expected_leaves = {
        name: pytest.approx(leaf, rel=1e-9, abs=1e-12) if isinstance(leaf, float) else leaf
        for name, leaf in leaves(their_outcomes).items()
    }
    actual_leaves = leaves(outcomes)
    assert actual_leaves.keys() == expected_leaves.keys()
    differing = {name for name, leaf in actual_leaves.items() if leaf != expected_leaves[name]}
    assert not {name: (actual_leaves[name], expected_leaves[name]) for name in differing}
    for output in outputs:
        ours, theirs = (pd.read_parquet(home / output) for home in (folder, their_folder))
        keys = [name for name in ("run_date", "customer_id") if name in ours]
        ours, theirs = (scores.sort_values(keys, ignore_index=True) for scores in (ours, theirs))
        assert len(ours) == rows
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


def test_the_client_has_no_jvm():
    assert not find_spec("py4j")


def test_on_a_server_that_refuses_settings_caching_and_files(run_all, classic, front):
    assert_same(run_all(sys.executable, SPARK_REMOTE=front), classic)


def test_on_sail_with_no_java(run_all, classic):
    path = os.path.dirname(sys.executable)
    assert not shutil.which("java", path=path)
    assert_same(run_all(sys.executable, PATH=path), classic)


@pytest.mark.trial
def test_the_tutorial_on_sail_with_no_java(run_all, server_python):
    page = ROOT / "docs/tutorial.md"
    on_sail = run_all(sys.executable, page, PATH=os.path.dirname(sys.executable))
    on_spark = run_all(server_python, page, PYSPARK_PYTHON=server_python)
    assert_same(on_sail, on_spark, ["nightly_scores"], rows=25_000)
