"""The summaries of a dated output, and those of the nights that a gate stopped."""

import json
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from pyspark.sql import SparkSession

from calibration import names, storage
from calibration.classic.disk import resolved
from calibration.classic.hadoop import has_connector
from calibration.errors import InputError
from calibration.spark.columns import named, quoted
from calibration.tables import catalog, connectors
from calibration.tables.location import Location, table_name
from calibration.tables.publish import ownership

Summaries = dict[str, dict[str, Any] | None]  # by run date; None where the summary is gone
_PARTITION = r"run_date=(\d{4}-\d\d-\d\d)"
MOST_BYTES = 2**26


def by_date(session: SparkSession, location: Location) -> tuple[Summaries, str]:
    """Give the summaries of an output's published dates, and its folder."""
    if name := table_name(location.path):
        kind, table = catalog.provider_of(session, name), catalog.quoted(name)
        folder = catalog.location_of(session, table) if kind else None
    else:
        folder = resolved(location.path)
        kind = "delta" if connectors.is_delta_folder(folder) else None
        table = f"delta.{quoted(folder)}"
    if not folder:
        raise InputError(
            f"There are no scores at {location.path}.\nName the output of a nightly job."
        )
    if kind not in connectors.TABLE_FORMATS:
        return of_folder(folder.removeprefix("file:")), folder
    connectors.require(session, str(kind), location.path)
    if not names.has(session.table(table).columns, "run_date"):
        return {}, folder
    return (_of_delta if kind == "delta" else _of_iceberg)(session, table), folder


def published(session: SparkSession, location: Location) -> Summaries:
    """Give the same summaries, and none for a table that is yet to be made."""
    name = table_name(location.path)
    if name and catalog.provider_of(session, name) is None:
        return {}
    return by_date(session, location)[0]


def of_folder(folder: str) -> Summaries:
    """On this machine's disks it needs no JVM."""

    def read(date: str) -> dict[str, Any] | None:
        path = f"{folder}/run_date={date}/{ownership.SUMMARY}"
        return parsed(storage.read(path, "summary", MOST_BYTES)) if storage.exists(path) else None

    held = storage.names_in(folder) if storage.is_folder(folder) else []
    dates = [found[1] for name in held if (found := re.fullmatch(_PARTITION, name))]
    with ThreadPoolExecutor(16) as pool:
        return dict(zip(dates, pool.map(read, dates), strict=True))


def _stopped_folders(folder: str) -> tuple[str, str]:
    """Inside the output, where readers pass over it; or beside it, until there is one."""
    parent, _, name = (folder := folder.removeprefix("file:")).rpartition("/")
    return f"{folder}/{ownership.STOPPED}", f"{parent}/.{name}{ownership.STOPPED}"


def keep_stopped(folder: str, summary: dict[str, Any]) -> None:
    inside, beside = _stopped_folders(folder)
    home = inside if storage.is_folder(folder.removeprefix("file:")) else beside
    storage.write(f"{home}/{summary['run_date']}.json", json.dumps(summary).encode())


def forget_stopped(folder: str, run_date: str) -> None:
    for home in _stopped_folders(folder):
        storage.delete(f"{home}/{run_date}.json")
        with suppress(OSError):
            os.rmdir(home)  # if it is local, and now empty


def stopped(folder: str) -> Summaries:
    if storage.is_remote(folder) and not has_connector(folder):
        return {}  # as where only Iceberg's own client reaches the table
    return {
        name.removesuffix(".json"): parsed(storage.read(f"{home}/{name}", "summary", MOST_BYTES))
        for home in filter(storage.is_folder, _stopped_folders(folder)[::-1])
        for name in storage.names_in(home)
        if re.fullmatch(r"[-\d]{10}\.json", name)
    }


def _of_delta(session: SparkSession, table: str) -> Summaries:
    commits = session.sql(f"DESCRIBE HISTORY {table}").select(
        "version", "operation", "operationParameters", "userMetadata"
    )
    texts, restored = [], None
    for version, operation, parameters, text in sorted(commits.collect(), key=lambda row: -row[0]):
        if restored is not None and version > restored:
            continue  # a later RESTORE undid this commit
        if operation == "RESTORE":
            restored = int(parameters.get("version") or -1)
        texts.append(text)
    return _latest(reversed(texts), _dates(session, table, session.table(table).inputFiles()))


def _of_iceberg(session: SparkSession, table: str) -> Summaries:
    session.catalog.refreshTable(table)
    current = session.table(f"{table}.history").where("is_current_ancestor").select("snapshot_id")
    snapshots = session.table(f"{table}.snapshots").join(current, "snapshot_id", "semi")
    texts = (
        summary.get("leafcal")
        for (summary,) in snapshots.sort("committed_at").select("summary").collect()
    )
    paths = [path for (path,) in session.table(f"{table}.data_files").select("file_path").collect()]
    return _latest(texts, _dates(session, table, paths))


def _dates(session: SparkSession, table: str, paths: Iterable[str]) -> set[str]:
    """The files' folders name them, unless the table is laid out otherwise."""
    matches = [re.findall(f"/{_PARTITION}/", path) for path in paths]
    if all(matches):
        return {found[-1] for found in matches}
    column = named("run_date").cast("date").cast("string")
    return {date for (date,) in session.table(table).select(column).dropna().distinct().collect()}


def _latest(oldest_first: Iterable[str | None], dates: set[str]) -> Summaries:
    """A date whose rows have been deleted is left out, but not one that had none."""
    found = {summary.get("run_date"): summary for summary in map(parsed, oldest_first) if summary}
    empty = {date for date, summary in found.items() if date and not summary["rows"]}
    return {date: found.get(date) for date in dates | empty}


def parsed(text: str | bytes | None) -> dict[str, Any] | None:
    """Another writer may keep anything in a commit."""
    with suppress(ValueError):
        summary = json.loads(text or "")
        if isinstance(summary, dict) and {"rows", "model_id"} <= summary.keys():
            return summary
    return None
