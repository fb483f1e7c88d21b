"""Find an outcome's columns in a table, and join the labels that arrived later."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from calibration import names
from calibration.checks import Checks
from calibration.errors import InputError, listed
from calibration.features.columns import rounded_message
from calibration.frames import Frame, Join, frame_of, labels
from calibration.frames.units import count_units, warn_of_rounded
from calibration.outcome import ALL, EXCLUDE, NEGATIVE, Outcome

_FILLS = {EXCLUDE: labels.UNLABELLED, NEGATIVE: labels.ASSUMED_NEGATIVE}
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class LateLabels:
    """A table of labels, ready to be joined. `unmatched` of them find no row."""

    table: Frame
    join: Join
    unmatched: int = 0

    @classmethod
    def of(cls, rows: Frame, later: Frame, outcome: Outcome, checks: Checks) -> Self:
        """Find the join's columns in both tables, and refuse keys that cannot be matched."""
        assert outcome.join
        if type(later) is not type(rows):
            raise InputError("The rows and label_input must both be Spark, or both pandas.")
        carried = [outcome.label]
        if outcome.weight and not names.has(rows.columns, outcome.weight):
            carried += _present(later.columns, [outcome.weight], outcome)
        join = Join(
            label_keys=names.find_all(later.columns, outcome.join.label_keys, "key", "label table"),
            carried=names.find_all(later.columns, carried, "label", "label table"),
            row_keys=names.find_all(rows.columns, outcome.row_keys, "key"),
            fill=_FILLS.get(outcome.join.unlabelled, outcome.join.unlabelled),
        )
        for table, keys in ((rows, join.row_keys), (later, join.label_keys)):
            for name in keys:
                if table.holds_rounded(name):
                    raise InputError(rounded_message(name))
        return cls(later, join)


@dataclass(frozen=True)
class Tables:
    """The rows of a run, and any labels that arrived later.

    `warnings` are about the files at `places`. The last three are a report's provenance.
    """

    rows: Frame
    labels: LateLabels | None = None
    warnings: Sequence[str] = ()
    places: Sequence[str] = ()
    input: str | None = None
    where: str | None = None
    holdout: dict[str, Any] | None = None

    @classmethod
    def of(cls, rows: Any, later: Any, outcome: Outcome, checks: Checks) -> Self:
        """Take the user's DataFrames. `later` is the table of labels, or None."""
        frame = frame_of(rows)
        if later is None:
            return cls(frame)
        return cls(frame, LateLabels.of(frame, frame_of(later), outcome, checks))

    @property
    def unmatched_labels(self) -> int:
        return self.labels.unmatched if self.labels else 0

    def labelled(self, scored: Frame | None = None) -> Frame:
        """Give the rows with their labels. `scored` takes their place where models have run."""
        rows = self.rows if scored is None else scored
        if self.labels is None:
            return rows
        return rows.join_labels(self.labels.table, self.labels.join)

    def resolve(self, outcome: Outcome) -> Outcome:
        """Give the outcome in these tables' own spelling, without what they lack.

        The classes that `all` stands for are counted, which takes a scan of the label.
        """
        carried = self.labels.join.carried if self.labels else ()
        columns = [*carried, *(one for one in self.rows.columns if not names.has(carried, one))]
        given_ids = [name for name in outcome.ids if name not in outcome.remembered]
        names.find_all(self.rows.columns, given_ids, "id")
        ids, keys = present_ids_and_keys(self.rows, outcome.ids, outcome.keys)
        warn_of_rounded(self.rows, ids)
        weights = _present(columns, [outcome.weight] if outcome.weight else [], outcome)
        found = replace(
            outcome,
            label=names.find(columns, outcome.label, "label"),
            weight=names.find(columns, weights[0], "weight") if weights else None,
            ids=ids,
            keys=keys,
        )
        if found.classes != ALL:
            return found
        classes = labels.all_classes(labels.tally(self.labelled(), found.label), found.label)
        # Two values need no list, and their rising order says nothing about a forest's outputs.
        return replace(found, classes=classes if len(classes) > 2 else ())


def present_ids_and_keys(
    table: Frame, ids: Sequence[str], keys: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Give the ids and keys that a table holds, in its spelling.

    Keys count only where they make the units.
    """
    columns = table.columns
    ids, keys = found_if_present(columns, ids), found_if_present(columns, keys)
    return ids, keys if _holds_more_together(table, keys, ids) else ()


def found_if_present(columns: Sequence[str], ids: Sequence[str]) -> tuple[str, ...]:
    """Give the table's spelling of an id's columns, or none if it lacks any of them."""
    is_present = all(names.has(columns, name) for name in ids)
    return tuple(names.find_all(columns, ids, "id")) if is_present else ()


def _present(columns: Sequence[str], wanted: Sequence[str], outcome: Outcome) -> list[str]:
    """Leave out the wanted columns that only a model has named, and that the table lacks."""
    return [name for name in wanted if name not in outcome.remembered or names.has(columns, name)]


def _holds_more_together(table: Frame, keys: Sequence[str], ids: Sequence[str]) -> bool:
    """Whether a table's units are those of the keys. Their names tell, or else a count does."""
    if not keys or not ids:
        return bool(keys)
    if set(ids) <= set(keys) or set(keys) <= set(ids):
        return len(keys) < len(ids)
    of_keys, of_ids, of_both = (count_units(table, one) for one in (keys, ids, [*keys, *ids]))
    if of_both > 1.1 * max(of_keys, of_ids):
        _log.warning(
            "The rows of one %s have several %s, and the reverse. Only those of one %s count as "
            "one, so figures may look surer than they are.",
            *map(listed, (ids, keys, keys if of_keys < of_ids else ids)),
        )
    return of_keys < of_ids
