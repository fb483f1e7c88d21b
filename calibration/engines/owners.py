"""Which column of a table says whose row it is."""

import logging
from collections.abc import Sequence

from calibration.calendars import is_period
from calibration.engines import Frame
from calibration.features.arrow_columns import rounded_message
from calibration.measures.units import FEW_GROUPS

_log = logging.getLogger("leafcal")


def owner_column(frame: Frame, ids: Sequence[str]) -> tuple[str, ...]:
    """Give the column of a longer id that says whose row it is, such as the account; or none.

    With the month in the id, one account's rows would pass for strangers. The owner is the column
    with most values that is no time, and that rows share.
    To join some strangers, who share only that, costs little.
    """
    if len(ids) < 2:
        return ()
    timeless = [name for name in ids if not (frame.family(name)[0] == "time" or is_period(name))]
    n_owners = {name: frame.count_units([name]) for name in timeless}
    many = [name for name in timeless if n_owners[name] >= FEW_GROUPS]
    if many[1:]:  # one may number the transactions
        n_ids = frame.count_units(ids)
        many = [name for name in many if n_owners[name] < n_ids] or many
    return (max(many, key=n_owners.__getitem__),) if many else ()


def warn_of_rounded(frame: Frame, ids: Sequence[str]) -> None:
    """Such ids only join some strangers into one unit, so the work can go on."""
    for name in filter(frame.holds_rounded, ids):
        _log.warning("%s", rounded_message(name))
