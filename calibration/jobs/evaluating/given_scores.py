"""What a table of scores that leafcal published says about itself: its ids, and its models."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from calibration import names
from calibration.engines import Frame
from calibration.errors import listed
from calibration.names import folded
from calibration.outcome import Outcome

_MOST_MODEL_IDS = 100
_FIRST_ROWS = 20_000
_ROWS_AN_ID = 10  # at most, on average in one night
_LONGEST_ID = 4  # columns
_log = logging.getLogger("leafcal")


def model_ids(table: Frame, columns: Sequence[str]) -> list[str]:
    """Give the ids of the models that stand beside these columns of predictions."""
    wanted = {beside(name, "model_id") for name in columns} - set(columns)
    values: set[str] = set()
    for name in table.columns:
        if names.has(wanted, name):
            values.update(table.count({"id": table.key([name])}, _MOST_MODEL_IDS)["id"])
    return sorted(value for value in values if re.fullmatch("[0-9a-f]{16}", value))


def with_published_ids(table: Frame, outcome: Outcome) -> Outcome:
    """Give an outcome with no ids those of the scores, unless a join's keys say otherwise."""
    if outcome.ids or len(outcome.keys) == 1:
        return outcome
    ids = _published_ids(table, outcome)
    if outcome.keys and not all(names.has(outcome.keys, name) for name in ids):
        return outcome
    return replace(outcome, ids=ids)


def _published_ids(table: Frame, outcome: Outcome) -> tuple[str, ...]:
    """Give the id columns of scores that leafcal published, or none for any other table.

    Such scores begin with their ids, and go on with the columns that were kept. So the ids are the
    fewest first columns that tell a night's rows apart.
    """
    if not any(folded(name).endswith(("model_id", "run_date")) for name in table.columns):
        return ()
    nights = [name for name in table.columns if folded(name) == "run_date"]
    other_roles = [
        *nights,
        outcome.label,
        *names.as_list(outcome.weight),
        *names.as_list(outcome.time),
    ]
    columns = [name for name in table.columns if not names.has(other_roles, name)]

    def may_be_id(name: str) -> bool:
        is_added = folded(name).endswith(("prediction", "score", "probability"))
        return not is_added and table.family(name)[0] != "other"

    first_columns = list(takewhile(may_be_id, columns[:_LONGEST_ID]))
    if not first_columns:
        return ()
    first_rows = table.first_rows([*nights, *first_columns], _FIRST_ROWS)
    for width in range(1, len(first_columns) + 1):
        n_distinct = len({row[: len(nights) + width] for row in first_rows})
        if n_distinct * _ROWS_AN_ID >= len(first_rows):
            _log.info("Taking %s for the id of these scores", listed(first_columns[:width]))
            return tuple(first_columns[:width])
    return ()


def beside(name: str, other: str) -> str:
    """Name another column with the same prefix, or give `name` if it is not one of leafcal's.

    >>> beside("new_probability", "model_id"), beside("rating", "model_id")
    ('new_model_id', 'rating')
    """
    return re.sub("(?i)(probability|score)$", other, name)
