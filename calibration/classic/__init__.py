"""All that needs a classic session's JVM or SparkContext. No other folder names either."""
