"""The examples, the settings in conf/, and the code in the README and the docs all run."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier

import calibration
from calibration.cli.demo_table import customers, over_time
from calibration.spark.compat import is_classic

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "CHANGELOG.md"]
JOBS = (
    *("train", "adopt", "nightly-score", "nightly-reasons"),
    *("monthly-check", "monthly-refresh", "compare"),
)


def usage_of(job):
    """The command that a settings file gives at its top."""
    usage = re.search(r"leafcal (\w+ --config .*)", (ROOT / f"conf/{job}.yaml").read_text())[1]
    return shlex.split(usage.replace("conf/", f"{ROOT}/conf/"))


@pytest.fixture
def home(leafcal, spark, tmp_path, monkeypatch):
    """Make Spark, whose working folder is fixed, find relative paths where Python does."""
    if not is_classic(spark):  # Sail shares this process's
        yield tmp_path
        return
    jvm, conf = spark.sparkContext._jvm, spark.sparkContext._jsc.hadoopConfiguration()
    local = jvm.org.apache.hadoop.fs.FileSystem.getLocal(conf)
    before = local.getWorkingDirectory()
    local.setWorkingDirectory(jvm.org.apache.hadoop.fs.Path(str(tmp_path)))
    yield tmp_path
    local.setWorkingDirectory(before)


def write_months(folder, n_customers=5000):
    """Write the demo's snapshots and log, and give the snapshots with labels made by hand."""
    snapshots, cancellations = over_time(n_customers)
    snapshots.to_parquet(folder / "snapshots.parquet")
    cancellations.to_csv(folder / "cancellations.csv", index=False)
    rows = snapshots.merge(cancellations, how="left")
    start, end = pd.to_datetime(rows["snapshot"]), pd.to_datetime(rows.pop("cancelled_on"))
    churned = (end > start) & (end <= start + pd.DateOffset(months=1))
    return rows.assign(snapshot=start, churned=churned)


@pytest.mark.trial
def test_the_settings_in_conf(leafcal, home, last_year):
    rows = write_months(home)
    last_year.to_parquet("last_year.parquet")
    for folder in ("feed/2025-03-01", "models"):
        (home / folder).mkdir(parents=True)
    march = rows[rows["snapshot"] == "2025-03-01"]
    march.drop(columns=["churned", "snapshot"]).to_parquet("feed/2025-03-01/a.parquet")
    earlier = customers(2000, seed=3)
    numbers = earlier[["age", "support_calls"]]
    booster = LGBMClassifier(n_estimators=5, verbose=-1).fit(numbers, earlier["churned"]).booster_
    booster.save_model("models/booster.txt")
    challenger = calibration.train(march, "churned", id="customer_id", drop="snapshot")
    challenger.save("models/challenger.model")

    results = {name: leafcal(*usage_of(name)).json for name in JOBS}
    # tests/lake runs those for Delta and YARN.
    assert {*JOBS, "nightly-delta", "nightly-yarn"} == {path.stem for path in ROOT.glob("conf/*")}
    assert results["train"]["holdout"]["rows"] == results["train"]["report"]["rows"] == 15_000
    assert results["compare"]["comparisons"][0]["second"] == "challenger_probability"
    assert "price" in set(pd.read_parquet("call_list")["reason_1"])
    assert results["nightly-score"]["rows"] == 5000
    later = rows[rows["snapshot"].between("2024-10-01", "2025-01-01")]
    checked = results["monthly-check"]["columns"]["probability"]
    assert checked["base_rate"] == pytest.approx(later["churned"].mean(), abs=1e-12)
    assert results["monthly-refresh"]["parent"] == results["train"]["model_id"]


def follow(page, leafcal, names):
    """Do what a page says, in order, and give the commands' results. A `text` block is not run."""
    results = []
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M):
        if language == "python":
            exec(code, names)
        elif language == "yaml":
            Path(code.split()[1]).write_text(code)
        for line in code.replace("\\\n", "").splitlines() if language == "sh" else ():
            if line.startswith("leafcal "):
                status = 3 if line.endswith("status 3") else 0
                results.append(leafcal(*shlex.split(line, comments=True)[1:], status=status))
    return results


@pytest.mark.jvm
@pytest.mark.slow
def test_the_code_in_the_manual(leafcal, home, spark, model, last_year, this_year):
    """The pages start from the demo's files, and from the names in the README."""
    last_year[:1000].to_parquet("last_year.parquet")
    this_year.to_parquet("this_year.parquet")
    write_months(home, 400)
    model.save("churn.model")
    names = {}
    for page in PAGES:
        if page.name != "tutorial.md":
            follow(page, leafcal, names)
    assert names["report"].metrics["rows"] == 2000
    assert (home / "my-report/report.html").exists()
    assert pd.read_parquet("my-scores")["reason_3"].notna().any()
    assert len(pd.read_parquet("churn-scores/run_date=2025-02-01")) == 400
    first, refreshed = (calibration.load(f"{name}.model").describe() for name in ("v1", "v2"))
    assert refreshed["parent"] == first["model_id"]


