"""`leafcal demo`: a model's life in brief, on a made-up table."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import Field

from calibration import sessions, storage
from calibration.cli.commands import JOBS
from calibration.cli.demo_table import customers, over_time
from calibration.cli.gathering import Settings
from calibration.display import Page, Result, figure, figures
from calibration.errors import InputError, listed
from calibration.jobs.session import JobSession
from calibration.settings.declaring import Flag, declare

_MARKER = ".leafcal-demo"
_TABLES = ("last_year.parquet", "this_year.parquet", "in_cents.parquet")
_FILES = (*_TABLES, "churn.model", "scores", "report")
_TUTORIALS_FILES = ("snapshots.parquet", "cancellations.csv")
_MOST_IN_A_SNAPSHOT = 5_000
# Balancing the classes is the usual way in which a forest comes to rank well and still mislead.
_FOREST = {"params": {"is_unbalance": "true", "n_estimators": "100"}}
_GRADES = "A=0.02,B=0.05,C=0.1,D=0.25,E=1"
_FIGURES = ("mean_prediction", "base_rate", "ece", "log_loss", "brier", "auc")
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class DemoOptions:
    """The options of `leafcal demo`."""

    dir: str = declare("leafcal-demo", Flag("DIR", "Where to write."))
    rows: Annotated[int, Field(ge=200, le=20_000_000)] = declare(
        60_000,
        Flag("N", "Customers to make: half train, half are scored."),
        advice="Give from 200 to 20,000,000",
    )


def run(options: DemoOptions) -> Result:
    """Train a model, score with it, have a broken feed stopped, and write a report."""
    folder = Path(options.dir).absolute()
    last_year, this_year, in_cents, model, scores, report = (str(folder / name) for name in _FILES)

    with sessions.for_command({}, catalog=False, verbose=False) as spark:
        _make_tables(folder, options.rows)

        def job(name: str, table: str, **keys: object) -> Result:
            settings = Settings({}, [], {"input": f"file:{table}", "model": model, **keys})
            with JobSession(lambda: spark) as job_session:
                return JOBS[name].run(settings.options(JOBS[name].options), job_session)

        job("train", last_year, label="churned", id="customer_id", forest=_FOREST, overwrite=True)
        job("score", this_year, output=f"file:{scores}", grades=_GRADES, reasons=3)
        _log.info("Trying a feed that is broken on purpose, which a check should stop")
        logging.disable(logging.WARNING)  # nothing has really gone wrong
        try:
            # This feed has only a large table's first rows, which is not the fault to be shown.
            stopped = job("score", in_cents, output=f"file:{scores}", accept="partial")
        finally:
            logging.disable(logging.NOTSET)
        judged = job("evaluate", this_year, report=report, by="plan", grades=_GRADES, search=True)
    return _result(judged.data, "\n".join(stopped.failed_gates), model, scores, report)


def _result(metrics: Mapping[str, Any], alarm: str, model: str, scores: str, report: str) -> Result:
    """Set the figures before calibration beside those after it, and say where the files are."""
    before = {name: metrics["columns"]["score"][name] for name in _FIGURES}
    after = {name: metrics["columns"]["probability"][name] for name in _FIGURES}
    picture = storage.join(report, "reliability.png")
    _log.info("ECE is %s before and %s after", figure(before["ece"]), figure(after["ece"]))
    _log.info("The picture is %s", picture)
    paths = {"picture": picture, "report": storage.join(report, "report.html"), "scores": scores}
    page = Page(
        f"A class-weighted LightGBM on {metrics['rows']:,} customers that it has not seen",
        [
            figures({"before (score)": before, "after (probability)": after}),
            _likeliest_to_leave(scores),
            f"Then a feed came with its fees in cents.\n{alarm}",
            "\n".join(f"The {name}: {path}" for name, path in paths.items()),
        ],
    )
    return Result({"before": before, "after": after, "alarm": alarm, "model": model, **paths}, page)


def _make_tables(folder: Path, rows: int) -> None:
    """Write its tables and the tutorial's, unless that would replace files that it did not make."""
    taken = [name for name in (*_FILES, *_TUTORIALS_FILES) if (folder / name).exists()]
    if taken and not (folder / _MARKER).exists():
        raise InputError(f"{folder} already holds {listed(taken)}.\nChoose another with --dir.")
    _log.info("Making %s customers in %s", f"{rows:,}", folder)
    storage.write(folder / _MARKER, b"")
    table = customers(rows)
    last_year, this_year = table[: rows // 2], table[rows // 2 :]
    in_cents = this_year[:100_000].assign(monthly_fee=lambda feed: 100 * feed["monthly_fee"])
    for name, content in zip(_TABLES, (last_year, this_year, in_cents), strict=True):
        storage.write(folder / name, content.to_parquet(index=False))

    snapshots, cancellations = over_time(min(rows // 2, _MOST_IN_A_SNAPSHOT))
    snapshots_file, cancellations_file = _TUTORIALS_FILES
    storage.write(folder / snapshots_file, snapshots.to_parquet(index=False))
    storage.write(folder / cancellations_file, cancellations.to_csv(index=False).encode())


def _likeliest_to_leave(scores: str) -> pd.DataFrame:
    """Read the three customers with the highest probability, as a table to print."""
    shown = ["customer_id", "probability", "grade", "reason_1", "reason_2", "reason_3"]
    rows = pd.read_parquet(scores, columns=shown).nlargest(3, "probability")
    rows = rows.assign(probability=rows["probability"].map(figure)).fillna("")
    return rows.set_index("customer_id").rename_axis(index=None, columns="likeliest to leave")
