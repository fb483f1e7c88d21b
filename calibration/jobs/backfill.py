"""A backfill: `score` for each date of a range, in one session.

Each date is a night of its own, with its own settings, checks and commit. The nights share only the
session, and the models whose paths hold no date.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame, SparkSession

from calibration.display import Result
from calibration.errors import GateError, InputError, first_line
from calibration.jobs import backfill_result, drift, reading, score
from calibration.jobs.endings import BAD_INPUT, DONE, FAILED, GATE_FAILED, Ending, attempt
from calibration.jobs.interrupts import Interrupts
from calibration.jobs.score import ScoreOptions
from calibration.jobs.session import JobSession, on_callers_session
from calibration.outages import has_lost_server
from calibration.parts import ModelParts
from calibration.scoring.requested import model_set
from calibration.settings.declaring import RUN_DATE, fill, with_run_date
from calibration.settings.run_dates import dates_in
from calibration.tables.location import ExpectedColumns
from calibration.tables.publish import open_output

# Is told how each date has ended, and gives the ending that the result is to list.
OnNight = Callable[[str, Ending], Ending]
_UNUSED_DATE = "9999-12-31"
_log = logging.getLogger("leafcal")


class Backfill:
    """One run over a range of dates. The `options` and the models' paths still hold `{run_date}`.

    `frame` is the caller's DataFrame, or None to read the options' input.
    """

    def __init__(
        self,
        start: Callable[[], SparkSession],
        given_models: Mapping[str, ModelParts | str],
        frame: DataFrame | None,
        options: ScoreOptions,
    ) -> None:
        self._start, self._frame, self._options = start, frame, options
        self._given_models = dict(given_models)
        self._dates = dates_in(str(options.run_date))
        self._opened: dict[str, ModelParts] = {}
        self._nights: dict[str, Ending] = {}
        self._interrupts = Interrupts()
        self._cause: BaseException | None = None  # of the latest night with status 1

    def run(self, on_night: OnNight = lambda date, ending: ending) -> Ending:
        """Run each date, and give the ending of them all. Raise a fault that they all share."""
        self._refuse_same_rows()
        self._prepare()
        halt = None
        try:
            with self._interrupts:
                halt = self._run_dates(on_night)
        except KeyboardInterrupt as interrupt:
            halt, self._cause = "the run was interrupted", interrupt
        for date in self._dates:
            if date not in self._nights:
                self._nights[date] = on_night(date, Ending(FAILED, error=f"Not run, as {halt}."))
        return backfill_result.of(self._nights)._replace(cause=self._cause)

    def _refuse_same_rows(self) -> None:
        """Refuse to publish one set of rows as if it had been the input on each of the dates."""
        is_dated = _is_dated(self._options.input.path) or _is_dated(self._options.where)
        if len(self._dates) > 1 and not is_dated:
            raise InputError(
                f"Neither the input nor `where=` holds {RUN_DATE}, so the same rows would be "
                f"published under all {len(self._dates):,} dates.\nChoose each date's rows, with a "
                f"path such as feed/{RUN_DATE} or a condition such as day = '{RUN_DATE}'."
            )

    def _prepare(self) -> None:
        """Open the models that every date uses, check the options against them, and start Spark."""
        options = self._options
        drift.parse_gates(options.gate, self._given_models)
        lasting = {
            name: given for name, given in self._given_models.items() if not _is_dated(given)
        }
        with JobSession(self._start) as session:
            models = session.open_models(lasting)
        for name, given in lasting.items():
            if isinstance(given, str):
                self._opened[given] = models[name]
        if len(lasting) == len(self._given_models):
            drift.gates_for(model_set(models, options, adds_model_id=True), options.gate)
        self._start()

    def _run_dates(self, on_night: OnNight) -> str | None:
        """Run the dates in order. If the rest cannot be run, say why."""
        for number, date in enumerate(self._dates, 1):
            _log.info("Date %d of %d: %s", number, len(self._dates), date)
            ending = self._attempt_night(date)
            if number == 1 and self._is_fault_of_every_date(ending):
                raise InputError(str(ending.error)) from ending.cause
            # An error's traceback holds on to all of its night.
            night = self._nights[date] = on_night(date, ending)._replace(cause=None)
            if night.error:
                _log.warning("%s has status %d: %s", date, night.status, first_line(night.error))
            if ending.status == FAILED:
                self._cause = ending.cause
            self._interrupts.release()
            if ending.cause and self._has_lost_session(ending.cause):
                return "the Spark session was lost"
        return None

    def _attempt_night(self, date: str) -> Ending:
        """Run one date. From its commit on, an interrupt waits until its ending is recorded."""
        try:
            ending = attempt(partial(self._publish, date))
        except KeyboardInterrupt:
            self._interrupts.have_come = True
            ending = Ending(FAILED)
        self._interrupts.hold()
        if self._interrupts.have_come and not ending.result:
            return Ending(FAILED, error="Interrupted before it was done.")
        return ending

    def _publish(self, date: str) -> Result:
        """Do what `score` does for one date, and leave the session's settings as they were."""
        options = with_run_date(replace(self._options, run_date=date), date)
        given_models = fill(self._given_models, date, "model")
        with JobSession(self._start, self._opened) as session:
            return score.publish(session, given_models, self._frame, options, self._interrupts.hold)

    def _is_fault_of_every_date(self, ending: Ending) -> bool:
        """Whether a date's bad input or output is refused in the same words with no date at all."""
        if ending.status != BAD_INPUT:
            return False
        return attempt(self._open_undated_tables).error == ending.error

    def _open_undated_tables(self) -> Ending:
        """Open the output and the input, if their paths hold no date, and choose no rows."""
        options = replace(self._options, where="false")
        with JobSession(self._start) as session:
            if not _is_dated(options.output.path):
                target = reading.location_of(options.output, "output")
                with closing(open_output(session.spark, target, _UNUSED_DATE)) as output:
                    output.refuse_unless_free([], replace=True)
            if self._frame is None and not _is_dated(options.input.path):
                reading.read_input(session, options, ExpectedColumns())
        return Ending(DONE)

    def _has_lost_session(self, error: BaseException) -> bool:
        """Whether the session, after this error, can no longer run even the smallest job."""
        try:
            return has_lost_server(error) or not self._start().range(1).collect()
        except Exception:  # whose class depends on the kind of session, and on how it ended
            return True


def in_callers_session(
    table: object, given_models: Mapping[str, ModelParts | str], options: ScoreOptions
) -> dict[str, object]:
    """Run a backfill on the caller's session, and give its result.

    If any date is not published, raise what a single date of the run's status raises. That error's
    `summary` is the result.
    """
    spark, frame, options = score.callers_input(table, options)
    summary: dict[str, object] = {}
    try:
        with on_callers_session(spark):
            ending = Backfill(lambda: spark, given_models, frame, options).run()
            summary = dict(ending.result.data if ending.result else {})
            _raise_unless_done(ending, summary)
    except BaseException as error:  # also one from restoring the settings of a dead session
        if summary:
            vars(error)["summary"] = summary
        raise
    return summary


def _raise_unless_done(ending: Ending, summary: Mapping[str, object]) -> None:
    """Raise an interrupt, or the error behind status 1, as it is; or else that of status 2 or 3."""
    if ending.cause:
        ending.cause.add_note(ending.error or "Every date was published.")
        raise ending.cause
    if ending.status == GATE_FAILED:
        raise GateError(str(ending.error), summary)
    if ending.error:
        raise InputError(ending.error)


def _is_dated(value: object) -> bool:
    """Whether a path or a condition differs from date to date."""
    return isinstance(value, str) and RUN_DATE in value
