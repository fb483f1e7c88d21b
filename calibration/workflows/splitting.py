"""The steps of `split`."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from calibration.engine.split_rule import SplitRule
from calibration.errors import InputError, shown
from calibration.values import names
from calibration.workflows.tables import engine_of


def check_share(share: object) -> None:
    if not isinstance(share, Real) or not 0 < float(share) < 1:
        raise InputError(
            f"The share to hold out is {shown(share)}.\nGive a number between 0 and 1, such as 0.3."
        )


def split(
    table: Any, share: float, ids: Sequence[str], seed: int, ignored: Sequence[str] = ()
) -> tuple[Any, Any]:
    """Rows that differ only in the `ignored` columns, or in a saved index, count as equal."""
    check_share(share)
    if not isinstance(seed, Integral):
        raise InputError(f"seed is {shown(seed)}.\nGive a whole number.")
    engine = engine_of(table)
    columns = engine.column_names(table)
    content = [
        name for name in columns if not names.has(ignored, name) and not names.is_saved_index(name)
    ]
    found = names.find_all(columns, ids, "id")
    return engine.split(
        table, SplitRule(float(share), found, sorted(content, key=names.folded), int(seed))
    )
