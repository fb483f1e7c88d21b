"""Grow a forest on a whole table with xgboost.spark, calibrate it on a sample, and score.

    spark-submit examples/xgboost_on_a_cluster.py CUSTOMERS.parquet OUTPUT [TRACKER_IP]

Training needs xgboost on every executor. Scoring does not. TRACKER_IP is the driver's address
as the executors see it. It counts from XGBoost 3.0 on: earlier versions take Spark's own address.
"""

import sys

from pyspark.ml import Pipeline
from pyspark.ml.feature import OneHotEncoder, StringIndexer, VectorAssembler
from pyspark.sql import SparkSession
from xgboost import collective
from xgboost.spark import SparkXGBClassifier

import calibration

NUMBERS = ["tenure_months", "support_calls", "dropped_calls", "late_payments", "usage_trend"]

if __name__ == "__main__":
    table, output, *tracker = sys.argv[1:]
    rows = SparkSession.builder.getOrCreate().read.parquet(table)
    training, unseen = calibration.split(rows, 0.2, id="customer_id", label="churned")
    options = {"num_workers": 2, "n_estimators": 40, "scale_pos_weight": 5.0}
    if tracker and hasattr(collective, "Config"):
        options["coll_cfg"] = collective.Config(tracker_host_ip=tracker[0])
    forest = SparkXGBClassifier(label_col="churned", **options)
    stages = [
        StringIndexer(inputCol="plan", outputCol="plan_index", handleInvalid="keep"),
        OneHotEncoder(inputCol="plan_index", outputCol="plan_vector"),
        VectorAssembler(inputCols=["plan_vector", *NUMBERS], outputCol="features"),
    ]
    fitted = Pipeline(stages=[*stages, forest]).fit(training)
    model = calibration.calibrate(unseen, "churned", id="customer_id", forest=fitted)
    print(calibration.publish(rows, model, output)["mean_probability"])
