"""Segments, later labels, gates, and the report's files."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss, roc_auc_score

import calibration
from calibration import InputError
from calibration.measures.reliability.curve import Curve
from calibration.report.charts import data as chart_data
from calibration.storage.arrow import ArrowFiles

ODD = ["<script>alert(1)</script>", "=1+1", "$x^2$ $\\oops$", "a`b.c", "{{ 7 * 7 }}", "-1"]


def table(rows=20_000, bias=1.0):
    random = np.random.default_rng(0)
    p = random.beta(2, 6, rows)
    return pd.DataFrame(
        {"probability": p, "y": random.random(rows) < p * bias, "id": np.arange(rows)}
    )


def test_each_segment_equals_its_own_rows():
    rows = table().assign(
        a=lambda frame: (frame["id"] % 3).where(frame["id"] > 499),
        b=lambda frame: frame["id"] % 2 == 0,
    )
    segments = calibration.evaluate(rows, "y", by=["a", "a,b"]).metrics["segments"]
    assert [(segment["by"], segment["value"]) for segment in segments[:4]] == [
        ("a", "0"),
        ("a", "1"),
        ("a", "2"),
        ("a", None),
    ]
    found = {segment["value"]: segment for segment in segments}
    for value, part in ((None, rows[:500]), ("1,true", rows.query("a == 1 and b"))):
        figures = found[value]["columns"]["probability"]
        assert found[value]["rows"] == len(part)
        assert figures["log_loss"] == pytest.approx(
            log_loss(part["y"], part["probability"]), abs=1e-9
        )
        assert figures["auc"] == pytest.approx(
            roc_auc_score(part["y"], part["probability"]), abs=1e-4
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "id"}, "Too many segments of 'id'"),
        ({"bins": 5000}, "the limit of 1,000"),
        ({"bins": 0}, "from 1 to"),
        ({"gate": "ecee<0.1"}, "Did you mean 'ece'"),
        ({"gate": "ece<=0.1"}, "METRIC<VALUE"),
        ({"probability": "p"}, "no probability column 'p'"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        calibration.evaluate(table(), "y", **options)


def test_a_gate_on_an_undefined_figure_fails_and_says_why():
    report = calibration.evaluate(table().assign(y=0), "y", gate=["auc>0.5", "rows>10"])
    assert [gate["passed"] for gate in report.metrics["gates"]] == [False, True]
    assert not report.passed
    assert "undefined, because the labels hold one class" in repr(report)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (table(), "Yes:"),
        (table(bias=1.4), "No:"),
        (table(400_000, bias=1.03), "Nearly:"),
        (table(90), "Too few rows to tell"),
        (
            table().assign(
                probability=lambda frame: frame["probability"] / 100,
                y=lambda frame: frame["id"] < 50,
            ),
            "binning to logit",
        ),
    ],
)
def test_the_verdict(rows, words):
    assert words in repr(calibration.evaluate(rows, "y"))


def test_plot_draws_on_the_callers_axes(model, this_year):
    report, axes = calibration.evaluate(this_year, model=model), Figure().subplots()
    assert report.plot(axes) is axes
    filled = report.bins.query("column == 'probability' and rows > 0")
    np.testing.assert_allclose(
        axes.lines[-1].get_xydata(), filled[["mean_prediction", "observed_rate"]]
    )


@pytest.fixture(scope="module")
def odd_report(tmp_path_factory):
    rows = table(30_000)
    rows["a`b.c"] = np.array(ODD)[rows["id"] % 6]
    rows.loc[rows["a`b.c"] == "=1+1", "y"] = False
    rows[ODD[0]] = rows[ODD[2]] = rows["probability"]
    rows[ODD[4]] = rows["id"] % 4
    grades = dict(zip(ODD, (1e-7, 0.1, 0.2, 0.3, 0.5, 1), strict=True))
    report = calibration.evaluate(
        rows, "y", probability=[ODD[0], ODD[2]], by="a`b.c", over=ODD[4], grades=grades
    )
    report.save(folder := tmp_path_factory.mktemp("report"))
    return report, folder


def test_users_text_stays_text_in_every_file(odd_report):
    report, folder = odd_report
    assert json.loads((folder / "metrics.json").read_text()) == report.metrics
    assert {segment["value"] for segment in report.metrics["segments"]} == set(ODD)
    assert set(pd.read_csv(folder / "bins.csv")["segment"].dropna()) == set(ODD) - {"=1+1"} | {
        "'=1+1"
    }
    assert pd.read_csv(folder / "grades.csv")["grade"][1] == "'=1+1"
    assert (folder / "reliability.png").read_bytes().startswith(b"\x89PNG")
    assert "<script" not in (folder / "report.html").read_text() + report._repr_html_()


def test_the_page_opens_in_a_browser_and_asks_for_nothing(odd_report, browser):
    shown = browser(odd_report[1] / "report.html").replace("<wbr>", "")
    assert "{{ 7 * 7 }}" in shown
    assert not re.search(r">[^<]*\de-\d", shown)
    order = [
        "No winner",
        "No: “&lt;script&gt;",
        "Predicted against observed",
        "Jeffreys' p",
        "ECE from noise alone",
        "Differences from",
        "The ROC curve and the gains curve",
        "Share of positives",
        "Over time",
        "worst first",
        "Rows used",
    ]
    assert sorted(order, key=shown.index) == order
    assert re.search(r'worst first.*?scope="row">([^<]*)', shown, re.DOTALL)[1] == "a`b.c = =1+1"


def test_a_rare_event_is_drawn_in_logits_with_no_tiny_bin():
    random = np.random.default_rng(0)
    p = 1 / (1 + np.exp(6.5 - 1.2 * random.normal(size=100_000)))
    report = calibration.evaluate(
        pd.DataFrame({"probability": p, "y": random.random(len(p)) < p}), "y"
    )
    assert report.plot(Figure().subplots()).get_xscale() == "logit"
    drawn = report._findings.whole["probability"].drawn_bins["rows"]
    assert drawn.sum() == len(p)
    assert 40 <= drawn.min() < drawn.max() < len(p) / 4


def test_the_page_charts_what_drives_the_model(model, this_year, tmp_path):
    calibration.evaluate(this_year, model=model).save(tmp_path)
    first = max(model.describe()["features"], key=lambda feature: feature["importance"])["name"]
    page = (tmp_path / "report.html").read_text()
    assert (
        re.search(
            r'What drives the model.*?scope="row">(\w+).*?<rect width="1.000"', page, re.DOTALL
        )[1]
        == first
    )


def test_an_error_in_python_speaks_of_arguments():
    with pytest.raises(InputError, match="Give `model="):
        calibration.evaluate(table(), "y", search=True)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_the_band_shows_only_how_far_rows_are_reordered(noise):
    random = np.random.default_rng(0)
    score = random.beta(1, 8, 20_000) * 0.7 + 0.15
    after = score + noise * random.normal(size=len(score))
    curve = Curve.of_rows(score, score > 0.3, np.ones(len(score)), after)
    assert_allclose(chart_data._after(curve)[2], noise, rtol=0.15, atol=1e-4)


@pytest.mark.parametrize("moves", [0, 4])
def test_a_report_that_was_cut_short_has_no_metrics(moves, model, this_year, monkeypatch, tmp_path):
    report = calibration.evaluate(this_year, model=model)
    report.save(tmp_path)
    move, left = ArrowFiles.move, [None] * moves
    monkeypatch.setattr(ArrowFiles, "move", lambda *a, **k: [left.pop(), move(*a, **k)])
    with pytest.raises(IndexError):
        report.save(tmp_path)
    assert not (tmp_path / "metrics.json").exists()


@pytest.fixture(scope="module")
def plain_and_graded():
    rows = table(300)
    return [calibration.evaluate(rows, "y", grades=grades) for grades in (None, "A=0.2,B=1")]


@pytest.mark.parametrize("name", ["grades.csv", "metrics.json", "report.html", "reliability.png"])
def test_a_report_replaces_no_file_of_the_users(name, plain_and_graded, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name}, which leafcal did not write"):
        plain_and_graded[1].save(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_a_report_empties_only_its_own_earlier_tables(plain_and_graded, tmp_path):
    plain, graded = plain_and_graded
    (tmp_path / "confusion.csv").write_text("mine")
    graded.save(tmp_path)
    plain.save(tmp_path)
    assert pd.read_csv(tmp_path / "grades.csv").empty
    assert (tmp_path / "confusion.csv").read_text() == "mine"


def test_the_page_says_that_shares_are_of_the_weight(tmp_path):
    calibration.evaluate(table(300).assign(owed=5.0), "y", weight="owed").save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<th>Share of weight</th>" in page
    assert "Share of rows" not in page
