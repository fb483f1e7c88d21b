"""Train on the first 40% of four tables' periods, and walk forward through the rest.

Arguments name some of the tables. With `catboost`, its defaults are trained anew for each period
too, which takes a quarter of an hour. With `cost`, a refresh is timed in place of the walk.
"""

import logging
import sys
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from _over_time import NAMES, OverTime, read
from common import data_folder, seconds, show
from sklearn.metrics import log_loss, roc_auc_score

import calibration

LATE = 2  # periods


def frozen(table: OverTime, model: calibration.Model) -> Iterator[np.ndarray]:
    """Give one model's probabilities for each later period."""
    for period in range(table.n_first, table.n_periods):
        yield model.predict(table.between(period, period + 1))["probability"].to_numpy()


def refreshed(table: OverTime, model: calibration.Model, late: int = 0) -> Iterator[np.ndarray]:
    """Refresh the last model on the whole table so far, and score the next period."""
    for period in range(table.n_first, table.n_periods):
        model = calibration.calibrate(table.between(0, period - late), forest=model)
        yield model.predict(table.between(period, period + 1))["probability"].to_numpy()


def retrained(table: OverTime) -> Iterator[np.ndarray]:
    """Train CatBoost's defaults on the whole table so far, and score the next period."""
    from catboost import CatBoostClassifier

    features = [name for name in table.rows if name not in ("time", "label", table.id)]
    categories = [name for name in features if table.rows[name].dtype.kind not in "if"]
    for period in range(table.n_first, table.n_periods):
        known = table.between(0, period)
        model = CatBoostClassifier(cat_features=categories, verbose=0, allow_writing_files=False)
        model.fit(known[features], known["label"])
        yield model.predict_proba(table.between(period, period + 1)[features])[:, 1]


def walk(name: str, table: OverTime, with_catboost: bool) -> dict[str, float]:
    """Show each period's miss in the count of positives, and `later`. Give the log losses."""
    first, later = table.between(0, table.n_first), table.between(table.n_first, table.n_periods)
    plain = calibration.train(first.drop(columns="time"), "label", id=table.id)
    timed = calibration.train(first, "label", id=table.id, time="time", horizon=table.horizon)
    ways = {
        "frozen": frozen(table, plain),
        "with time": frozen(table, timed),
        "refreshed": refreshed(table, timed),
        "late": refreshed(table, timed, LATE),
    }
    if with_catboost:
        ways["CatBoost"] = retrained(table)
    predicted = pd.DataFrame({way: np.concatenate([*each]) for way, each in ways.items()})
    label, period = later["label"].to_numpy(), table.period[table.period >= table.n_first]

    positives = pd.Series(label).groupby(period).sum()
    misses = 100 * (predicted.groupby(period).sum().div(positives, axis=0) - 1)
    print(f"{name}: the predicted count of positives, in percent over the true one")
    print(misses.round().astype(int).assign(positives=positives).to_string())
    show([{"table": name, "mean absolute miss, %": "", **misses.abs().mean()}])

    stated, probability = timed.describe()["later"], predicted["with time"]
    came = {
        "log_loss": log_loss(label, probability),
        "auc": roc_auc_score(label, probability),
        "observed_over_expected": label.sum() / probability.sum(),
        "rows": len(label),
    }
    show([{"table": name, "later": "stated", **stated}, {"table": name, "later": "came", **came}])
    return {way: log_loss(label, predicted[way]) for way in ways}


def cost(name: str, table: OverTime) -> None:
    """Time a refresh beside training, on the same rows: the later periods."""
    options = {"id": table.id, "time": "time", "horizon": table.horizon}
    parent = calibration.train(table.between(0, table.n_first), "label", **options)
    rows = table.between(table.n_first, table.n_periods)
    jobs: list[Callable[[], object]] = [
        lambda: calibration.calibrate(rows, forest=parent),
        lambda: calibration.train(rows, "label", **options),
    ]
    refresh, training = seconds(*jobs, repeats=2)
    show([{"table": name, "refresh, s": refresh, "train": training, "ratio": refresh / training}])


def main(arguments: list[str]) -> None:
    folder = data_folder()
    tables = {name: read(name, folder) for name in [x for x in NAMES if x in arguments] or NAMES}
    if "cost" in arguments:
        for name, table in tables.items():
            cost(name, table)
        return
    with_catboost = "catboost" in arguments
    losses = pd.DataFrame({name: walk(name, tables[name], with_catboost) for name in tables}).T
    ratios = losses.drop(columns="frozen").div(losses["frozen"], axis=0).add_suffix(" / frozen")
    if with_catboost:
        ratios["refreshed / CatBoost"] = losses["refreshed"] / losses["CatBoost"]
    ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean())
    print("Log loss", losses.round(4).to_string(), ratios.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    logging.getLogger("leafcal").setLevel(logging.ERROR)
    main(sys.argv[1:])
