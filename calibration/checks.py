"""Checks: the named faults that stop a run, because its result would be wrong.

Each check lives beside the data that it judges, and gives a `FailedCheck` for what it finds. This
module has what they share: the form of the message, and `accept`, which lets a run go on.
"""

import logging
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypedDict, get_args

from calibration.errors import InputError, option, shown, suggestion
from calibration.names import OneOrMany, as_list, folded

CheckName = Literal["feed", "partial", "ids", "leak", "copies", "seen", "inputs", "labels"]
CHECKS: tuple[CheckName, ...] = get_args(CheckName)

_log = logging.getLogger("leafcal")


class CheckEntry(TypedDict):
    """An entry of `checks` in a summary, a description or a report's metrics."""

    check: str
    column: str | None
    message: str
    accepted: bool


@dataclass(frozen=True)
class FailedCheck:
    """One finding of a check, about a column or about the whole run.

    `evidence` says what was found, and `cure` what to do. Each is one or more whole sentences. A
    model saves the evidence of the checks that were accepted, so that text must name no option and
    quote no customer's value.
    """

    check: CheckName
    column: str | None
    evidence: str
    cure: str = ""
    accepted: bool = False

    @property
    def message(self) -> str:
        """The whole message for the user, with the cure and how to accept the failure."""
        where = "" if self.column is None else f" on {shown(self.column)}"
        if self.accepted:
            return f"The check {self.check} failed{where}, and was accepted: {self.evidence}"
        entry = self.check if self.column is None else f"{self.check}:{self.column}"
        return (
            f"The check {self.check} failed{where}: {self.evidence}\n{self.cure}\n"
            f"If this is as it should be, go on with {option('accept', entry)}."
        )

    def entry(self) -> CheckEntry:
        """Give the finding as JSON results hold it."""
        return CheckEntry(
            check=self.check, column=self.column, message=self.message, accepted=self.accepted
        )


class Checks:
    """The checks of one run: which the user accepts, and which have `failed` so far.

    >>> checks = Checks("feed:Fee")
    >>> checks.record([FailedCheck("feed", "fee", "It is new."), FailedCheck("ids", "id", "None.")])
    >>> [(failure.check, failure.accepted) for failure in checks.failed]
    [('feed', True), ('ids', False)]
    """

    def __init__(self, accept: OneOrMany = None) -> None:
        """Each entry of `accept` is CHECK or CHECK:COLUMN."""
        self._accepted = {_parse(entry) for entry in as_list(accept)}
        self.failed: list[FailedCheck] = []

    def record(self, failures: Iterable[FailedCheck]) -> None:
        """Add failures, once for each check and column. The caller decides when to stop."""
        for failure in failures:
            known = ((earlier.check, earlier.column) for earlier in self.failed)
            if (failure.check, failure.column) in known:
                continue
            if self._accepts(failure):
                failure = replace(failure, cure="", accepted=True)
                _log.warning("%s", failure.message)
            self.failed.append(failure)

    def enforce(self, failures: Iterable[FailedCheck]) -> None:
        """Add failures, and raise an `InputError` unless all are accepted."""
        self.record(failures)
        if self.stopping:
            raise InputError("\n".join(self.stopping))

    @property
    def stopping(self) -> list[str]:
        """The messages of the failures that are not accepted."""
        return [failure.message for failure in self.failed if not failure.accepted]

    def entries(self) -> list[CheckEntry]:
        """Give every failure so far as JSON results hold it."""
        return [failure.entry() for failure in self.failed]

    def _accepts(self, failure: FailedCheck) -> bool:
        """Whether the user accepts this check, for all columns or for this one."""
        if (failure.check, None) in self._accepted:
            return True
        if failure.column is None:
            return False
        return (failure.check, folded(failure.column)) in self._accepted


def warn_of(failures: Iterable[FailedCheck]) -> None:
    """Warn where a run cannot stop: scikit-learn and pyspark.ml expect any fit to give a model."""
    for failure in failures:
        warnings.warn(failure.message, stacklevel=3)


def _parse(entry: str) -> tuple[str, str | None]:
    """Read CHECK or CHECK:COLUMN. The column is None where the whole check is meant."""
    name, colon, column = entry.partition(":")
    check = folded(name)
    if check not in CHECKS:
        raise InputError(
            f"Unknown check {shown(name)} in {option('accept')}.\n{suggestion(check, CHECKS)}"
        )
    if colon and not column.strip():
        raise InputError(
            f"{shown(entry)} in {option('accept')} names no column.\n"
            f"Write {check}:COLUMN for one column, or {check} alone for all."
        )
    return check, folded(column) if colon else None
