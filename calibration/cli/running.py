"""From a command's flags to its job, and from the job's outcome to `--result`.

`inspect` and `export` have no job. On a local disk they need neither Java nor Spark.
"""

import json
import logging
import os
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from itertools import accumulate, chain
from typing import TYPE_CHECKING, Any

from calibration import limits, storage
from calibration.cli import yaml_file
from calibration.cli.console import Console, Outcome
from calibration.cli.gathering import gather, readable
from calibration.display import Page, Result
from calibration.errors import InputError, first_line, hidden_in_uris
from calibration.model import load, parts_of
from calibration.parts.description import model_page
from calibration.settings.commands import Settings
from calibration.settings.declaring import FITTING, READING
from calibration.storage.access import Access

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_JOBS = {
    "train": ("train", "train"),
    "calibrate": ("train", "calibrate"),
    "score": ("publish", "run"),
    "evaluate": ("evaluate", "run"),
    "history": ("history", "run"),
}
_PLACES = (
    "input.path",
    "label_input.path",
    "output.path",
    "model",
    "from",
    "forest_file",
    "config",
)
_SMALL_BYTES = 2**23
_RESULT_BYTES = 2**28
_log = logging.getLogger("leafcal")


class Command:
    """One run of a command that takes settings. `misuse` is what the parser found wrong with it."""

    def __init__(
        self, name: str, flags: Mapping[str, Any], console: Console, misuse: str | None = None
    ) -> None:
        self._name, self._console, self._misuse = name, console, misuse
        self._flags = {key: value for key, value in flags.items() if key not in ("config", "set")}
        self._config, self._assignments = flags.get("config"), flags.get("set", [])
        # What can be told even of settings that are at fault.
        self._known = readable({}, self._assignments, self._flags)
        self._result_path: str | None = None
        self._result_access: Access | None = None
        self._spark = cache(self._start_spark)

    def run(self) -> Outcome:
        outcome = self._console.attempt(self.job_result)
        if self._result_path:
            data = outcome.result.data if outcome.result else {}
            text = json.dumps({"status": outcome.status, "error": outcome.error} | data, indent=2)
            try:
                content = hidden_in_uris(text).encode()
                storage.write(self._result_path, content, access=self._result_access)
            except (InputError, OSError) as error:
                _log.warning("The result was not written: %s", first_line(error))
        return outcome

    def job_result(self) -> Result:
        file = {}
        try:
            file = self._settings_file()
        finally:
            self._known = readable(file, self._assignments, self._flags)
            self._console.secrets.add(self._known)
            self._clear_result()
        if self._misuse:
            raise InputError(self._misuse)
        settings = gather(file, self._assignments, self._flags, self._name)
        if self._name == "train":
            _refuse_report_without_holdout(settings, self._flags)
        _refuse_files_that_would_vanish(settings, self._name)
        from calibration.jobs.reading import Job

        module, function = _JOBS[self._name]
        with Job(settings, self._spark) as job:
            return getattr(import_module(f"calibration.jobs.{module}"), function)(job)

    @property
    def _spark_settings(self) -> dict[str, str]:
        return {key: value for key, value in self._known.items() if key.startswith("spark.")}

    @property
    def _is_verbose(self) -> bool:
        return bool(self._flags.get("verbose")) or self._known.get("verbose", "").lower() == "true"

    def _settings_file(self) -> dict[str, Any]:
        if not self._config:
            return {}
        if storage.is_remote(self._config):
            from calibration.classic import session

            # The JVM must run before this file can be read, so its own settings cannot be there.
            self._console.secrets.add(self._known)
            session.start_jvm(self._spark_settings, verbose=self._is_verbose)
        content = storage.read(self._config, "settings file", limits.SETTINGS_BYTES)
        return yaml_file.read(content, self._config)

    def _start_spark(self) -> "SparkSession":
        from calibration.classic import session

        tables = [self._known.get(f"{key}.path") for key in ("input", "label_input")]
        if tables[0] and all(map(_is_small, filter(None, tables))):
            session.start_jvm(self._spark_settings, verbose=self._is_verbose, has_few_rows=True)
        catalog = any(self._known.get(key, "").startswith("table:") for key in _PLACES)
        running = self._console.enter_context(
            session.for_command(self._spark_settings, catalog=catalog, verbose=self._is_verbose)
        )
        self._console.secrets.add(session.secret_settings())
        self._console.tasks_done = session.tasks_done
        return running

    def _clear_result(self) -> None:
        """Remove an earlier run's, and make sure that this run's can be written."""
        path = self._known.get("result")
        if not path or "{run_date}" in path or self._name == "history":
            return
        if storage.is_remote(path):
            self._spark()
        from calibration.report import files_in

        known = self._known | {"config": self._config or ""}
        used = [known[key] for key in known if key in _PLACES or key.startswith("models.")]
        used += files_in(known["report"]) if known.get("report") else []
        storage.refuse_overlap([path], filter(None, used), may_hide=False)
        with storage.staged(path, b""):
            if storage.exists(path) and not _is_result(path):
                raise InputError(
                    f"--result {path} would replace a file that is not an earlier result.\n"
                    "Choose another path, or remove that file."
                )
            self._result_access = storage.access_of(path)
            storage.delete(path)
        self._result_path = path


