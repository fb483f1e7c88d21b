"""`leafcal history` on a folder. tests/lake has Delta and Iceberg."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

SAVED = Path(__file__).parents[1] / "saved"


def test_nights_of_two_releases_with_a_gap(leafcal, browser, tmp_path):
    shutil.copytree(SAVED / "release-1.0.0/scores", scores := tmp_path / "scores")
    rows = pd.concat([pd.read_csv(SAVED / "rows.csv")] * 3)
    rows.assign(support_calls=rows["support_calls"] + 100).to_parquet("feed")
    model = SAVED / "format-2/xgboost-blend.model"
    summary = leafcal(
        "score", input=tmp_path / "feed", model=model, output=scores, run_date="2025-01-03"
    ).json
    shutil.copytree(
        scores / "run_date=2025-01-03",
        scores / "run_date=2025-01-02",
        ignore=shutil.ignore_patterns("*_LEAFCAL*"),
    )
    for part in scores.glob("*/part-*"):
        part.write_bytes(b"never read")

    assert leafcal("history", input=scores, report="history").json["expired"] == ["2025-01-02"]
    table = pd.read_csv("history/history.csv")
    assert table[["run_date", "rows", "model_changed"]].to_numpy().tolist() == [
        ["2025-01-01", 40, False],
        ["2025-01-03", 120, True],
    ]
    assert table["psi.support_calls"][1] == pytest.approx(
        summary["features"]["support_calls"]["psi"]
    )
    shown = browser(tmp_path / "history/history.html")
    for words in ("had changed in 'support_calls'", "missing: 2025-01-02", "model changed 1 time"):
        assert words in shown


def test_the_first_releases_nights_alone_make_a_page(leafcal):
    outcome = leafcal("history", input=SAVED / "release-1.0.0/scores", report="history")
    assert outcome.json["dates"] == ["2025-01-01"]


@pytest.mark.parametrize("folder", ["absent", ""])
def test_anything_else_is_refused(leafcal, tmp_path, folder):
    assert (
        "no scores by run date"
        in leafcal("history", input=tmp_path / folder, report="history", status=2).err
    )
