"""`train --holdout` and `--holdout-where`, with a time."""

import sys

import numpy as np
import pandas as pd
import pytest

QUICK = {"label": "y", "id": "customer", "time": "month", "set": "forest.params.n_estimators=5"}


@pytest.fixture
def usual(tmp_path):
    return QUICK | {
        "input": tmp_path / "rows.parquet",
        "model": tmp_path / "new.model",
        "horizon": "2m",
    }


@pytest.fixture
def rows(usual):
    """100 customers at the end of each month of 2023, and three rows with no time."""
    random = np.random.default_rng(0)
    months = pd.date_range("2023-01-01", periods=12, freq="MS") + pd.offsets.MonthEnd()
    rows = pd.DataFrame({"month": [*months.date.repeat(100), None, None, None]})
    rows = rows.assign(customer=rows.index % 100, x=random.normal(size=len(rows)))
    rows["y"] = (rows["x"] + random.logistic(size=len(rows)) > 1).astype(int)
    rows.to_parquet(usual["input"])
    return rows


def test_the_latest_mature_periods_are_held_out_after_a_gap(leafcal, usual, tmp_path, rows):
    flags = {"holdout": 0.3, "as_of": "2023-12-31", "report": tmp_path / "report", "base_rate": 0.1}
    outcome = leafcal("train", **usual, **flags)
    result = outcome.json
    # Ten months are mature. June's windows end on 30 August, and July's on 30 September.
    assert result["holdout"] == {
        "share": 0.3,
        "where": None,
        "rows": 300,
        "shared_ids": 100,
        "since": "2023-08-31",
        "gap_rows": 100,
        "excluded": {"immature": 200},
    }
    assert result["trained_until"] == "2023-06-30"
    assert (result["sample"]["rows"], result["sample"]["excluded"]) == (600, {"null_time": 3})
    assert (result["report"]["rows"], result["report"]["warnings"]) == (300, [])
    assert "shares" not in outcome.err
    assert "from 2023-08-31 on" in (tmp_path / "report/report.html").read_text()


@pytest.mark.slow
def test_a_condition_gets_a_gap_only_if_it_holds_out_the_later_rows(
    leafcal, usual, tmp_path, rows, monkeypatch
):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    printed = leafcal("train", **usual, holdout_where="month >= '2023-11-01'").out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: False)
    printed = " ".join(printed.split())
    assert "Held out: 200 rows, from 2023-11-30 on. Not trained on either: 100 rows" in printed
    assert "trained until 2023-09-30" in printed
    flags = usual | {"model": tmp_path / "other.model", "holdout_where": "x > 0.5"}
    outcome = leafcal("train", **flags)
    assert "since" not in outcome.json["holdout"]
    assert "The holdout shares 100 ids" in outcome.err


@pytest.mark.trial
def test_labels_from_events_and_a_time_in_text(leafcal, usual, tmp_path, rows):
    rows = rows.dropna()
    events = rows[rows["y"] == 1].assign(
        at=lambda t: pd.to_datetime(t["month"]) + pd.Timedelta("1D")
    )
    events[["customer"]].assign(at=events["at"].dt.date).to_parquet(tmp_path / "events.parquet")
    rows.drop(columns="y").astype({"month": str}).to_parquet(usual["input"])
    flags = usual | {
        "label_input": tmp_path / "events.parquet",
        "label_time": "at",
        "horizon": "1m",
    }
    result = leafcal("train", **flags, holdout=0.2).json
    # The last event is on 1 January, so December is immature.
    figures = [result["holdout"][name] for name in ("since", "rows", "gap_rows", "excluded")]
    assert figures == ["2023-10-31", 200, 0, {"immature": 100}]
    assert result["sample"]["positives"] == rows["y"][:900].sum()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"horizon": "12m"}, "leaves no rows to train on: the outcomes of 800 rows were not known"),
        ({"where": "month = '2023-01-31'"}, "a single period, 2023-01-31 in 'month'"),
    ],
)
def test_a_holdout_that_leaves_too_little_is_refused(leafcal, usual, rows, flags, message):
    assert message in leafcal("train", **usual | flags, holdout=0.33, status=2).err
