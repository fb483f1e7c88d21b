"""Fit forests and calibrators on the driver, from a sample in memory. Nothing here knows Spark.

`building` has the steps in order. `design` turns the sample into numbers, `growing` grows a forest
or `adopting` keeps one, `choosing` picks the calibrator, and `baseline` describes the rows.
"""
