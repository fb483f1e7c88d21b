"""A real browser, for the pages."""

import os
import re
import shutil
import subprocess

import pytest


@pytest.fixture
def browser(tmp_path):
    """Open a page, check that it asks for nothing and runs nothing, and give what is shown."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no Chromium on the PATH")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --enable-logging=stderr --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    private = [f"--user-data-dir={tmp_path}/browser", "--host-resolver-rules=MAP * ~NOTFOUND"]

    def open_page(page):
        command = [chromium, *flags.split(), *private, page.as_uri()]
        run = subprocess.run(command, capture_output=True, text=True, timeout=120)
        # The page forbids itself every request, so the browser would report one that it tried.
        assert "default-src 'none'" in run.stdout
        assert "Content Security Policy" not in run.stderr
        assert all(
            link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', run.stdout)
        )
        assert "<script" not in run.stdout
        return run.stdout

    return open_page
