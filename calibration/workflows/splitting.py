"""The steps of `split`."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from calibration.engine.split_rule import SplitRule
from calibration.errors import InputError, shown
from calibration.values import names
from calibration.workflows.label_columns import warn_of_rounded
from calibration.workflows.tables import engine_of


def check_share(share: object) -> None:
    if not isinstance(share, Real) or not 0 < float(share) < 1:
        raise InputError(
            f"The share to hold out is {shown(share)}.\nGive a number between 0 and 1, such as 0.3."
        )


def split(
    table: Any,
    share: float,
    ids: Sequence[str],
    label: str | None,
    seed: int,
    ignored: Sequence[str] = (),
) -> tuple[Any, Any]:
    """Rows that differ only in the `ignored` columns, or in a saved index, count as equal."""
    check_share(share)
    if not isinstance(seed, Integral):
        raise InputError(f"seed is {shown(seed)}.\nGive a whole number.")
    engine = engine_of(table)
    columns = engine.column_names(table)
    unread = [name for name in columns if names.has(ignored, name)]
    content = [name for name in columns if name not in unread and not names.is_saved_index(name)]
    rule = SplitRule(
        share=float(share),
        ids=names.find_all(columns, ids, "id"),
        label=None if label is None else names.find(columns, label, "label"),
        content=sorted(content, key=names.folded),
        seed=int(seed),
        ignored=unread,
    )
    warn_of_rounded(table, rule.ids)
    return engine.split(table, rule)
