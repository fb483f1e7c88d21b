"""The direct route: Spark schedules row groups, and each Python worker reads its own.

Features never enter the JVM. Nor do the scores, where workers can write the output's files. Start
at route.py. Executors import in_workers.py and buckets.py, so this file imports nothing.
"""
