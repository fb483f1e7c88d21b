"""Which columns of a table say whose row it is."""

import logging
from collections.abc import Sequence

from calibration import names
from calibration.calendars import is_period
from calibration.engines import Frame
from calibration.errors import listed
from calibration.features.arrow_columns import rounded_message
from calibration.measures.units import FEW_GROUPS

_log = logging.getLogger("leafcal")


def present_ids_and_keys(
    table: Frame, ids: Sequence[str], keys: Sequence[str], time: str | None = None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Give the ids and keys that a table holds, in its spelling.

    Keys count only where they make the units. Of several columns, the owner's makes them.
    The `time` stays among the ids, but is no part of a unit.
    """
    ids, keys = found_if_present(table.columns, ids), found_if_present(table.columns, keys)
    timeless_ids = tuple(name for name in ids if name != time)
    keys = tuple(name for name in keys if name != time)
    if not _keys_make_units(table, keys, timeless_ids):
        keys = () if timeless_ids == ids else timeless_ids
    return ids, owner_column(table, keys or timeless_ids) or keys


def found_if_present(columns: Sequence[str], ids: Sequence[str]) -> tuple[str, ...]:
    """Give the table's spelling of an id's columns, or none if it lacks any of them."""
    if not all(names.has(columns, name) for name in ids):
        return ()
    return tuple(names.find_all(columns, ids, "id"))


def _keys_make_units(table: Frame, keys: Sequence[str], ids: Sequence[str]) -> bool:
    """Say whether the keys hold more rows together than the ids. Their names tell, or a count."""
    if not keys or not ids:
        return bool(keys)
    if set(ids) <= set(keys) or set(keys) <= set(ids):
        return len(keys) < len(ids)
    n_keys, n_ids = table.count_units(keys), table.count_units(ids)
    if table.count_units([*keys, *ids]) > 1.1 * max(n_keys, n_ids):
        _log.warning(
            "The rows of one %s have several %s, and the reverse. Only those of one %s count as "
            "one, so figures may look surer than they are.",
            listed(ids),
            listed(keys),
            listed(keys if n_keys < n_ids else ids),
        )
    return n_keys < n_ids


def owner_column(table: Frame, ids: Sequence[str]) -> tuple[str, ...]:
    """Give the column of a longer id that says whose row it is, such as the account; or none.

    With the month in the id, one account's rows would pass for strangers. The owner is the column
    with most values that is no time, and that rows share. To join some strangers, who share only
    that, costs little.
    """
    if len(ids) < 2:
        return ()
    timeless = [name for name in ids if table.family(name)[0] != "time" and not is_period(name)]
    n_owners = {name: table.count_units([name]) for name in timeless}
    candidates = [name for name in timeless if n_owners[name] >= FEW_GROUPS]
    if not candidates:
        return ()
    if len(candidates) > 1:  # one may number the transactions
        n_ids = table.count_units(ids)
        candidates = [name for name in candidates if n_owners[name] < n_ids] or candidates
    return (max(candidates, key=n_owners.__getitem__),)


def warn_of_rounded(table: Frame, ids: Sequence[str]) -> None:
    """Warn of ids that have lost digits. They only join some strangers, so the work can go on."""
    for name in ids:
        if table.holds_rounded(name):
            _log.warning("%s", rounded_message(name))
