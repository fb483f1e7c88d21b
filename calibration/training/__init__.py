"""Fit forests and calibrators on the driver. Nothing here runs on an executor."""
