"""`history`: the nights of a dated output."""

import logging
import os

import pandas as pd

from calibration import storage
from calibration.classic.session import paths_are_local
from calibration.cli.gathering import required
from calibration.display import Page, Result
from calibration.errors import InputError, listed, option
from calibration.jobs.reading import Job, location_of
from calibration.report import check_folder
from calibration.report import history as pages
from calibration.report.history import nights
from calibration.tables.location import table_name
from calibration.tables.publish import summaries

_HEAD_BYTES = 2**12
_log = logging.getLogger("leafcal")


def run(job: Job) -> Result:
    folder = required(job.settings.report, "report")
    check_folder(job.reach(folder))
    _refuse_other_files(folder)
    table, expired, place = nights_of(job, may_be_local=paths_are_local(job.settings.spark))
    storage.refuse_overlap([folder], [place.removeprefix("file:")], may_hide=False)
    storage.write_folder(folder, pages.files(table, expired))
    page = storage.join(folder, "history.html")
    _log.info("Wrote %s, on the scores in %s", page, place)
    data = {
        "dates": table["run_date"].unique().tolist(),
        "stopped": table.loc[table["status"] == "stopped", "run_date"].unique().tolist(),
        "expired": expired,
        "report": page,
    }
    return Result(data, Page("leafcal history", ["\n".join(pages.headline(table))]))


def _refuse_other_files(folder: str) -> None:
    """Refuse to replace a file of the user's own that has the name of one of the history's."""
    for name, mark in pages.MARKS_OF_FILES.items():
        path = storage.join(folder, name)
        if storage.exists(path) and mark not in storage.head(path, _HEAD_BYTES):
            raise InputError(
                f"{path} is not leafcal's, and the history would replace it.\n"
                "Choose another folder, or remove that file."
            )


def nights_of(job: Job, *, may_be_local: bool) -> tuple[pd.DataFrame, list[str], str]:
    """Also give the dates whose summaries are gone, and the output's folder.

    With `may_be_local`, a plain folder on this machine is read without a session.
    """
    scores = location_of(job.settings.input, "input")
    place = storage.local_path(scores.path)
    is_local = may_be_local and not (storage.is_remote(scores.path) or table_name(scores.path))
    if is_local and not os.path.isdir(f"{place}/_delta_log"):
        by_date = summaries.of_folder(place)
    else:
        by_date, place = summaries.by_date(job.spark, scores)
    by_date = summaries.stopped(place) | by_date
    if not by_date:
        raise InputError(
            f"There are no scores by run date at {scores.path}.\n"
            f"Name the output of runs that had {option('run-date')}."
        )
    if expired := sorted(date for date, summary in by_date.items() if not summary):
        _log.warning("These dates' summaries have expired or are missing: %s", listed(expired, 30))
    return nights({date: one for date, one in by_date.items() if one}), expired, place
