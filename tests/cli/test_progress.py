"""A scheduler's log shows that a long step is alive."""

import logging
import re
import threading

from calibration.cli import console


def test_a_long_step_is_logged_again_with_its_tasks(monkeypatch, capsys):
    monkeypatch.setattr(console, "_QUIET_SECONDS", 0.01)
    asked = threading.Semaphore(0)
    with console.Console() as shown:
        logging.getLogger("leafcal").info("Scoring")
        shown.tasks_done = lambda: asked.release() or "3/8 tasks"
        assert all(asked.acquire(timeout=30) for _ in range(3))
    assert re.search(r"INFO Scoring: \d+ s so far, 3/8 tasks\n", capsys.readouterr().err)
