"""A real browser, for the pages."""

import os
import re
import shutil
import subprocess

import pytest


@pytest.fixture
def chromium(tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no Chromium on the PATH")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --enable-logging=stderr --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    private = [f"--user-data-dir={tmp_path}/browser", "--host-resolver-rules=MAP * ~NOTFOUND"]

    def load(page):
        command = [chromium, *flags.split(), *private, "--window-size=1100,800", page.as_uri()]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    return load


@pytest.fixture
def overflow(chromium, tmp_path):
    """The pixels by which a page is wider than its body, with every fold open."""
    measure = "document.title = document.body.scrollWidth - document.body.clientWidth"

    def of(page):
        text = re.sub("<meta http-equiv.*", "", page.read_text()).replace(
            "<details", "<details open"
        )
        (copy := tmp_path / "measured.html").write_text(f"{text}<script>{measure}</script>")
        return int(re.search("<title>(.*)</title>", chromium(copy).stdout)[1])

    return of


@pytest.fixture
def browser(chromium):
    """Open a page, check that it asks for nothing and runs nothing, and give what is shown."""

    def open_page(page):
        run = chromium(page)
        # The page forbids itself every request, so the browser would report one that it tried.
        assert "default-src 'none'" in run.stdout
        assert "Content Security Policy" not in run.stderr
        assert all(
            link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', run.stdout)
        )
        assert "<script" not in run.stdout
        return run.stdout

    return open_page
