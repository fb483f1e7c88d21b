"""`leafcal history`."""

import logging

from calibration import storage
from calibration.cli.commands import common
from calibration.display import Page, Result
from calibration.errors import InputError, listed
from calibration.monitoring.history import nights
from calibration.report import check_folder
from calibration.report import history as pages
from calibration.settings.commands import Settings
from calibration.settings.gathering import required
from calibration.tables.publish import summaries

_log = logging.getLogger("leafcal")


def history(settings: Settings) -> Result:
    folder, scores = required(settings.report, "report"), common.location(settings.input, "input")
    check_folder(common.reach(folder, settings))
    by_date, place = summaries.by_date(common.spark(settings), scores)
    common.refuse_overlap([folder], [place], may_hide=False)
    if not by_date:
        raise InputError(
            f"{scores.path} holds no scores by run date.\n"
            "Give --input the output of runs of score that had --run-date."
        )
    if expired := sorted(date for date, summary in by_date.items() if not summary):
        _log.warning("These dates' summaries have expired or are missing: %s", listed(expired, 30))
    table = nights({date: summary for date, summary in by_date.items() if summary})
    with storage.writing_folder(folder, pages.files(table, expired)):
        pass
    page = storage.join(folder, "history.html")
    _log.info("Wrote %s", page)
    data = {"dates": table["run_date"].unique().tolist(), "expired": expired, "report": page}
    return Result(data, Page("leafcal history", ["\n".join(pages.headline(table))]))
