"""`split`, and `train --holdout`."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import calibration
from calibration import InputError

QUICK = {"label": "churned", "calibrator": "platt", "set": "forest.params.n_estimators=5"}


def test_no_id_and_no_repeated_row_lands_on_both_sides(last_year):
    rows = pd.concat([last_year, last_year.assign(age=1)])
    training, holdout = calibration.split(rows, 0.3, id="Customer_ID")
    assert not set(training["customer_id"]) & set(holdout["customer_id"])
    assert len(training) + len(holdout) == len(rows)
    assert len(holdout) / len(rows) == pytest.approx(0.3, abs=0.03)
    training, holdout = calibration.split(
        pd.concat([last_year] * 2).drop(columns="customer_id"), 0.3
    )
    assert not set(training.index) & set(holdout.index)
    assert len(holdout) / len(rows) == pytest.approx(0.3, abs=0.03)
    one, other = (set(calibration.split(last_year, 0.5, seed=seed)[1].index) for seed in (0, 1))
    assert len(one & other) / len(last_year) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("share", [0, 1, 30, -0.3, np.nan])
def test_a_bad_share_is_refused(last_year, share):
    with pytest.raises(InputError, match="between 0 and 1"):
        calibration.split(last_year, share)


@pytest.mark.slow
@pytest.mark.parametrize("ids", [None, "name", ["row", "day"]])
def test_spark_holds_out_the_same_rows(spark, tmp_path, ids):
    def cycled(*values):
        return [values[n % len(values)] for n in range(300)]

    rows = pd.DataFrame(
        {
            "row": np.arange(300),
            "name": cycled("Zoe\u0308", "Zoë", None, " 7.0", "x", "y", "z"),
            "size": cycled(1e-7, -2.5, np.nan, np.inf, 1e300, 12345678.5, -0.0, 2e22),
            "narrow": np.float32(cycled(0.1, 3)),
            "price": cycled(Decimal("1.10"), None, Decimal("7.00")),
            "day": cycled(date(2024, 1, 31), None),
            "flag": cycled(True, False, None),
            "nested": cycled([1], [2]),
        }
    )
    rows.to_parquet(tmp_path / "rows")
    expected = calibration.split(rows, 0.4, id=ids, seed=3)
    actual = calibration.split(spark.read.parquet(str(tmp_path / "rows")), 0.4, id=ids, seed=3)
    for local, remote in zip(expected, actual, strict=True):
        assert remote.columns == list(rows)
        assert sorted(row.row for row in remote.select("row").collect()) == local["row"].tolist()


@pytest.mark.slow
def test_one_command_gives_a_model_and_an_honest_report(leafcal, files, this_year, tmp_path):
    flags = {"holdout": 0.3, "report": "report", "by": "plan", "grades": "deciles"}
    result = leafcal(
        "train", input=files["input"], id="customer_id", model="m", **QUICK, **flags
    ).json
    training, holdout = calibration.split(this_year, 0.3, id="customer_id")
    assert (result["sample"]["rows"], result["holdout"]["rows"]) == (len(training), len(holdout))
    predicted = calibration.load("m").predict(holdout)["probability"]
    auc = result["report"]["columns"]["probability"]["auc"]
    assert auc == pytest.approx(roc_auc_score(holdout["churned"], predicted), abs=1e-4)
    assert result["report"]["warnings"] == []
    assert pd.read_csv("report/grades.csv")["rows"].sum() == len(holdout)


def test_a_condition_reports_the_ids_on_both_sides(leafcal, this_year, tmp_path):
    rows = this_year.assign(
        customer_id=this_year.index % 1700, day=[1] * 1400 + [None] * 100 + [2] * 500
    )
    rows.to_parquet("rows")
    outcome = leafcal(
        "train",
        input=tmp_path / "rows",
        id="customer_id",
        model="m",
        holdout_where="day > 1",
        **QUICK,
    )
    assert outcome.json["holdout"] == {
        "share": None,
        "where": "day > 1",
        "rows": 500,
        "shared_ids": 300,
    }
    assert outcome.json["sample"]["rows"] == 1500
    assert "shares 300 ids" in outcome.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"holdout_where": "churned = 1 and age < 30"}, "one class only"),
        ({"holdout_where": "age < 0"}, "holds out no rows"),
        ({"holdout_where": "age > 0"}, "no rows to train on"),
        ({"holdout_where": "agee > 0"}, "Cannot use the holdout's condition"),
        ({"holdout_where": "age >"}, "Cannot use the holdout's condition"),
        ({"holdout": 0.3, "holdout_where": "age > 50"}, "not both"),
        ({"holdout": 0.9, "report": "r", "over": "customer_id"}, "Too many periods"),
        ({"holdout": 0.3, "report": "r", "grades": "A=0.5"}, "would have none"),
        ({"report": "r"}, "Give --report with --holdout"),
    ],
)
def test_a_bad_holdout_is_refused_before_any_fitting(leafcal, files, flags, message):
    outcome = leafcal("train", input=files["input"], model="m", status=2, **QUICK, **flags)
    assert message in outcome.err
    assert "Fitting" not in outcome.err


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["a held-out value", "the report's folder"])
def test_a_run_that_fails_in_its_report_writes_nothing(fault, leafcal, last_year, tmp_path):
    rows = last_year[["age", "plan", "churned"]].astype({"age": str})
    rows.loc[rows["plan"].eq("annual").idxmax(), "age"] = "old" if "value" in fault else "40"
    rows.to_parquet(tmp_path / "in")
    (tmp_path / "live").write_text("yesterday's")
    (tmp_path / "report/bins.csv").mkdir(parents=True)
    flags = {"input": tmp_path / "in", "label": "churned", "holdout_where": "plan = 'annual'"}
    quick = "forest.params.n_estimators=5"
    outcome = leafcal(
        "train", "--overwrite", model="live", report="report", set=quick, status=2, **flags
    )
    assert ("'old'" if "value" in fault else "is a folder") in outcome.err
    assert (tmp_path / "live").read_text() == "yesterday's"
    assert [path.name for path in (tmp_path / "report").iterdir()] == ["bins.csv"]


@pytest.mark.parametrize("ids", [None, "customer_id"])
@pytest.mark.parametrize("side", [0, 1])
def test_a_part_can_be_split_again_with_the_same_seed(side, ids, last_year):
    part = last_year
    for _ in range(2):
        part = calibration.split(part, 0.5, id=ids)[side]
        held = calibration.split(part, 0.4, id=ids)[1]
        assert len(held) / len(part) == pytest.approx(0.4, abs=0.06)


@pytest.mark.trial
def test_spark_splits_a_part_again_as_pandas_does(spark, this_year):
    found = []
    for rows in (this_year, spark.createDataFrame(this_year)):
        rest, _ = calibration.split(rows, 0.3, id="customer_id")
        found.append(calibration.split(rest, 0.4, id="customer_id")[1])
    assert sorted(row.customer_id for row in found[1].collect()) == [*found[0]["customer_id"]]


def test_a_month_in_the_id_parts_no_account(last_year):
    rows = last_year[:500].merge(pd.DataFrame({"month": range(4)}), how="cross")
    training, held = calibration.split(rows, 0.3, id=["month", "customer_id"])
    assert not set(training["customer_id"]) & set(held["customer_id"])


def test_two_columns_of_one_name_are_refused(spark):
    rows = spark.range(9).selectExpr("id", "id AS x", "-id AS X")
    for table in (rows, rows.toPandas()):
        with pytest.raises(InputError, match="stands more than once"):
            calibration.split(table, 0.3)
