"""The least that any PySpark job costs: a SparkContext, and one Python task.

Given a Parquet table, it also has Spark read one row, as the direct route's check must.
"""

import sys

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

if __name__ == "__main__":
    conf = SparkConf().setAll([("spark.driver.host", "127.0.0.1"), ("spark.ui.enabled", "false")])
    with SparkContext("local[2]", conf=conf) as context:
        assert context.parallelize([1], 1).map(lambda value: value + 1).collect() == [2]
        for table in sys.argv[1:]:
            assert SparkSession(context).read.parquet(table).first()
