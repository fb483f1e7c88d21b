"""Run models on Spark's executors through its public API: in a UDF, or as a function for SQL."""