def _is_result(path: str) -> bool:
    """Whether a file holds an earlier run's result, or nothing, as one from mktemp does."""
    try:
        held = json.loads(storage.read(path, "result", _RESULT_BYTES).strip() or "{}")
    except ValueError:  # also where it is too long
        return False
    if not isinstance(held, dict):
        return False
    return not held or (held.get("status") in range(4) and "error" in held)


def _is_small(path: str) -> bool:
    """Whether a table is on this machine, and so small that starting Spark is most of its job."""
    if not os.path.exists(path):
        return False
    inside = (os.path.join(folder, name) for folder, _, files in os.walk(path) for name in files)
    sizes = map(os.path.getsize, filter(os.path.exists, chain([path], inside)))
    return all(total < _SMALL_BYTES for total in accumulate(sizes))


def _refuse_report_without_holdout(settings: Settings, flags: Mapping[str, Any]) -> None:
    """`train` passes over these keys, which may be `evaluate`'s. As flags they ask for a report."""
    asked = [
        name for name in ("report", *vars(settings.reporting)) if name in flags.keys() - {"grades"}
    ]
    if asked and not (settings.holdout.is_asked_for and settings.report):
        raise InputError(
            f"--{asked[0]} is for a report on rows that the model has not seen.\n"
            "Give --report with --holdout 0.3, or with --holdout-where."
        )


def _refuse_files_that_would_vanish(settings: Settings, command: str) -> None:
    """In cluster mode the driver's folder is a container's. Its node's disks may be shared ones."""
    from calibration.classic import session

    written = {"result": settings.result if command in READING else None}
    if command in FITTING:
        written["model"] = settings.model
    if command in ("evaluate", "history") or (command == "train" and settings.holdout.is_asked_for):
        written["report"] = settings.report
    for flag, path in written.items():
        if not path or ":/" in path or not session.driver_is_in_cluster():
            continue
        if not path.startswith("/"):
            raise InputError(
                f"The driver runs inside the cluster, so --{flag} {path} would be deleted with "
                "its container.\nGive a URI, such as hdfs:///..."
            )
        _log.warning("--%s %s is on the disk of the driver's node, and not on HDFS", flag, path)


def inspect(path: str) -> Result:
    _reach(path)
    model = load(path)
    return Result(model.describe(), model_page(parts_of(model)))


def export(path: str, format: str, output: str, **options: Any) -> Result:
    _reach(path, output)
    if f"{storage.as_uri(path)}/".startswith(f"{storage.as_uri(output)}/"):
        raise InputError(f"The output {output} would replace the model.\nChoose another path.")
    model = load(path)
    model.export(output, format=format, **options)
    _log.info("Exported model %s to %s", model.model_id, output)
    data = {"model_id": model.model_id, "format": format, "output": output}
    return Result(data, Page(f"Exported model {model.model_id} to {output}", []))


def _reach(*paths: str) -> None:
    if any(map(storage.is_remote, paths)):
        from calibration.classic import session

        session.start_jvm({}, verbose=False)
