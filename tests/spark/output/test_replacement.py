"""A run may stop between any two operations on the file system, and two may run at once."""

import itertools
import subprocess
import sys

import pytest

from calibration.spark.output.swap import Swap
from calibration.storage.disk import DiskFiles
from calibration.storage.hadoop import HadoopFiles


class Killed(BaseException):
    pass


class Interrupted:
    """A file system that calls `before(n)` ahead of its nth change."""

    def __init__(self, files, before):
        self._files, self._before, self._count = files, before, itertools.count()

    def __getattr__(self, name):
        if name in ("rename", "delete", "make_folder", "create"):
            self._before(next(self._count))
        return getattr(self._files, name)


def publish(files, folder, text):
    swap = Swap(files, f"{folder}/out", f"{folder}/.staging")
    swap.recover()
    swap.begin()
    for part in "ab":
        files.create(f"{swap.staged}/{part}", text.encode())
    swap.commit(lambda folder: None)
    swap.end()


def content(folder):
    return {path.name: path.read_text() for path in (folder / "out").glob("[!.]*")}


@pytest.fixture(params=[HadoopFiles, DiskFiles])
def files(request, spark, tmp_path):
    system = request.param(str(tmp_path))
    publish(system, tmp_path, "old")
    return system


@pytest.mark.parametrize("moment", range(9))
def test_a_stop_at_any_moment_loses_nothing(moment, files, tmp_path, monkeypatch):
    def stop(count):
        if count == moment:
            raise Killed

    ended = subprocess.Popen([sys.executable, "-c", ""])
    ended.wait()
    with monkeypatch.context() as patch:
        patch.setattr("os.getpid", lambda: ended.pid)
        with pytest.raises(Killed):
            publish(Interrupted(files, stop), tmp_path, "new")

    swap = Swap(files, f"{tmp_path}/out", f"{tmp_path}/.staging")
    swap.recover()
    assert content(tmp_path) in ({"a": "old", "b": "old"}, {"a": "new", "b": "new"})
    swap.end()
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("moment", range(9))
def test_two_runs_never_mix(moment, files, tmp_path):
    def rival(count):
        if count == moment:
            publish(files, tmp_path, "rival")

    publish(Interrupted(files, rival), tmp_path, "ours")
    assert content(tmp_path) in ({"a": "ours", "b": "ours"}, {"a": "rival", "b": "rival"})
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
