"""The history's picture: one model's rows, probabilities and drift, night by night."""

from math import ceil

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from calibration.report.charts.style import (
    COLOURS,
    Picture,
    Style,
    in_percent,
    label_steps,
    plain,
    rendered,
    tidy,
)
from calibration.report.model_changes import NEW_MODEL, RECALIBRATION, REFRESH, ROLL_BACK

_MOST_FEATURES = 25
_MANY_NIGHTS = 90
_FULL_COLOUR = 0.25  # a PSI
_GREY = "#dddddd"
_BANDS = {"stopped": "#f6c9b0", "no run": _GREY}  # by a night's status
# Each change of model has a marker, a colour and a line. Refreshes are routine, so they are faint.
# None is orange, which stands for drift and for stopped nights.
_CHANGES = {
    REFRESH: ("o", COLOURS[2], ":"),
    RECALIBRATION: ("s", "#777777", "--"),
    NEW_MODEL: ("D", COLOURS[4], "--"),
    ROLL_BACK: ("<", "#8e2bb5", "-"),
}
_TITLES = {
    "rows": "Rows",
    "mean_probability": "Mean\nprobability",
    "expected_auc": "AUC if calibrated\n(not measured)",
}


def night_by_night(nights: pd.DataFrame) -> Picture:
    """Draw one model's rows of the history: a panel for each figure, and a map of its features."""
    drift = _columns_under(nights, "psi_beyond_chance.")
    drift = drift[drift.max().sort_values(ascending=False, kind="stable").index[:_MOST_FEATURES]]
    metrics = [metric for metric in _TITLES if nights[metric].notna().any()]
    heights = [1.3] * len(metrics)
    if not drift.empty:
        heights.append(0.5 + 0.2 * len(drift.columns))
    picture = Figure(figsize=(9.6, 1.5 + sum(heights)), layout="constrained")
    panels = picture.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, metric in zip(panels, metrics, strict=False):
        _draw_metric(axes, nights, metric)
    if not drift.empty:
        colours = colormaps["Oranges"].with_extremes(bad=_GREY)
        cells = panels[-1].imshow(
            drift.T, colours, vmin=0, vmax=_FULL_COLOUR, aspect="auto", interpolation="nearest"
        )
        names = [plain(name, 24) for name in drift]
        panels[-1].set_yticks(range(len(names)), names, fontsize=9)
        picture.colorbar(cells, label="PSI beyond chance", extend="max", pad=0.01)
    is_long = len(nights) >= _MANY_NIGHTS
    # In a long history a line would hide a night of the map.
    for axes in panels[: len(metrics)] if is_long else panels:
        for change, (_, colour, line) in _CHANGES.items():
            for index in np.flatnonzero(nights["model_change"] == change):
                axes.axvline(index - 0.5, color=colour, linestyle=line, linewidth=1)
        for status, colour in _BANDS.items():
            for index in np.flatnonzero(nights["status"] == status):
                axes.axvspan(index - 0.5, index + 0.5, linewidth=1, zorder=-1, color=colour)
    _mark_events(panels[0], nights)
    label_steps(panels[-1], nights["run_date"].tolist())
    if is_long:
        _label_months(panels[-1], nights["run_date"])
    return rendered(picture)


def _label_months(axes: Axes, dates: pd.Series) -> None:
    """Label the first night of each month, or of as many months as fit."""
    months = dates.str[:7].drop_duplicates()
    months = months.iloc[:: ceil(len(months) / 16)]
    axes.set_xticks(months.index, months)


def _mark_events(axes: Axes, nights: pd.DataFrame) -> None:
    """Mark changes of model and stopped nights along the top of a panel, under a legend."""
    events = [
        (change, np.flatnonzero(nights["model_change"] == change) - 0.5, marker, colour, 1.07)
        for change, (marker, colour, _) in _CHANGES.items()
    ]
    stopped = np.flatnonzero(nights["status"] == "stopped").astype(float)
    events.append(("stopped", stopped, "x", "#b33c00", 1.19))
    handles: list[Artist] = []
    for label, positions, marker, colour, height in events:
        if len(positions):
            heights = np.full(len(positions), height)
            style: Style = {
                "color": colour,
                "transform": axes.get_xaxis_transform(),
                "clip_on": False,
            }
            handles += axes.plot(positions, heights, marker, label=label, **style)
    if (nights["status"] == "no run").any():
        handles.append(Patch(color=_GREY, label="no run"))
    if handles:
        place: Style = {"loc": "lower left", "bbox_to_anchor": (0, 1.22), "ncols": len(handles)}
        axes.legend(handles=handles, frameon=False, handletextpad=0.3, **place)


def _columns_under(nights: pd.DataFrame, prefix: str) -> pd.DataFrame:
    """Give the filled columns that start with a prefix, under the rest of their names."""
    table = nights.loc[:, nights.columns.str.startswith(prefix)].dropna(axis=1, how="all")
    return table.rename(columns=lambda name: name.removeprefix(prefix))


def _draw_metric(axes: Axes, nights: pd.DataFrame, metric: str) -> None:
    values = nights[metric]
    axes.plot(
        values, color=COLOURS[0], marker="o", markersize=4 if len(nights) < _MANY_NIGHTS else 0
    )
    axes.set(ylabel=_TITLES[metric])
    tidy(axes)
    if metric == "rows":
        axes.set_ylim(0, 1.15 * max(values.max(), 1))
        axes.yaxis.set_major_formatter("{x:,.0f}")
    elif metric == "mean_probability":
        _draw_classes(axes, _columns_under(nights, "class_mean_probability."))
        in_percent(axes, "y", (0, 1.15 * axes.dataLim.ymax or 1))
    else:
        axes.set_ylim(min(values.min(), 0.5), 1)


def _draw_classes(axes: Axes, means: pd.DataFrame) -> None:
    """Draw the mean probabilities of those of several classes that have moved most."""
    moved = (means.max() - means.min()).nlargest(len(COLOURS) - 1).index
    for colour, name in zip(COLOURS[1:], moved, strict=False):
        axes.plot(means[name], color=colour, linewidth=1, label=plain(name, 16))
    if len(moved):
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8, frameon=False)
