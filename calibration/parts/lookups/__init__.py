"""Inputs of the forest that are looked up by category."""
