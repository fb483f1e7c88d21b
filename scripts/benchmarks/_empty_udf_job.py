"""A pandas UDF that does nothing, on Spark's own defaults. Each line of input asks for a run."""

import sys
from collections.abc import Iterator

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F


def nothing(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.Series]:
    return (columns[0] for columns in batches)


if __name__ == "__main__":
    table, output = sys.argv[1:]
    builder = SparkSession.builder.master("local[2]").config("spark.driver.host", "127.0.0.1")
    rows = builder.config("spark.ui.enabled", "false").getOrCreate().read.parquet(table)
    scored = rows.select(
        "id", F.pandas_udf(nothing, "double")(*rows.drop("id").columns).alias("score")
    )
    for _ in sys.stdin:
        scored.write.parquet(output, "overwrite")
        print("done", flush=True)
