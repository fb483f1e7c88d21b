"""The command line itself, with no Spark."""

import errno
import json
import runpy
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

from calibration import cli
from calibration.storage.arrow import ArrowFiles

JOBS = Path(__file__).parents[2] / "jobs"


def test_the_last_of_a_repeated_flag_wins_with_a_warning(files, model, capsys):
    cli.run_job(["inspect", "--model", "other", f"--model={files['model']}", "--json", "--json"])
    out, err = capsys.readouterr()
    assert json.loads(out)["model_id"] == model.model_id
    (warning,) = err.splitlines()
    assert f"WARNING --model is given 2 times: only '{files['model']}' counts" in warning


@pytest.mark.parametrize("job", sorted(JOBS.glob("*.py")), ids=lambda job: job.stem)
def test_a_job_returns_on_success_and_exits_on_failure(job, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(job), "--help"])
    runpy.run_path(str(job), run_name="__main__")
    assert f"leafcal {job.stem}" in capsys.readouterr().out
    monkeypatch.setattr(sys, "argv", [str(job)])
    with pytest.raises(SystemExit, match="2"):
        runpy.run_path(str(job), run_name="__main__")


@pytest.mark.parametrize("command", [[], ["score"], ["inspect"], ["demo"]])
def test_help_shows_no_python_types(command):
    shown = CliRunner().invoke(cli.app, [*command, "--help"]).output
    assert "--help" in shown
    assert not any(word in shown for word in ("<bool>", "<int", "<str>"))


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ConnectionRefusedError(), 1),
        (OSError(errno.EIO, "the disk fails"), 1),
        (OSError("AWS Error SLOW_DOWN during HeadObject operation"), 1),
        (OSError("org.apache.hadoop.ipc.StandbyException: not the active node"), 1),
        (PermissionError(errno.EACCES, "Permission denied"), 2),
    ],
)
def test_an_outage_while_a_model_loads_is_worth_a_retry(error, status, files, monkeypatch):
    monkeypatch.setattr(ArrowFiles, "read", Mock(side_effect=error))
    with pytest.raises(SystemExit, match=str(status)):
        cli.main(["inspect", "--model", str(files["model"])])
