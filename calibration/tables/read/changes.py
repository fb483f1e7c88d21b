"""The old path of file_system/changes.py, until its users have moved."""

from calibration.tables.read.file_system.changes import unchanged

__all__ = ["unchanged"]
