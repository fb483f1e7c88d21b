"""Refresh a model for 24 simulated months: what that costs with no drift, and what piles up."""

import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import seconds, show
from scipy.special import expit

import calibration

MONTHS, FIRST_MONTHS, SEEDS = 24, 12, 3


def month(number: int, rows: int, level: float, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Give a month's rows, and their true probabilities."""
    random = np.random.default_rng([seed, number])
    x = random.normal(size=(rows, 6))
    truth = expit(level + x[:, 0] + 0.7 * x[:, 1] * x[:, 2] + 0.5 * np.abs(x[:, 3]))
    time = pd.Timestamp("2020-01-01") + pd.DateOffset(months=number)
    table = pd.DataFrame(x).add_prefix("x")
    return table.assign(time=time, label=random.random(rows) < truth), truth


def refreshes(rows: int, levels: np.ndarray, seed: int) -> list[calibration.Model]:
    """Give a model of the first months, and each month's refresh of the last one."""
    months = [month(number, rows, level, seed)[0] for number, level in enumerate(levels)]
    models = [calibration.train(pd.concat(months[:FIRST_MONTHS]), "label", time="time")]
    for end in range(FIRST_MONTHS + 1, len(months) + 1):
        models.append(calibration.calibrate(pd.concat(months[:end]), forest=models[-1]))
    return models


def with_no_drift(rows: int, level: float, seed: int) -> np.ndarray:
    """Give each refresh's expected log loss over the frozen model's, less 1, in percent."""
    table, truth = month(999, 50_000, level, seed)
    losses = []
    for model in refreshes(rows, np.full(FIRST_MONTHS + MONTHS, level), seed):
        p = model.predict(table)["probability"]
        losses.append(-np.mean(truth * np.log(p) + (1 - truth) * np.log1p(-p)))
    return np.asarray(100 * (np.array(losses[1:]) / losses[0] - 1))


def piling_up(folder: Path) -> None:
    """Compare the first refresh with the last, under a level that keeps moving."""
    levels = np.append(np.full(FIRST_MONTHS, -1.0), np.linspace(0, -3, MONTHS))
    frozen, first, *_, last = refreshes(2000, levels, seed=0)
    models = {"frozen": frozen, "1 refresh": first, f"{MONTHS} refreshes": last}
    table, _ = month(999, 1_000_000, -1.0, seed=0)
    times = seconds(*(partial(model.predict, table) for model in models.values()), repeats=7)
    lines = []
    for (name, model), time in zip(models.items(), times, strict=True):
        model.save(folder / name)
        size = (folder / name).stat().st_size
        lines.append({"model": name, "bytes": size, "time over the frozen's": time / times[0]})
    show(lines)


if __name__ == "__main__":
    logging.getLogger("leafcal").setLevel(logging.ERROR)
    for rows, level in ((200, -1.0), (2000, -1.0), (2000, -4.0)):
        costs = np.array([with_no_drift(rows, level, seed) for seed in range(SEEDS)])
        figures = {"mean cost, %": costs.mean(), "worst month": costs.max()}
        show([{"rows a month": rows, "level": level, **figures}])
    with tempfile.TemporaryDirectory() as scratch:
        piling_up(Path(scratch))
