"""Decide how the keys of later labels meet those of the rows, before any label is joined.

Keys that have been through a spreadsheet lose their zeros, letter case or spaces. Where the exact
keys leave labels with no row, their loose forms are compared too. Only counts reach the driver.
"""

import logging
from dataclasses import dataclass
from typing import Self

import pandas as pd

from calibration.checks import Checks, FailedCheck
from calibration.engines import Frame
from calibration.engines.joins import Join, Matches, TimeKey
from calibration.errors import InputError, counted, option, shown
from calibration.spelling import SEPARATOR

_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class _Spellings:
    """Counts of distinct keys, by how they share their loose form with others."""

    held: int  # all keys of the rows
    twins: int  # keys of the rows that share their form
    near: int  # keys of labels that find no row, beside a row of their form that finds no label
    ambiguous: int  # keys of labels whose form several keys of the rows have
    told_apart: int  # forms of which both tables hold the same two spellings
    strangers: int  # keys of labels that find no row

    @classmethod
    def of(cls, counts: pd.DataFrame) -> Self:
        """Add up what `Frame.count_loose_keys` gives."""
        held, listed, both, forms = (counts[name] for name in ("held", "listed", "both", "forms"))
        return cls(
            held=int(forms @ held),
            twins=int(forms @ (held * (held > 1))),
            near=int(forms @ ((listed - both) * (held > both))),
            ambiguous=int(forms @ (listed * (held > 1))),
            told_apart=int(forms[both > 1].sum()),
            strangers=int(forms @ (listed - both)),
        )

    def are_meant(self, unmatched: int) -> bool:
        """Say whether spelling tells customers apart here, so that near misses are strangers.

        Such labels come near a row about as often as the rows come near each other.
        """
        if self.told_apart:
            return True
        by_chance = 3 + 3 * unmatched * self.twins / max(self.held, 1)
        return self.twins > 0 and 0 < self.near <= min(by_chance, unmatched / 2)


def match(
    rows: Frame, later: Frame, join: Join, checks: Checks, time: str | None = None
) -> tuple[Join, Matches]:
    """Choose between exact and loose keys, or fail the check `labels` where neither is safe.

    `time` is the rows' column of times. As a key, it meets the same time in any spelling.
    """
    exact = rows.count_matches(later, join)
    if exact.conflicts:
        raise _refuse_conflicts(join, exact)
    if exact.unmatched and time in join.row_keys:
        join, exact = _by_time(rows, later, join, exact, join.row_keys.index(time))
    families = [
        {rows.family(row_key)[0], later.family(label_key)[0]}
        for row_key, label_key in zip(join.row_keys, join.label_keys, strict=True)
    ]
    has_text = any("text" in pair for pair in families)
    # A number has no leading zeros to lose, so even a label that finds a row may be another's.
    sets_number_against_text = {"number", "text"} in families
    if not sets_number_against_text and not (has_text and exact.unmatched):
        return join, exact

    spellings = _Spellings.of(rows.count_loose_keys(later, join))
    is_in_doubt = spellings.near or (sets_number_against_text and spellings.ambiguous)
    unmatched = exact.unmatched if join.carried else spellings.strangers  # events share their keys
    if not is_in_doubt or spellings.are_meant(unmatched):
        return join, exact
    loose_join = join._replace(is_loose=True)
    loose = rows.count_matches(later, loose_join)
    n_unsafe = spellings.ambiguous or loose.conflicts
    if n_unsafe:
        checks.enforce([_unsafe_keys(join, n_unsafe)])
        return join, exact
    _log.warning(
        "Matched %s whose keys differ from their rows' in leading zeros, letter case or spaces",
        counted(spellings.near, "label"),
    )
    return loose_join, loose


def _by_time(
    rows: Frame, later: Frame, join: Join, exact: Matches, index: int
) -> tuple[Join, Matches]:
    """Compare one of the keys as a time, if more labels then find their row."""
    row_key, label_key = join.row_keys[index], join.label_keys[index]
    family, kind = rows.family(row_key)
    if family == "time" and (family, kind) == later.family(label_key):
        return join, exact
    time_key = TimeKey(index, rows.zone(row_key) or later.zone(label_key))
    timed_join = join._replace(time_key=time_key, is_integer=False)
    timed = rows.count_matches(later, timed_join)
    if timed.conflicts:
        raise InputError(
            f"The labels spell one time in several ways in {shown(label_key)}, and disagree for "
            f"{counted(timed.conflicts, 'key')}.\nKeep one label for each."
        )
    return (timed_join, timed) if timed.matched > exact.matched else (join, exact)


def _refuse_conflicts(join: Join, matches: Matches) -> InputError:
    example = str(matches.conflicting_key).replace(SEPARATOR, ", ")
    return InputError(
        f"A key of ({', '.join(join.label_keys)}) stands twice or more among the labels, and they "
        f"disagree: {counted(matches.conflicts, 'key')}, such as {shown(example)}.\n"
        "Keep one label for each, or add the column that tells them apart, such as the month, "
        f"with another {option('on')}."
    )


def _unsafe_keys(join: Join, count: int) -> FailedCheck:
    return FailedCheck(
        "labels",
        join.row_keys[0],
        f"The labels have {counted(count, 'key')} that cannot be matched safely: each equals "
        "several others but for leading zeros, letter case or spaces.",
        "Write the labels' keys exactly as the rows have them, as text.",
    )
