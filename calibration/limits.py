"""Stated limits, set above real use. docs/reference.md lists them for users."""

from calibration.errors import InputError

FEATURES = 2_000
CATEGORIES = 1_000_000
# Of those, a model keeps the commonest: fewer where the trees split on them than for their rates.
SPLIT_CATEGORIES, RATED_CATEGORIES, RATED_PAIRS = 10_000, 100_000, 50_000
CLASSES = 100
TREES = 10_000  # for each class
LEAVES = 10_000_000
MODEL_BYTES = 512 * 2**20
SAMPLE_ROWS = 20_000_000
SAMPLE_VALUES = 500_000_000
SAMPLE_SCORES = 10_000_000  # rows x classes
SCHEMAS = 200
MODELS = 50
RUN_DATES = 2_000
REASONS = 100
GRADES = 100
BINS = 1_000
SEGMENTS = 1_000
# Stands for infinity, which JSON lacks and the forest libraries refuse.
LARGEST = 1e30
SETTINGS_BYTES = 2**20
SETTINGS_DEPTH = 10
SETTINGS_VALUES = 20_000


def check(count: float, limit: int, what: str, way_out: str) -> None:
    """Refuse a count that is past its limit."""
    if count > limit:
        raise InputError(f"Too many {what}: {count:,}, and the limit is {limit:,}.\n{way_out}")
