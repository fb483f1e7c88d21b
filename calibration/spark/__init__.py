"""Spark itself: its session and JVM, columns as expressions, and the causes of its failures."""
