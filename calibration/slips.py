"""What the checks `feed` and `inputs` both know of *slips*, the simple mistakes in a column.

Real data drifts a long way, so neither check stops a run for the size of a change. Each undoes the
slips that it knows of, and fails only if one of them explains the change.
"""

from collections.abc import Iterator

# From cents, grams, months, hours, days, minutes, seconds, basis points and so on. The likeliest
# come first, and where several fit alike the first is named.
UNIT_FACTORS = (100, 1000, 10, 12, 24, 30, 60, 365, 3600, 10_000, 86_400, 10**6, 10**9)


def unit_changes() -> Iterator[float]:
    """List the factors by which a new unit may have multiplied a column, the likeliest first.

    >>> list(unit_changes())[:4]
    [100, 0.01, 1000, 0.001]
    """
    for factor in UNIT_FACTORS:
        yield factor
        yield 1 / factor
