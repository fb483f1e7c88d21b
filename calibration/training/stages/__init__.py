"""Fit the stages that follow the forest: a calibrator, and perhaps a correction by segment."""
