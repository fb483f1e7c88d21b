"""The steps of `evaluate`."""
