"""For columns of ready predictions: which they are, and whose they are."""

import logging
import re
from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from calibration import names
from calibration.engines import Frame
from calibration.errors import listed
from calibration.names import class_columns, folded
from calibration.outcome import Outcome
from calibration.spelling import find_class

_MOST_MODEL_IDS = 100
_FIRST_ROWS = 20_000
_ROWS_AN_ID = 10  # at most, on average in one night
_LONGEST_ID = 4  # columns
_log = logging.getLogger("leafcal")


def columns_of(
    present: Sequence[str], stems: Sequence[str], outcome: Outcome
) -> dict[str, list[str]]:
    """For each name in the report, its column, or each class's. `stems` are the user's names."""
    if not outcome.has_several:
        default = ["score", "probability"] if names.has(present, "score") else ["probability"]
        return {name: [name] for name in names.find_all(present, stems or default, "probability")}
    by_stem = {stem: class_columns(outcome.classes, stem) for stem in stems or ["probability"]}
    if outcome.judges_several:
        return {stem: names.find_all(present, by_stem[stem], "probability") for stem in by_stem}
    place = find_class(outcome.positive, outcome.classes)
    wanted = (
        own[place] if names.has(present, own[place]) else stem for stem, own in by_stem.items()
    )
    return {name: [name] for name in names.find_all(present, wanted, "probability")}


def model_ids(table: Frame, columns: Sequence[str]) -> list[str]:
    """The models whose ids stand beside these columns, where leafcal published them."""
    wanted = {beside(name, "model_id") for name in columns} - {*columns}
    found: set[str] = set()
    for name in filter(partial(names.has, wanted), table.columns):
        ids = table.select({"id": table.key([name])}).totals(["id"], {})
        found.update(ids.collect(most=_MOST_MODEL_IDS)["id"])
    return sorted(value for value in found if re.fullmatch("[0-9a-f]{16}", value))


def published_ids(table: Frame, outcome: Outcome) -> tuple[str, ...]:
    """Give the id columns of scores that leafcal published, or none for any other table.

    Such scores begin with their ids, and go on with the columns that were kept. So the ids are the
    fewest first columns that tell a night's rows apart.
    """
    if not any(folded(name).endswith(("model_id", "run_date")) for name in table.columns):
        return ()
    nights = [name for name in table.columns if folded(name) == "run_date"]
    other_roles = [*nights, outcome.label, *filter(None, [outcome.weight])]
    columns = (name for name in table.columns if not names.has(other_roles, name))

    def may_be_id(name: str) -> bool:
        is_added = folded(name).endswith(("prediction", "score", "probability"))
        return not is_added and table.family(name)[0] != "other"

    first_columns = [*takewhile(may_be_id, columns)][:_LONGEST_ID]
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
    """Another column with the same prefix, or `name` itself if it is not one of leafcal's."""
    return re.sub("(?i)(probability|score)$", other, name)
