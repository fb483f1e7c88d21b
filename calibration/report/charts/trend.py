"""Predicted against observed, and AUC, period by period."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from calibration.report.charts.style import in_percent, label_steps, plain, png, series, tidy
from calibration.report.finding import Segment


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
