"""Run by test_connect.py in a process of its own, which a Connect session needs."""

import sys
from unittest.mock import patch

import pandas as pd
import pytest
from pyspark.sql import SparkSession

import calibration
from calibration.classic import shipping


def main(rows_path, model_path):
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
    }
    spark = SparkSession.builder.remote("local[1]").config(map=settings).getOrCreate()
    rows, local = spark.read.parquet(rows_path), pd.read_parquet(rows_path)

    options = {"label": "churned", "id": "customer_id", "forest_params": {"n_estimators": 9}}
    trained = calibration.train(rows, **options)
    assert trained.model_id == calibration.train(local, **options).model_id
    trained.save("churn.model")

    model = calibration.load(model_path)
    expected = calibration.score(local, model)
    # A server that takes no files, and that has leafcal installed.
    with patch.object(spark, "addArtifacts", side_effect=NotImplementedError):
        total = calibration.score(rows, model).groupBy().sum("probability").first()[0]
    assert abs(total - expected["probability"].sum()) < 1e-9
    shipping._supplied.clear()

    before = spark.conf.getAll
    scored = calibration.score(rows, model)
    assert spark.conf.getAll == before
    calibration.register(spark, "churn", model)
    by_sql = rows.selectExpr("customer_id", "churn(struct(*)) AS probability")
    for frame in (scored, by_sql):
        gap = frame.sort("customer_id").toPandas()["probability"] - expected["probability"]
        assert gap.abs().max(skipna=False) < 1e-12

    # A narrow band makes the second scan, with its join, run over Connect too.
    narrow = scored.withColumn("narrow", 0.5 + scored["score"] * 1e-6)
    asked = {"label": "churned", "by": "plan", "probability": ["probability", "narrow"]}
    report = calibration.evaluate(narrow, **asked)
    local_report = calibration.evaluate(
        expected.assign(narrow=0.5 + expected["score"] * 1e-6), **asked
    )
    pd.testing.assert_frame_equal(report.table, local_report.table, rtol=1e-7)
    pairs = (pd.DataFrame(one.metrics["comparisons"]) for one in (report, local_report))
    pd.testing.assert_frame_equal(*pairs, rtol=1e-6)

    added = {"reasons": 2, "reasons_above": 0.1, "grades": "deciles"}
    held, local_held = (
        calibration.score(calibration.split(frame, 0.3, id="customer_id")[1], model, **added)
        for frame in (rows, local)
    )
    pd.testing.assert_frame_equal(
        held.sort("customer_id").toPandas(), local_held.reset_index(drop=True)
    )
    for frame in (report.bins, report.table, calibration.score(rows.toPandas(), model)):
        frame.to_parquet("frame.parquet")
    changed = (
        frame.assign(age=local["age"] * 2)
        if frame is local
        else frame.withColumn("age", rows["age"] * 2)
        for frame in (rows, local)
    )
    summary, local_summary = (calibration.drift(frame, model_path) for frame in changed)
    assert (summary["features"], summary["drifted"]) == (local_summary["features"], ["age"])
    assert abs(summary["mean_probability"] - local_summary["mean_probability"]) < 1e-12
    for table in (rows, rows_path):
        with pytest.raises(calibration.InputError, match="classic Spark session"):
            calibration.publish(table, model, "scores")
    spark.stop()
    print("connect agrees")


if __name__ == "__main__":
    main(*sys.argv[1:])
