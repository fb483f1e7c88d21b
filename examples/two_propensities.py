"""Which of two exclusive offers will a customer take, if either?

Two separate propensities can add up to more than 1. Here the three probabilities add up to 1: first
from one model of the label, and then from two scores that already exist.

    python examples/two_propensities.py CUSTOMERS.parquet    # such as the demo's last_year.parquet
"""

import sys

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import calibration

CLASSES = ["discount", "upgrade", "none"]
SETTINGS = {"id": "customer_id", "forest_params": {"n_estimators": 50}}


def with_offers(customers: DataFrame) -> DataFrame:
    """The demo's table has no offers, so `took` is made from two of its columns."""
    took = F.when(F.col("churned") == 1, "discount").when(F.col("data_gb") > 14, "upgrade")
    return customers.withColumn("took", took.otherwise("none")).drop("churned", "data_gb")


def from_one_label(past: DataFrame) -> calibration.Model:
    return calibration.train(past, "took", classes=CLASSES, **SETTINGS)


def with_two_scores(past: DataFrame, now: DataFrame) -> DataFrame:
    """Two teams' own models, each for its offer against everything else."""
    models = {
        offer: calibration.train(
            past.withColumn("took", F.col("took") == offer), "took", **SETTINGS
        )
        for offer in CLASSES[:2]
    }
    return calibration.score(now, models)


def from_two_scores(scored: DataFrame) -> calibration.Model:
    columns = {offer: f"{offer}_score" for offer in CLASSES[:2]}
    return calibration.calibrate(scored, "took", classes=CLASSES, score_columns=columns)


def best_offers(customers: DataFrame) -> DataFrame:
    rows = with_offers(customers)
    past, recent, now = (rows.where(F.col("customer_id") % 3 == third) for third in range(3))
    scored = with_two_scores(past, recent.union(now)).cache()
    is_recent = F.col("customer_id") % 3 == 1
    models = {"one": from_one_label(past), "two": from_two_scores(scored.where(is_recent))}
    offers = calibration.score(scored.where(~is_recent), models)
    discount_earns_more = 200 * F.col("one_probability_discount") > 80 * F.col(
        "one_probability_upgrade"
    )
    return offers.withColumn("offer", F.when(discount_earns_more, "discount").otherwise("upgrade"))


if __name__ == "__main__":
    spark = SparkSession.builder.getOrCreate()
    offers = best_offers(spark.read.parquet(sys.argv[1]))
    offers.select("customer_id", offers.colRegex("`(one|two)_probability_.*`"), "offer").show(10)
