"""How a table of labels or of events meets the rows. joins_on_*.py do that on each engine."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import NamedTuple

from calibration.timing import Horizon

# What a key may lose on its way. In turn, each match in its lower case is replaced by the group.
LOOSENINGS = (
    r"^([0-9]{4}-[0-9]{2}-[0-9]{2})t",  # the T before a time
    "()[ \t-\r\u00a0]+",  # spaces
    r"(:[0-9.]+)(?:z|utc|\+00:?00|\+00)$",  # the zone UTC
    r"([0-9]\.[0-9]*?)0+$",  # zeros that end a fraction
    r"([0-9])\.$",  # and then its point
    r"^([0-9]{4}-[0-9]{2}-[0-9]{2})00:00(?::00)?$",  # midnight
    r"^0+(.)",  # leading zeros
)


class TimeKey(NamedTuple):
    """The `place` of the key that is compared as a `Frame.time`, and on pandas its clock."""

    place: int
    zone: tzinfo | None


class Join(NamedTuple):
    """How labels that arrive later meet their rows. Names are each table's own spelling.

    Attributes:
        carried: The label table's columns that join the rows: the label, and perhaps the weight.
            They replace the rows' own columns of those names. With none, each line counts as a
            label of its own, and no two disagree.
        fill: The label of a row that finds none.
        as_times: For each key, whether it is read as a time, as the tables differ in its type.
        has_accents: Whether the labels' keys hold more than ASCII.
        is_loose: Whether keys are compared in lower case, and after the `LOOSENINGS`.
        is_integer: Whether the key is one column of integers in both tables, and needs no spelling.
    """

    row_keys: Sequence[str]
    label_keys: Sequence[str]
    carried: Sequence[str]
    fill: str
    as_times: Sequence[bool]
    has_accents: bool
    is_loose: bool = False
    is_integer: bool = False
    time_key: TimeKey | None = None


class Windows(NamedTuple):
    """Which events count for a row: those after its `time`, and no later than a `horizon` after.

    Attributes:
        zone: On pandas, the clock of the horizon, and of a time with no zone.
        label: The name of the column that the rows are given.
        event: The label of a row with an event. With None, it is the first event's own class.
    """

    time: str
    horizon: Horizon
    event_time: str
    zone: tzinfo | None
    label: str
    event: str | None


class Matches(NamedTuple):
    """What a join would do. A label that is listed twice counts once."""

    matched: int  # keys that find a row and a label
    unmatched: int  # labels that find no row
    unlabelled: int  # rows that find no label
    conflicts: int  # keys of rows that find several labels
    conflicting_key: str | None  # one of those
