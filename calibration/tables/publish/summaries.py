"""The summaries of a dated output, and those of the nights that a gate stopped."""

import json
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeAlias

from pyspark.sql import SparkSession

from calibration import names, storage
from calibration.errors import InputError
from calibration.spark.columns import named, quoted
from calibration.tables import catalog, connectors
from calibration.tables.location import Location, table_name
from calibration.tables.publish import ownership
from calibration.tables.publish.output import Summary

StoredSummary: TypeAlias = dict[str, Any]  # the JSON that this or an earlier release wrote
Summaries: TypeAlias = dict[str, StoredSummary | None]  # by run date; None where it is gone
_PARTITION = r"run_date=(\d{4}-\d\d-\d\d)"
MOST_BYTES = 2**26


def by_date(session: SparkSession, location: Location) -> tuple[Summaries, str]:
    """Read an output's summaries by run date, and give them with the output's folder.

    It raises if the output names a table that does not exist.
    """
    name = table_name(location.path)
    if name:
        kind, table = catalog.provider_of(session, name), catalog.quoted(name)
        folder = catalog.location_of(session, table) if kind else None
    else:
        folder = storage.resolved(location.path)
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
    if kind == "delta":
        texts, paths = _delta_commits(session, table)
    else:
        texts, paths = _iceberg_commits(session, table)
    return _latest_by_date(texts, _dates_with_rows(session, table, paths)), folder


def published(session: SparkSession, location: Location) -> Summaries:
    """Read an output's summaries by run date. A table that is yet to be made has none."""
    name = table_name(location.path)
    if name and catalog.provider_of(session, name) is None:
        return {}
    return by_date(session, location)[0]


def of_folder(folder: str) -> Summaries:
    """Give the summaries of a plain folder's dates. On this machine's disks it needs no JVM."""

    def read(date: str) -> StoredSummary | None:
        path = f"{folder}/run_date={date}/{ownership.SUMMARY}"
        return _read(path) if storage.exists(path) else None

    if not storage.is_folder(folder):
        return {}
    partitions = [re.fullmatch(_PARTITION, name) for name in storage.names_in(folder)]
    dates = [partition[1] for partition in partitions if partition]
    with ThreadPoolExecutor(16) as pool:
        return dict(zip(dates, pool.map(read, dates), strict=True))


def parsed(text: str | bytes | None) -> StoredSummary | None:
    """Parse a summary. None for any other text, such as another writer may keep in a commit."""
    with suppress(ValueError):
        summary = json.loads(text or "")
        if isinstance(summary, dict) and {"rows", "model_id"} <= summary.keys():
            return summary
    return None


def _read(path: str) -> StoredSummary | None:
    """Read the summary in a file. None if the file holds something else."""
    return parsed(storage.read(path, "summary", MOST_BYTES))


def keep_stopped(folder: str, summary: Summary) -> None:
    """Keep the summary of a night that was not published, for the history of an output's folder."""
    beside, inside = _homes_of_stopped(folder)
    home = inside if storage.is_folder(folder.removeprefix("file:")) else beside
    storage.write(f"{home}/{summary['run_date']}.json", json.dumps(dict(summary)).encode())


def forget_stopped(folder: str, run_date: str) -> None:
    """Remove the summary of a stopped night, if there is one."""
    for home in _homes_of_stopped(folder):
        storage.delete(f"{home}/{run_date}.json")
        with suppress(OSError):
            os.rmdir(home)  # if it is local, and now empty


def stopped(folder: str) -> Summaries:
    """Give the summaries of the nights that were stopped, for an output's folder."""
    if storage.is_remote(folder) and not storage.has_connector(folder):
        return {}  # as where only Iceberg's own client reaches the table
    nights = {}
    for home in filter(storage.is_folder, _homes_of_stopped(folder)):
        for name in storage.names_in(home):
            if re.fullmatch(r"[-\d]{10}\.json", name):
                nights[name.removesuffix(".json")] = _read(f"{home}/{name}")
    return nights


def _homes_of_stopped(folder: str) -> tuple[str, str]:
    """Name the hidden folders of stopped nights: beside an output until it exists, then inside."""
    parent, _, name = folder.removeprefix("file:").rpartition("/")
    return f"{parent}/.{name}{ownership.STOPPED}", f"{parent}/{name}/{ownership.STOPPED}"


def _delta_commits(session: SparkSession, table: str) -> tuple[list[str | None], list[str]]:
    """Give the `userMetadata` of a Delta table's commits, oldest first, and its files' paths.

    Commits that a RESTORE has undone are left out.
    """
    history = session.sql(f"DESCRIBE HISTORY {table}")
    commits = history.select("version", "operation", "operationParameters", "userMetadata")
    newest_first = sorted(commits.collect(), key=lambda commit: -commit["version"])
    texts, restored = [], None
    for version, operation, parameters, text in newest_first:
        if restored is not None and version > restored:
            continue  # a later RESTORE undid this commit
        if operation == "RESTORE":
            restored = int(parameters.get("version") or -1)
        texts.append(text)
    return texts[::-1], session.table(table).inputFiles()


def _iceberg_commits(session: SparkSession, table: str) -> tuple[list[str | None], list[str]]:
    """Give the summary in each of an Iceberg table's snapshots, oldest first, and its files."""
    session.catalog.refreshTable(table)
    current = session.table(f"{table}.history").where("is_current_ancestor").select("snapshot_id")
    snapshots = session.table(f"{table}.snapshots").join(current, "snapshot_id", "semi")
    properties = snapshots.sort("committed_at").select("summary").collect()
    files = session.table(f"{table}.data_files").select("file_path").collect()
    return [row["summary"].get("leafcal") for row in properties], [path for (path,) in files]


def _dates_with_rows(session: SparkSession, table: str, paths: Iterable[str]) -> set[str]:
    """Find a table's run dates in its files' paths, or by a scan if it is laid out otherwise."""
    dates_by_file = [re.findall(f"/{_PARTITION}/", path) for path in paths]
    if all(dates_by_file):
        return {dates[-1] for dates in dates_by_file}
    column = named("run_date").cast("date").cast("string")
    return {date for (date,) in session.table(table).select(column).dropna().distinct().collect()}


def _latest_by_date(oldest_first: Iterable[str | None], dates_with_rows: set[str]) -> Summaries:
    """Give each date's latest summary. A date whose rows have since been deleted is left out."""
    latest = {summary.get("run_date"): summary for summary in map(parsed, oldest_first) if summary}
    published_empty = {date for date, summary in latest.items() if date and not summary["rows"]}
    return {date: latest.get(date) for date in dates_with_rows | published_empty}