@pytest.mark.trial
def test_the_tutorial(leafcal, home):
    rows = write_months(home)
    outcomes = follow(ROOT / "docs/tutorial.md", leafcal, {})
    trained, backfill, _, check, refreshed, _, contest, *_ = (outcome.json for outcome in outcomes)
    held_out = rows[rows["snapshot"].between("2024-10-01", "2024-12-01")]
    approved = trained["report"]["columns"]["probability"]
    assert approved["verdict"] == "calibrated"
    assert approved["base_rate"] == pytest.approx(held_out["churned"].mean(), abs=1e-12)
    assert [night["status"] for night in backfill["nights"]] == [0, 3, 0]
    assert [failure["column"] for failure in backfill["nights"][1]["checks"]] == ["monthly_fee"]
    failed = [
        period["value"]
        for period in check["periods"]
        if period["columns"]["probability"]["verdict"] == "not calibrated"
    ]
    assert failed == ["2025-02-01", "2025-03-01"]
    assert refreshed["refresh"]["log_loss"] < refreshed["refresh"]["parent_log_loss"]
    assert contest["comparisons"][0]["better"] == "new_probability"
    assert contest["columns"]["new_probability"]["verdict"] == "calibrated"
    changes = pd.read_csv("reports/history/history.csv")["model_change"].fillna("")
    assert changes.tolist() == ["", "", "", "refresh", "roll-back"]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.trial
def test_two_propensities(spark, last_year):
    best_offers = runpy.run_path(str(ROOT / "examples/two_propensities.py"))["best_offers"]
    offers = best_offers(spark.createDataFrame(last_year)).toPandas()
    assert set(offers["offer"]) == {"discount", "upgrade"}
    shares = offers["took"].value_counts(normalize=True)
    for name in ("one", "two"):
        found = offers[[f"{name}_probability_{offer}" for offer in shares.index]]
        np.testing.assert_allclose(found.sum(axis=1), 1)
        np.testing.assert_allclose(found.mean(), shares, atol=0.05)


@pytest.mark.trial
def test_declined_loans(data):
    declined = runpy.run_path(str(ROOT / "examples/declined_loans.py"))["declined"]
    rows = declined(pd.read_csv(data / "hmeq.csv.gz"))
    assert rows["BAD"].mean() == pytest.approx(rows["probability"].mean(), abs=0.06)
    assert rows["reason_1"].mode()[0] == "debt to income"
    assert (rows["reason_1_effect"] >= rows["reason_2_effect"].fillna(0)).all()


@pytest.mark.trial
def test_next_months_buyers(data):
    example = runpy.run_path(str(ROOT / "examples/next_months_buyers.py"))
    purchases = pd.read_csv(data / "cdnow.csv.gz", parse_dates=["date"])
    known = purchases[purchases["date"] <= "1998-04-30"]
    buyers = example["next_months_buyers"](known)
    assert sorted(buyers["customer_id"]) == sorted(known["customer_id"].unique())
    in_may = purchases[purchases["date"].between("1998-05-01", "1998-05-30")]
    bought = buyers["customer_id"].isin(in_may["customer_id"])
    assert buyers["probability"].sum() == pytest.approx(bought.sum(), rel=0.15)
    assert bought[: len(bought) // 10].mean() > 4 * bought.mean()


@pytest.fixture
def bank(data):
    example = runpy.run_path(str(ROOT / "examples/bank_replay.py"))
    return example, example["read"](data / "bank.csv.gz")


@pytest.mark.trial
def test_the_bank_replays_alarm_and_cure(bank, tmp_path):
    example, calls = bank
    frozen, refreshed = example["alarm_and_cure"](calls, tmp_path).values()
    assert (frozen["published"], refreshed["published"]) == (False, True)
    assert "poutcome" in frozen["gates"][0]["features"]
    assert len(pd.read_parquet(tmp_path / "scores")) == (calls["date"] == "2009-05-13").sum()


@pytest.mark.trial
def test_the_bank_replay(bank):
    example, calls = bank
    months = example["replay"](calls)
    later = calls[calls["date"].dt.year > 2008]
    rates = (later["y"] == "yes").groupby(later["date"].dt.to_period("M")).mean()
    np.testing.assert_allclose(months["observed"], rates)
    frozen, refreshed = (
        np.average(months[column], weights=months["rows"])
        for column in ("frozen_loss", "refreshed_loss")
    )
    assert refreshed <= 0.5 < 0.6 < frozen
