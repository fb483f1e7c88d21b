"""The command line itself, with no Spark."""

import errno
import json
import runpy
import stat
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from pyspark.errors import AnalysisException
from typer.testing import CliRunner

from calibration import cli
from calibration.spark.failures import as_input_error
from calibration.storage.arrow import ArrowFiles

JOBS = Path(__file__).parents[2] / "jobs"


def test_a_switch_may_be_repeated(files, model, capsys):
    cli.run_job(["inspect", f"--model={files['model']}", "--json", "--json"])
    assert json.loads(capsys.readouterr().out)["model_id"] == model.model_id


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--where", "age > 40", "--where=plan = 'a'"], "Join the conditions with AND"),
        (["--model", "a", "--model", "b"], "--model is given 2 times"),
        (["--set", "where=a > 1", "--set", "where=b > 1"], "--set where is given 2 times"),
        (["--where", " "], "where is empty"),
        (["--accept", "fead"], "Did you mean 'feed'"),
        (["--set", "accept=[partial, 'feed:']"], "names no column"),
    ],
)
def test_a_flag_that_would_be_lost_is_refused(flags, message, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["score", *flags, "--result", str(tmp_path / "result")])
    assert message in json.loads((tmp_path / "result").read_text())["error"]


@pytest.mark.parametrize("content", ["notes", "[1]", '{"status": "married", "error": 0}', "\xff"])
def test_a_result_replaces_no_other_file(content, tmp_path, capsys):
    (path := tmp_path / "mine").write_text(content, "latin-1")
    with pytest.raises(SystemExit, match="2"):
        cli.main(["score", "--result", str(path)])
    assert "not an earlier result" in capsys.readouterr().err
    assert path.read_text("latin-1") == content


def test_a_private_result_stays_private(tmp_path):
    (path := tmp_path / "result").touch(0o600)
    for _ in range(2):
        with pytest.raises(SystemExit, match="2"):
            cli.main(["score", "--result", str(path)])
        assert json.loads(path.read_text())["status"] == 2
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "uri",
    [
        "wasbs://feed@shop.example/a?sv=1&sig=hush%2B1&sp=r",
        "https://shop.example/a?X-Amz-Signature=hush&X-Amz-Credential=hush/eu",
        "jdbc:sqlserver://db;UID=me;PWD={a;hush}",
        "jdbc:mysql://db/crm?user=me&pwd=hush",
        "jdbc:oracle:thin:me/hush@db:1521",
        "https://shop.example/a?access_token=hush&api_key=hush",
        "Protocol=https;AccountKey=hush==;Suffix=x",
    ],
)
def test_a_secret_in_a_uri_is_hidden(uri, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["score", "--set", f"reasons={uri}", "--result", str(tmp_path / "result")])
    said = capsys.readouterr().err + (tmp_path / "result").read_text()
    assert "***" in said
    assert "hush" not in said


def test_a_catalog_that_is_down_is_worth_a_retry():
    down = AnalysisException(
        "org.apache.hadoop.hive.ql.metadata.HiveException: MetaException(message:Could not "
        "connect to meta store using any of the URIs provided)"
    )
    assert as_input_error(down) is None
    assert as_input_error(AnalysisException("The table `crm`.`feed` cannot be found."))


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
