"""Labels for snapshots from a log of events, beside a plain join of the two on their key.

`scripts/bench events [M_ROWS [text]]` takes 50 M snapshots and a fifth as many events, and then a
fifth of both, to show that the driver's memory does not grow. `text` makes the keys text. leafcal's
time covers all that it does for labels: reading the log, matching keys, its checks, and the join.
Both sides produce every column of every row, and write them nowhere.
"""

import os
import sys
import tempfile
from typing import Any

from common import peak_memory, seconds, show
from on_spark import local_session
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from calibration.checks import Checks
from calibration.jobs.labelling import Tables
from calibration.measures.labels import IMMATURE
from calibration.outcome import LabelJoin, Outcome
from calibration.timing import Horizon

MONTHS, DAYS, HORIZON = 10, 330, 90
FIRST_DAY = "DATE'2024-01-01'"
OUTCOME = Outcome(
    "bought",
    join=LabelJoin(("id",), ("id",), event_time="at"),
    time="month",
    horizon=Horizon(HORIZON, "d"),
)


def written(spark: SparkSession, folder: str, n_rows: int, key: str) -> tuple[DataFrame, DataFrame]:
    """Ten monthly snapshots of each customer, and two events for each on average."""
    customers = n_rows // MONTHS
    rows = spark.range(n_rows).selectExpr(
        f"CAST(id % {customers} AS {key}) AS id",
        f"add_months({FIRST_DAY}, CAST(id DIV {customers} AS int)) AS month",
        "rand(1) AS x",
    )
    events = spark.range(n_rows // 5).selectExpr(
        f"CAST(pmod(xxhash64(id), {customers}) AS {key}) AS id",
        f"date_add({FIRST_DAY}, CAST(rand(2) * {DAYS} AS int)) AS at",
    )
    rows.write.parquet(f"{folder}/rows")
    events.write.parquet(f"{folder}/events")
    return spark.read.parquet(f"{folder}/rows"), spark.read.parquet(f"{folder}/events")


def labelled(rows: DataFrame, events: DataFrame) -> DataFrame:
    return Tables.of(rows, events, OUTCOME, Checks()).labelled().table


def by_hand(rows: DataFrame, events: DataFrame) -> DataFrame:
    """Label the rows by a join with every event of their key, and a group-by."""
    end = F.date_add("month", HORIZON)
    is_within = (F.col("at") > F.col("month")) & (F.col("at") <= end)
    grouped = rows.join(events, "id", "left").groupBy(*rows.columns)
    found = grouped.agg(F.max(F.when(is_within, "1").otherwise("0")).alias("bought"))
    is_mature = end <= events.agg(F.max("at")).collect()[0][0]
    return found.withColumn("bought", F.when(is_mature, F.col("bought")).otherwise(IMMATURE))


def digest(rows: DataFrame) -> tuple[int, ...]:
    return tuple(
        rows.agg(F.count("*"), F.bit_xor(F.xxhash64("id", "month", "bought"))).collect()[0]
    )


def produce(rows: DataFrame) -> None:
    rows.write.format("noop").mode("overwrite").save()


def measure(spark: SparkSession, n_rows: int, key: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        rows, events = written(spark, folder, n_rows, key)
        with peak_memory(os.getpid()) as peaks:
            ours = digest(labelled(rows, events))
        assert ours == digest(by_hand(rows, events))
        whole, checks, plain = seconds(
            lambda: produce(labelled(rows, events)),
            lambda: labelled(rows, events),
            lambda: produce(rows.join(events, "id", "left")),
            repeats=2,
        )
    times = {"seconds": whole, "of which checks": checks, "plain join": plain}
    return {
        "M rows": n_rows / 1e6,
        **times,
        "ratio": whole / plain,
        "driver MB": peaks["driver MB"],
    }


def main(million_rows: str = "50", key: str = "long") -> None:
    spark = local_session()
    # A small trial would otherwise broadcast the events, which the full size does not.
    spark.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
    n_rows = round(float(million_rows) * 1e6)
    key = "string" if key == "text" else key
    show([measure(spark, size, key) for size in (n_rows // 5, n_rows)])


if __name__ == "__main__":
    main(*sys.argv[1:])
