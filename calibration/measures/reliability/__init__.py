"""Totals that merge, and every bin and metric derived from them."""
