"""These names have moved to `calibration.file_status`."""

from calibration.file_status import Access, grant_access, read_access

__all__ = ["Access", "grant_access", "read_access"]
