"""How the keys of later labels meet those of the rows, found before any label is joined.

Keys that have been through a spreadsheet lose their zeros, letter case or spaces. Where the exact
keys leave labels with no row, their `LOOSENINGS` are compared too. Only counts reach the driver.
"""

import logging
from dataclasses import dataclass
from typing import Self

from calibration.checks import Checks, FailedCheck
from calibration.engines import Expressions, Frame, Join
from calibration.errors import InputError, counted, option, shown
from calibration.spelling import SEPARATOR

_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class Matches:
    """What a join would do. A label that is listed twice counts once."""

    matched: int  # labels that find a row
    unmatched: int  # labels that find none
    unlabelled: int  # rows that find no label
    conflicts: int  # keys of rows that find several labels

    @classmethod
    def of(cls, rows: Frame, later: Frame, join: Join) -> Self:
        keys = _by_key(rows, later, join)
        has_key, is_held = keys["key"] != "", keys["holders"] > 0
        is_matched = has_key & is_held & (keys["labels"] > 0)
        where = keys.math.where
        terms = {
            "matched": where(is_matched, 1, 0),
            "unmatched": where(has_key, where(is_held, 0, keys["labels"]), keys["lines"]),
            "unlabelled": where(is_matched, 0, keys["holders"]),
            "conflicts": where(is_matched & (keys["labels"] > 1), 1, 0),
        }
        return cls(**_sums(keys, terms))


@dataclass(frozen=True)
class _Spellings:
    """Counts of distinct keys, among those that share a loose form with another."""

    held: int  # all keys of the rows
    twins: int  # keys of the rows that share their form
    near: int  # keys of labels that find no row, beside a row of their form that finds no label
    ambiguous: int  # keys of labels whose form several keys of the rows have
    told_apart: int  # forms of which both tables hold the same two spellings

    @classmethod
    def of(cls, rows: Frame, later: Frame, join: Join) -> Self:
        keys = _by_key(rows, later, join, with_form=True)
        keys = keys.where(keys["key"] != "")
        where, is_held, is_listed = keys.math.where, keys["holders"] > 0, keys["labels"] > 0
        by_form = {
            "held": where(is_held, 1, 0),
            "listed": where(is_listed, 1, 0),
            "exact": where(is_held & is_listed, 1, 0),
        }
        forms = keys.totals(["form"], by_form)
        held, listed, exact = (forms[name] for name in by_form)
        terms = {
            "held": held,
            "twins": where(held > 1, held, 0),
            "near": where(held > exact, listed - exact, 0),
            "ambiguous": where(held > 1, listed, 0),
            "told_apart": where(exact > 1, 1, 0),
        }
        return cls(**_sums(forms, terms))

    def are_meant(self, unmatched: int) -> bool:
        """Whether spelling tells customers apart here, so that near misses are strangers.

        Such labels come near a row about as often as the rows come near each other.
        """
        if self.told_apart:
            return True
        by_chance = 3 + 3 * unmatched * self.twins / max(self.held, 1)
        return self.twins > 0 and 0 < self.near <= min(by_chance, unmatched / 2)


def match(rows: Frame, later: Frame, join: Join, checks: Checks) -> tuple[Join, Matches]:
    """Choose between exact and loose keys, or fail the check `labels` where neither is safe."""
    exact = Matches.of(rows, later, join)
    if exact.conflicts:
        raise _refuse_conflicts(rows, later, join, exact.conflicts)
    pairs = zip(join.row_keys, join.label_keys, strict=True)
    families = [{rows.family(one)[0], later.family(other)[0]} for one, other in pairs]
    has_text = any("text" in pair for pair in families)
    # A number has no leading zeros to lose, so even a label that finds a row may be another's.
    sets_number_against_text = {"number", "text"} in families
    if not sets_number_against_text and not (has_text and exact.unmatched):
        return join, exact

    spellings = _Spellings.of(rows, later, join)
    is_in_doubt = spellings.near or (sets_number_against_text and spellings.ambiguous)
    if not is_in_doubt or spellings.are_meant(exact.unmatched):
        return join, exact
    loose_join = join._replace(is_loose=True)
    loose = Matches.of(rows, later, loose_join)
    if unsafe := spellings.ambiguous or loose.conflicts:
        checks.enforce([_unsafe_keys(join, unsafe)])
        return join, exact
    _log.warning(
        "Matched %s whose keys differ from their rows' in leading zeros, letter case or spaces",
        counted(spellings.near, "label"),
    )
    return loose_join, loose


def _by_key(rows: Frame, later: Frame, join: Join, *, with_form: bool = False) -> Frame:
    """Count each key's `holders` among the rows, its distinct `labels`, and their `lines`."""
    joins = {"key": join, "form": join._replace(is_loose=True)} if with_form else {"key": join}
    of_rows = {name: rows.join_key(join.row_keys, how) for name, how in joins.items()}
    of_labels = {name: later.join_key(join.label_keys, how) for name, how in joins.items()}
    listed = later.select({**of_labels, "label": later.key(join.carried)})
    listed = listed.totals([*joins, "label"], {})
    distinct = {name: listed[name] for name in joins}
    listed = listed.select({**distinct, "holders": 0, "labels": 1, "lines": listed["rows"]})
    both = rows.select({**of_rows, "holders": 1, "labels": 0, "lines": 0}).stacked(listed)
    return both.totals([*joins], {name: both[name] for name in ("holders", "labels", "lines")})


def _sums(frame: Frame, terms: Expressions) -> dict[str, int]:
    totals = frame.totals([], terms).collect()
    return {name: int(totals[name].sum()) for name in terms}


def _refuse_conflicts(rows: Frame, later: Frame, join: Join, count: int) -> InputError:
    keys = _by_key(rows, later, join)
    keys = keys.where((keys["key"] != "") & (keys["holders"] > 0) & (keys["labels"] > 1))
    example = keys.collect(most=1)["key"].iloc[0].replace(SEPARATOR, ", ")
    return InputError(
        f"A key of ({', '.join(join.label_keys)}) stands twice or more among the labels, and they "
        f"disagree: {counted(count, 'key')}, such as {shown(example)}.\n"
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
