"""`leafcal demo`: a model's life in brief, on a made-up table."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from calibration import storage
from calibration.classic import launch
from calibration.cli.console import Console
from calibration.cli.demo_table import customers
from calibration.cli.running import Command
from calibration.display import Page, Result, figure, figures
from calibration.errors import InputError, listed

_MARKER = ".leafcal-demo"
_TABLES = ("last_year.parquet", "this_year.parquet", "in_cents.parquet")
_FILES = (*_TABLES, "churn.model", "scores", "report")
# Balancing the classes is the usual way in which a forest comes to rank well and still mislead.
_FOREST = {"params": {"is_unbalance": "true", "n_estimators": "100"}}
_GRADES = "A=0.02,B=0.05,C=0.1,D=0.25,E=1"
_FIGURES = ("mean_prediction", "base_rate", "ece", "log_loss", "brier", "auc")
_log = logging.getLogger("leafcal")


def demo(folder: Path, rows: int, console: Console) -> Result:
    launch.require_java()
    folder = folder.absolute()
    _make_tables(folder, rows)
    last_year, this_year, in_cents, model, scores, report = (str(folder / name) for name in _FILES)

    def run(command: str, table: str, **keys: Any) -> Result:
        return Command(
            command, {"input": f"file:{table}", "model": model, **keys}, console
        ).job_result()

    run("train", last_year, label="churned", id="customer_id", forest=_FOREST, overwrite=True)
    run("score", this_year, output=f"file:{scores}", grades=_GRADES, reasons=3)
    _log.info("Trying a feed that is broken on purpose, which a check should stop")
    logging.disable(logging.WARNING)  # nothing has really gone wrong
    try:
        # Of a large table this feed has only the first rows, which is not the fault to be shown.
        broken_night = run("score", in_cents, output=f"file:{scores}", accept="partial")
    finally:
        logging.disable(logging.NOTSET)
    alarm = "\n".join(broken_night.failed_gates)
    metrics = run("evaluate", this_year, report=report, by="plan", grades=_GRADES, search=True).data

    before, after = ({key: found[key] for key in _FIGURES} for found in metrics["columns"].values())
    picture = storage.join(report, "reliability.png")
    _log.info("ECE is %s before and %s after", figure(before["ece"]), figure(after["ece"]))
    _log.info("The picture is %s", picture)
    places = {"picture": picture, "report": storage.join(report, "report.html"), "scores": scores}
    page = Page(
        f"A class-weighted LightGBM on {metrics['rows']:,} customers that it has not seen",
        [
            figures({"before (score)": before, "after (probability)": after}),
            _likeliest(scores),
            f"Then a feed came with its fees in cents.\n{alarm}",
            "\n".join(f"The {name}: {path}" for name, path in places.items()),
        ],
    )
    data = {"before": before, "after": after, "alarm": alarm, "model": model, **places}
    return Result(data, page)


def _make_tables(folder: Path, rows: int) -> None:
    taken = [name for name in _FILES if (folder / name).exists()]
    if taken and not (folder / _MARKER).exists():
        raise InputError(f"{folder} already holds {listed(taken)}.\nChoose another with --dir.")
    _log.info("Making %s customers in %s", f"{rows:,}", folder)
    storage.write(folder / _MARKER, b"")
    table = customers(rows)
    last_year, this_year = table[: rows // 2], table[rows // 2 :]
    in_cents = this_year[:100_000].assign(monthly_fee=lambda feed: 100 * feed["monthly_fee"])
    for name, content in zip(_TABLES, (last_year, this_year, in_cents), strict=True):
        storage.write(folder / name, content.to_parquet(index=False))


def _likeliest(scores: str) -> pd.DataFrame:
    shown = ["customer_id", "probability", "grade", "reason_1", "reason_2", "reason_3"]
    rows = pd.read_parquet(scores, columns=shown).nlargest(3, "probability")
    rows = rows.assign(probability=rows["probability"].map(figure)).fillna("")
    return rows.set_index("customer_id").rename_axis(index=None, columns="likeliest to leave")
