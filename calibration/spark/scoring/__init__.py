"""Run a model on Spark's executors, by the UDF route or the direct one."""
