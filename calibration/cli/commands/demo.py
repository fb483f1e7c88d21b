"""`leafcal demo`: the three main commands, on a made-up table."""

import logging
from pathlib import Path

from calibration import storage
from calibration.cli.commands import evaluate, score, train
from calibration.cli.demo_table import customers
from calibration.cli.settings import gather
from calibration.display import Page, Result, figure, figures
from calibration.errors import InputError, listed
from calibration.spark import jvm

_MARKER = ".leafcal-demo"
_FILES = ("last_year.parquet", "this_year.parquet", "churn.model", "scores", "report")
# Balancing the classes is the usual way in which a forest comes to rank well and still mislead.
_FOREST = {"params": {"is_unbalance": "true", "n_estimators": "100"}}
_log = logging.getLogger("leafcal")


def demo(folder: Path, rows: int) -> Result:
    jvm.require_java()
    folder = folder.absolute()
    last_year, this_year, model, scores, report = (str(folder / name) for name in _FILES)
    taken = [name for name in _FILES if (folder / name).exists()]
    if taken and not (folder / _MARKER).exists():
        raise InputError(f"{folder} already holds {listed(taken)}.\nChoose another with --dir.")
    _log.info("Making %s customers in %s", f"{rows:,}", folder)
    storage.write(folder / _MARKER, b"")
    table = customers(rows)
    storage.write(last_year, table[: rows // 2].to_parquet(index=False))
    storage.write(this_year, table[rows // 2 :].to_parquet(index=False))

    labels = {"label": "churned", "id": "customer_id", "forest": _FOREST, "overwrite": True}
    train.train(gather(labels, [], {"input": f"file:{last_year}", "model": model}))
    later = {"input": f"file:{this_year}", "model": model}
    score.score(gather(later, [], {"output": f"file:{scores}"}))
    metrics = evaluate.evaluate(gather(later, [], {"report": report, "by": "plan"})).data

    names = ("mean_prediction", "base_rate", "ece", "log_loss", "brier", "auc")
    before, after = ({key: column[key] for key in names} for column in metrics["columns"].values())
    picture = storage.join(report, "reliability.png")
    _log.info("ECE is %s before and %s after", figure(before["ece"]), figure(after["ece"]))
    _log.info("The picture is %s", picture)
    places = {"picture": picture, "report": storage.join(report, "report.html"), "scores": scores}
    page = Page(
        f"A class-weighted LightGBM on {metrics['rows']:,} customers that it has not seen",
        [
            figures({"before (score)": before, "after (probability)": after}),
            "\n".join(f"The {name}: {path}" for name, path in places.items()),
        ],
    )
    return Result({"before": before, "after": after, "model": model, **places}, page)
