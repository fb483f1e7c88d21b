"""`leafcal history` on a folder. tests/lake has Delta and Iceberg."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from calibration.classic import session
from calibration.report import history

SAVED = Path(__file__).parents[1] / "saved"


def test_nights_of_two_releases_with_a_gap(leafcal, browser, tmp_path):
    shutil.copytree(SAVED / "release-1.0.0/scores", scores := tmp_path / "scores")
    rows = pd.concat([pd.read_csv(SAVED / "rows.csv")] * 3)
    rows.assign(support_calls=rows["support_calls"] + 100).to_parquet("feed")
    model = SAVED / "format-2/xgboost-blend.model"
    summary = leafcal(
        "score",
        input=tmp_path / "feed",
        model=model,
        output=scores,
        run_date="2025-01-03",
        accept="feed",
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


def night(model_id, **more):
    return {"model_id": model_id, "rows": 100, **more}


def test_a_checks_advice_to_one_kind_of_caller_stays_out_of_the_files():
    message = "If this is as it should be, go on with `accept='feed:fee'`."
    failed = {"check": "feed", "column": "fee", "message": message, "accepted": False}
    table = history.nights({"2025-01-01": night("old", checks=[failed])})
    for content in history.files(table, []).values():
        assert b"check feed:fee" in content
        assert b"go on with" not in content


def test_the_page_names_a_check_a_roll_back_and_a_rerun():
    failed = {"check": "feed", "column": "fee", "accepted": False}
    table = history.nights(
        {
            "2025-01-01": night("old", checks=[failed | {"accepted": True}]),
            "2025-01-02": night("new", replaced_model_id="old"),
            "2025-01-03": night("old"),
            "2025-01-04": night(
                "old", checks=[failed, failed | {"check": "partial", "column": None}]
            ),
        }
    )
    assert table["status"].tolist() == ["published"] * 3 + ["stopped"]
    assert table["rolled_back"].tolist() == [False, False, True, False]
    page = history.files(table, [])["history.html"].decode()
    for words in (
        "was not published: check feed:fee, check partial failed",
        "last on 2025-01-03, back to an earlier one",
        "<b>new:</b> new",
        "<b>rolled back:</b> old",
        "run again, in place of old",
    ):
        assert words in page


@pytest.mark.parametrize("name", ["history.csv", "history.html"])
def test_only_leafcals_own_files_are_replaced(name, leafcal, tmp_path):
    flags = {"input": SAVED / "release-1.0.0/scores", "report": tmp_path}
    (tmp_path / name).write_text("mine")
    assert "is not leafcal's" in leafcal("history", status=2, **flags).err
    assert (tmp_path / name).read_text() == "mine"
    (tmp_path / name).unlink()
    for _ in range(2):
        leafcal("history", **flags)


def test_a_settings_files_default_file_system_is_followed(monkeypatch):
    monkeypatch.setattr("calibration.classic.jvm.is_launched", lambda: False)
    monkeypatch.setattr(os, "environ", {})
    assert session.paths_are_local({})
    assert not session.paths_are_local({"hadoop.fs.defaultFS": "hdfs://cluster"})
