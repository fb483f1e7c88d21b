"""Rates and counts for categories with many values: working them out, and choosing among them."""
