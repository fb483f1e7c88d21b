"""Take a job from its flags to its outcome: gather the settings, start Spark if asked, and run."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from pyspark.sql import SparkSession

from calibration import limits, sessions, storage
from calibration.classic import session
from calibration.cli import yaml_file
from calibration.cli.commands import JOBS
from calibration.cli.console import Console
from calibration.cli.gathering import Settings
from calibration.cli.result_file import ResultFile
from calibration.display import Result
from calibration.errors import InputError
from calibration.jobs import score, train
from calibration.jobs.backfill import Backfill
from calibration.jobs.endings import Ending
from calibration.jobs.session import JobSession
from calibration.settings.declaring import RUN_DATE

# The keys of what a run reads or writes, apart from its report and its result.
_PATH_KEYS = ("input.path", "label_input.path", "output.path", "model", "from", "forest_file")


class JobRun:
    """One run of a command in `JOBS`. `misuse` is what the parser found wrong with its flags."""

    def __init__(
        self, name: str, flags: Mapping[str, Any], console: Console, misuse: str | None = None
    ) -> None:
        self._job = JOBS[name]
        self._console = console
        self._misuse = misuse
        self._flags = dict(flags)
        self._config: str | None = self._flags.pop("config", None)
        self._assignments: list[str] = self._flags.pop("set", [])
        self._settings = Settings({}, [], {})
        # Those yet to be written: the whole run's under None, or else one for each date.
        self._result_files: dict[str | None, ResultFile] = {}
        self._spark = cache(self._start_spark)

    def run(self) -> Ending:
        """Run the job, and write how it ended to `--result`."""
        ending = self._console.attempt(self._run_job)
        for result_file in self._result_files.values():
            result_file.write(ending)
        return ending

    def _run_job(self) -> Result | Ending:
        """Gather and check the settings, and run the job. Any fault is raised."""
        self._gather({})
        try:
            if self._config:
                self._gather(self._read_config(self._config))
        finally:
            self._claim_result_files()
        if self._misuse:
            raise InputError(self._misuse)
        options = self._settings.options(self._job.options)
        if isinstance(options, train.TrainOptions):
            options.refuse_report_without_holdout(self._flags)
        if self._settings.dates:  # which only the options of score let pass
            backfill = Backfill(self._spark, score.model_paths(options), None, options)
            return backfill.run(self._end_night)._replace(cause=None)
        with JobSession(self._spark) as job_session:
            return self._job.run(options, job_session)

    def _end_night(self, run_date: str, ending: Ending) -> Ending:
        """Word how one date of a range has ended, and write that to any `--result` of its own."""
        ending = self._console.worded(ending)
        if run_date in self._result_files:
            self._result_files.pop(run_date).write(ending)
        return ending

    def _gather(self, file: Mapping[str, object]) -> None:
        """Merge a settings file's content with `--set` and the flags, and note the secrets."""
        self._settings = Settings(file, self._assignments, self._flags)
        self._console.secrets.add(self._settings.values)

    def _read_config(self, path: str) -> dict[str, object]:
        """Read the settings file. For a classic session, a remote one launches the JVM."""
        of_spark = self._settings.texts_under("spark")
        if storage.is_remote(path) and sessions.will_be_classic(of_spark):
            # The JVM must run before this file can be read, so its own settings cannot be there.
            session.start_jvm(of_spark, verbose=self._is_verbose)
        return yaml_file.read(storage.read(path, "settings file", limits.SETTINGS_BYTES), path)

    @property
    def _is_verbose(self) -> bool:
        return str(self._settings.values.get("verbose")).lower() == "true"

    def _start_spark(self) -> SparkSession:
        """Start or borrow a session, which the console keeps open until the command ends."""
        names_table = any(self._settings.text(key).startswith("table:") for key in _PATH_KEYS)
        spark = self._console.enter_context(
            sessions.for_command(
                self._settings.texts_under("spark"), catalog=names_table, verbose=self._is_verbose
            )
        )
        self._console.secrets.add(session.secret_settings())
        self._console.tasks_done = session.tasks_done
        return spark

    def _claim_result_files(self) -> None:
        """Delete an earlier `--result`, and check that this run can write there.

        In a backfill, a path that holds `{run_date}` stands for a file for each date.
        """
        settings = self._settings
        path = settings.text("result")
        if not path or not hasattr(self._job.options(), "result"):
            return
        session.refuse_if_temporary("result", path)
        if storage.is_remote(path):
            self._spark()
        dates = settings.dates if self._job.options is score.ScoreOptions else []
        if dates and RUN_DATE in str(settings.values["result"]):
            for date in dates:
                own_path = settings.text("result", date)
                self._result_files[date] = ResultFile(own_path, self._paths_used(date))
            return
        used = set(self._paths_used(None))
        for date in dates:
            used.update(self._paths_used(date))
        self._result_files[None] = ResultFile(path, sorted(used))

    def _paths_used(self, run_date: str | None) -> list[str]:
        """List the files and folders that the run reads or writes, on one date of any range."""
        keys = [*_PATH_KEYS, *self._settings.texts_under("models")]
        used = [self._config, *(self._settings.text(key, run_date) for key in keys)]
        report = self._settings.text("report", run_date)
        if report:
            from calibration.report import files_in  # which is slow to import

            used += files_in(report)
        return [location for location in used if location]


def reach_stores(arguments: Iterable[object]) -> None:
    """Launch a JVM, but no session, if any argument is a URI that needs Hadoop's file systems."""
    has_uri = any(isinstance(value, str) and storage.is_remote(value) for value in arguments)
    if has_uri and sessions.will_be_classic({}):
        session.start_jvm({}, verbose=False)
