"""Figures over time: a report's periods, and a model's nights."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from calibration.monitoring.history import BEYOND_CHANCE, by_feature
from calibration.report.charts.style import (
    COLOURS,
    in_percent,
    label_steps,
    plain,
    png,
    series,
    tidy,
)
from calibration.report.finding import Segment

_MOST_FEATURES = 25
_FULL_COLOUR = 0.25


def trend(periods: Sequence[Segment], columns: Sequence[str]) -> bytes:
    picture = Figure(figsize=(9.6, 5.4), layout="constrained")
    rates, ranking = picture.subplots(2, 1, sharex=True, height_ratios=(3, 2))
    places, size = np.arange(len(periods)), 4.5 if len(periods) < 60 else 0

    def along(column: str, *keys: str) -> np.ndarray:
        found = [[period.columns[column].metrics[key] for period in periods] for key in keys]
        return np.array(found, dtype=float)

    (observed,) = along(columns[0], "base_rate")
    low, high = np.transpose([period.columns[columns[0]].rate_interval for period in periods])
    rates.vlines(places, low, high, color="#999999", linewidth=1.2)
    rates.plot(
        observed, "o", color="#333333", markersize=max(size, 2), label="observed, with 95% interval"
    )
    highest = high.max()
    for place, name in enumerate(columns):
        style = series(place, len(columns)) | {"markersize": size}
        predicted, auc, auc_low, auc_high = along(
            name, "mean_prediction", "auc", "auc_low", "auc_high"
        )
        highest = max(highest, predicted.max())
        rates.plot(predicted, **style, label=f"predicted by {plain(name)}")
        ranking.plot(auc, **style)
        ranking.fill_between(
            places, auc_low, auc_high, color=style["color"], alpha=0.15, linewidth=0
        )
    in_percent(rates, "y", (0, min(1.1 * highest, 1.0)))
    rates.set(ylabel="Share positive")
    picture.legend(loc="outside upper center", ncols=3, fontsize=9, edgecolor="none")
    ranking.set(ylabel="AUC, with 95% interval", xlabel=plain(str(periods[0].by)))
    label_steps(ranking, [period.shown_value for period in periods])
    tidy(ranking)
    return png(picture)


def nights_of_model(nights: pd.DataFrame) -> bytes:
    drift = by_feature(nights, BEYOND_CHANCE)
    drift = drift[drift.max().sort_values(ascending=False, kind="stable").index[:_MOST_FEATURES]]
    lines = {
        "rows": "Rows",
        "mean_probability": "Mean\nprobability",
        "expected_auc": "Expected\nAUC",
    }
    lines = {key: title for key, title in lines.items() if nights[key].notna().any()}
    heights = [1.3] * len(lines) + ([0.5 + 0.2 * drift.shape[1]] if drift.shape[1] else [])
    picture = Figure(figsize=(9.6, 1 + sum(heights)), layout="constrained")
    panels = picture.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (key, title) in zip(panels, lines.items(), strict=False):
        axes.plot(
            nights[key].to_numpy(),
            color=COLOURS[0],
            marker="o",
            markersize=4 if len(nights) < 90 else 0,
        )
        axes.set(ylabel=title)
        tidy(axes)
        if key == "rows":
            axes.set_ylim(0, 1.15 * max(nights[key].max(), 1))
            axes.yaxis.set_major_formatter("{x:,.0f}")
        elif key == "mean_probability":
            in_percent(axes, "y", (0, 1.15 * nights[key].max() or 1))
        else:
            axes.set_ylim(min(nights[key].min(), 0.5), 1)
    if drift.shape[1]:
        colours = colormaps["Oranges"].with_extremes(bad="#dddddd")
        cells = panels[-1].imshow(
            drift.T, colours, vmin=0, vmax=_FULL_COLOUR, aspect="auto", interpolation="nearest"
        )
        panels[-1].set_yticks(
            range(drift.shape[1]), [plain(name, 24) for name in drift], fontsize=9
        )
        picture.colorbar(cells, label="PSI beyond chance", extend="max", pad=0.01)
    for axes in panels:
        for place in np.flatnonzero(nights["model_changed"]):
            axes.axvline(place - 0.5, color="#333333", linestyle="--", linewidth=1)
    label_steps(panels[-1], nights["run_date"].tolist())
    return png(picture)
