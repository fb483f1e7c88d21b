"""What the history calls each change of model."""

from dataclasses import replace

import pandas as pd
import pytest

import calibration
from calibration.model import Model, parts_of
from calibration.parts import artifact
from calibration.parts.record import Refreshed, Timeline
from calibration.report import history


def refreshed(model, until):
    parts = parts_of(model)
    timeline = Timeline("month", None, 0.0, until, refresh=Refreshed(30.0, 0.3, 0.4))
    record = replace(parts.record, parent=model.model_id, timeline=timeline)
    return Model._of(artifact.from_bytes(artifact.to_bytes(parts.scorer, record)))


@pytest.fixture(scope="module")
def summaries(model, last_year, this_year):
    small = {"forest_params": {"n_estimators": 3}, "calibrator": "shift"}
    other = calibration.train(last_year, "churned", id="customer_id", **small)
    models = {"first": model, "other": other, "of_other": refreshed(other, 1.0)}
    models |= {"january": refreshed(model, 1.0), "february": refreshed(model, 2.0)}
    models["march"] = refreshed(models["february"], 3.0)
    models["shifted"] = calibration.calibrate(this_year, forest=model, calibrator="shift")
    by_name = {name: calibration.drift(this_year[:50], models[name]) for name in models}
    by_name["released"] = {"model_id": model.model_id, "rows": 50}
    by_name["stopped"] = by_name["other"] | {"gates": [{"rule": "rows>99", "passed": False}]}
    return by_name


def table_of(summaries, names):
    dates = pd.date_range("2025-01-01", periods=len(names)).strftime("%F")
    return history.nights({date: summaries[name] for date, name in zip(dates, names, strict=True)})


@pytest.mark.parametrize(
    ("names", "changes"),
    [
        ("first first january february march", ["", "refresh", "refresh", "refresh"]),
        ("first march", ["refresh"]),  # whose parent never scored a night
        ("first of_other", ["new model"]),
        ("first shifted other first", ["recalibration", "new model", "roll-back"]),
        ("january february january", ["refresh", "roll-back"]),
        ("january first", ["roll-back"]),
        ("released first january", ["", "refresh"]),
        ("released january", ["refresh"]),
        ("released other", ["new model"]),
        ("first stopped first other", ["new model", "roll-back", "new model"]),
    ],
)
def test_a_change_of_model_is_named(summaries, names, changes):
    assert table_of(summaries, names.split())["model_change"].tolist() == ["", *changes]


def test_a_long_history_lists_its_changes_and_folds_its_early_nights(summaries):
    names = ["first"] * 20 + ["january"] * 10 + ["february"] * 10 + ["january"] * 5
    page = history.files(table_of(summaries, names), [])["history.html"].decode()
    shown, folded = page.split("<details>")
    assert "In all: 2 refreshes, 1 roll-back." in shown
    assert "first used on 2025-01-21" in shown
    assert f"made from {summaries['first']['model_id']}" in shown
    assert (folded.count("published"), "2025-01-14" in shown) == (14, False)
