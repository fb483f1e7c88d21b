"""The examples, the settings in conf/, and the code in the README and the docs all run."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def home(leafcal, spark, tmp_path, monkeypatch):
    """Make Spark, whose working folder is fixed, find relative paths where Python does."""
    jvm, conf = spark.sparkContext._jvm, spark.sparkContext._jsc.hadoopConfiguration()
    local = jvm.org.apache.hadoop.fs.FileSystem.getLocal(conf)
    before = local.getWorkingDirectory()
    local.setWorkingDirectory(jvm.org.apache.hadoop.fs.Path(str(tmp_path)))
    yield tmp_path
    local.setWorkingDirectory(before)


def test_the_settings_in_conf(leafcal, home, last_year, this_year):
    last_year.to_parquet("last_year.parquet")
    for folder in ("feed/2025-03-01", "leavers"):
        (home / folder).mkdir(parents=True)
    this_year.drop(columns="churned").to_parquet("feed/2025-03-01/a.parquet")
    this_year.query("churned == 1")[["customer_id", "churned"]].to_csv(
        "leavers/2025-03-01.csv", index=False
    )
    results = {}
    for name in ("train", "nightly-score", "monthly-check", "monthly-recalibrate"):
        usage = re.search(r"leafcal (\w+ --config .*)", (ROOT / f"conf/{name}.yaml").read_text())[1]
        results[name] = leafcal(*shlex.split(usage.replace("conf/", f"{ROOT}/conf/"))).json
    assert len(results) == len(list(ROOT.glob("conf/*")))
    assert results["nightly-score"]["rows"] == results["monthly-check"]["rows"] == 2000
    assert (
        results["monthly-check"]["columns"]["probability"]["base_rate"]
        == this_year["churned"].mean()
    )
    assert results["monthly-recalibrate"]["parent"] == results["train"]["model_id"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_the_code_in_the_manual(leafcal, home, spark, last_year, this_year):
    """Pages share their files and names, in reading order. A `text` block is not run."""
    names = {"spark": spark}
    for name, rows in (("last_year", last_year[:1000]), ("this_year", this_year)):
        rows.to_csv(f"{name}.csv", index=False)
        rows.to_parquet(f"{name}.parquet")
    commands = []
    for page in PAGES:
        lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
        commands += [
            shlex.split(line, comments=True)[1:] for line in lines if line.startswith("leafcal ")
        ]
        for code in blocks(page, "python"):
            exec(code, names)
    (home / "churn.model").unlink()
    for command in commands:
        leafcal(*command)
    assert names["report"].metrics["rows"] == 2000
    assert (home / "report/report.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_two_propensities(spark, last_year):
    best_offers = runpy.run_path(str(ROOT / "examples/two_propensities.py"))["best_offers"]
    offers = best_offers(spark.createDataFrame(last_year)).toPandas()
    assert set(offers["offer"]) == {"discount", "autopay"}
    for name, label in (("churn", "churned"), ("late", "paid_late")):
        assert offers[f"{name}_probability"].mean() == pytest.approx(offers[label].mean(), abs=0.04)


@pytest.mark.trial
def test_the_bank_replay(data):
    months = runpy.run_path(str(ROOT / "examples/bank_replay.py"))["replay"](data / "bank.csv.gz")
    frozen, mended = (
        np.average(months[column], weights=months["rows"])
        for column in ("frozen_loss", "mended_loss")
    )
    assert (len(months), months["rows"].sum()) == (23, 17_482)
    assert (months["gate"] == "failed").mean() > 0.7
    assert mended <= 0.5 < 0.6 < frozen
