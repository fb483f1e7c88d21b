"""Two propensities for one customer, side by side.

One forest is class-weighted and one is not, so their scores cannot be compared. Their
probabilities can, and each customer gets the offer that is worth more.

    python examples/two_propensities.py CUSTOMERS.parquet    # such as the demo's last_year.parquet
"""

import sys

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import calibration


def best_offers(customers: DataFrame) -> DataFrame:
    # The table has one outcome, so a second is made from it: paying late.
    rows = customers.withColumn("paid_late", F.col("late_payments") > 0).drop("late_payments")
    past, now = (rows.where(F.col("customer_id") % 2 == half) for half in (0, 1))
    shared = {"id": "customer_id", "calibrator": "platt"}
    weighted = {"n_estimators": 50, "is_unbalance": True}
    churn = calibration.train(past, "churned", drop="paid_late", forest_params=weighted, **shared)
    late = calibration.train(past, "paid_late", drop="churned", forest="random_forest", **shared)

    scored = calibration.score(now, {"churn": churn, "late": late})
    churn_costs_more = 200 * F.col("churn_probability") > 80 * F.col("late_probability")
    return scored.withColumn("offer", F.when(churn_costs_more, "discount").otherwise("autopay"))


if __name__ == "__main__":
    spark = SparkSession.builder.getOrCreate()
    offers = best_offers(spark.read.parquet(sys.argv[1]))
    offers.select("customer_id", "churn_probability", "late_probability", "offer").show(10)
