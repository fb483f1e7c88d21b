"""Helpers over Spark's public API: columns as expressions, settings, versions and failures."""
