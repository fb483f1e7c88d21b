"""The command line itself, with no Spark."""

import json
import runpy
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from calibration import cli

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
