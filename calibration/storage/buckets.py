"""These names have moved to `calibration.storage`."""

from calibration.storage.paths import plain_path, store_of

__all__ = ["plain_path", "store_of"]
