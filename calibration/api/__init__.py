"""The public functions. Each takes a Spark DataFrame, classic or Connect, or a pandas one."""
