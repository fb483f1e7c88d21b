"""The steps of `split`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

from calibration import names
from calibration.errors import InputError, shown
from calibration.frames.split import SplitRule
from calibration.frames.units import Copies, likeliest_label
from calibration.workflows.label_columns import warn_of_rounded
from calibration.workflows.tables import engine_of

_log = logging.getLogger("leafcal")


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
    *,
    weight: str | None = None,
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
        weight=names.find(columns, weight, "weight")
        if weight and names.has(columns, weight)
        else None,
        ignored=unread,
    )
    warn_of_rounded(table, rule.ids)
    return engine.split(table, *_with_copies(table, rule))


def _with_copies(table: Any, rule: SplitRule) -> tuple[SplitRule, Copies | None]:
    """The rule, perhaps with a column in the label's place, and what to make of equal rows."""
    engine, label_is_sure = engine_of(table), rule.label is not None
    equal = engine.equal_rows(table, rule)
    if equal and not label_is_sure:
        members = equal.tally["ids"] + equal.tally["no_id"]
        if (label := likeliest_label(rule.values_of(equal.tally), members)) is not None:
            rule = replace(rule, label=label)
            equal = engine.equal_rows(table, rule)
    if not equal:
        return rule, None
    values = rule.values_of(equal.tally.drop_duplicates("group"))
    copies = Copies.of(equal.tally, values, label_is_sure=label_is_sure)
    if copies.across_ids:
        _log.warning(
            "Many rows are copies of others, under ids of their own, as after oversampling. They "
            "distort the rate of positives. Copies go to one side, unless that would part an id."
        )
    return rule, copies if equal.lack_ids or copies.across_ids else None
