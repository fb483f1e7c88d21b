"""A report's pictures: reliability, one column against another, and ROC and gains."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibration.display import figure
from calibration.errors import counted
from calibration.report.assessment import Assessment, Segment
from calibration.report.charts.data import PlotData
from calibration.report.charts.style import (
    COLOURS,
    GUIDE,
    Picture,
    Style,
    in_percent,
    plain,
    rendered,
    series,
)

Columns = Mapping[str, Assessment]
DRAWN = ["mean_prediction", "observed_rate", "rate_low", "rate_high"]  # of each bin
_IN_THE_BACKGROUND: Style = {"color": "#c4c4c4", "linewidth": 0.7}


def _styles(columns: Columns, metric: str | None = None) -> dict[str, Style]:
    """Give each column's style, with the figure of a `metric` in its label.

    Of many columns, the first and those of least log loss stand out, and the others are grey.
    """
    _, *later = columns
    later.sort(key=lambda name: columns[name].metrics["log_loss"] or 0)
    grey = later[len(COLOURS) - 1 :]
    styles = {name: _IN_THE_BACKGROUND for name in columns if name in grey}
    coloured = [name for name in columns if name not in grey]
    for index, name in enumerate(coloured):
        label = plain(name)
        if metric:
            label += f" ({metric.upper()} {figure(columns[name].metrics[metric])})"
        styles[name] = series(index, len(coloured)) | {"label": label}
    return styles


def reliability(
    axes: Axes, columns: Columns, plot_data: PlotData, *, every_bin: bool = False
) -> Axes:
    """Draw each column's observed rates against its predictions. One or two get intervals."""
    span, are_few = plot_data.span, len(columns) <= 2
    axes.plot(span, span, **GUIDE, label="perfect calibration")
    for name, style in _styles(columns, "ece").items():
        bins = columns[name].bins.query("rows > 0") if every_bin else columns[name].drawn_bins
        _curve(axes, bins, span, style, with_intervals=are_few)
    in_percent(axes, "xy", span, in_logits=plot_data.in_logits)
    ylabel = "Observed rate, with 95% interval" if are_few else "Observed rate"
    axes.set(xlabel="Predicted", ylabel=ylabel)
    axes.legend(
        loc="best" if are_few else "upper left", fontsize=9, framealpha=0.9, edgecolor="none"
    )
    return axes


def _curve(
    axes: Axes, bins: pd.DataFrame, span: tuple[float, float], style: Style, *, with_intervals: bool
) -> None:
    """Draw one reliability curve. A rate outside the span, such as 0 in logits, is on the frame."""
    x, y, low, high = (bins[key].clip(*span) for key in DRAWN)
    if with_intervals:
        axes.vlines(x, low, high, color=style["color"], linewidth=1.2, alpha=0.55)
    style = {"markersize": 4.5, "linewidth": 1.4} | style
    axes.plot(x, y, **style, clip_on=False)


def of_classes(whole: Columns, classes: Sequence[Segment], names: Sequence[str]) -> Picture:
    """Draw a small panel for the likeliest class, and one for each class against the rest."""
    panels = [("the likeliest class", whole)]
    panels += [(group.shown_value, group.columns) for group in classes]
    across = 8
    if len(panels) <= 12:
        across = 4
    elif len(panels) <= 42:
        across = 6
    down, side = math.ceil(len(panels) / across), 10.4 / across
    picture = Figure(figsize=(10.4, side * down * 1.08 + 0.8), layout="constrained")
    rarest = min(group.columns[names[0]].metrics["base_rate"] or 1 for group in classes)
    span = (min(0.002, rarest / 3), 0.998)
    ticks = [0.01, 0.1, 0.5, 0.9, 0.99] if across == 4 else [0.01, 0.5, 0.99]
    for panel, (title, columns) in enumerate(panels):
        axes = picture.add_subplot(down, across, panel + 1)
        axes.plot(span, span, **GUIDE)
        for index, name in enumerate(names):
            style = series(index, len(names)) | {"markersize": 3, "label": plain(name)}
            _curve(axes, columns[name].drawn_bins, span, style, with_intervals=len(names) <= 2)
        heading = plain(title, 120 // across)
        if panel and len(names) == len(whole) == 2:  # a class, under one model
            heading += f" {columns[names[-1]].verdict.sign}"
        axes.set_title(heading, fontsize=10)
        in_percent(axes, "xy", span, in_logits=True)
        axes.set(xticks=ticks, yticks=ticks)
        axes.tick_params(labelsize=8, labelleft=panel % across == 0)
    picture.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    picture.supxlabel("Predicted", fontsize=10)
    picture.supylabel("Observed rate, with 95% interval", fontsize=10)
    return rendered(picture)


def _histogram(axes: Axes, columns: Columns, plot_data: PlotData) -> None:
    """Draw where each column's predictions lie."""
    for name, style in _styles(columns).items():
        rows = plot_data.rows[name]
        if len(columns) <= 2:
            axes.stairs(rows, plot_data.edges, fill=True, alpha=0.12, color=style["color"])
        line: Style = {"linewidth": 1.4} | style
        line.pop("marker", None)
        axes.stairs(rows, plot_data.edges, **line)
    in_percent(axes, "x", plot_data.span, in_logits=plot_data.in_logits)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.get_major_locator().set_params(integer=True, nbins=4)  # type: ignore[call-arg]
    axes.set(xlabel="Predicted", ylabel="Rows")


def overview(columns: Columns, plot_data: PlotData) -> Picture:
    """Draw the reliability curves above a histogram of the predictions."""
    picture = Figure(figsize=(6.4 if len(columns) <= 2 else 8, 6.8), layout="constrained")
    picture.suptitle(f"Reliability on {counted(next(iter(columns.values())).rows)}")
    top, bottom = picture.subplots(2, 1, height_ratios=(3.6, 1))
    reliability(top, columns, plot_data).set_xlabel("")
    _histogram(bottom, columns, plot_data)
    return rendered(picture)


def after_against_before(names: Sequence[str], plot_data: PlotData) -> Picture:
    """Draw the second column against the first, with a band of one standard deviation."""
    assert plot_data.after is not None
    picture = Figure(figsize=(4.6, 4.4), layout="constrained")
    axes, span = picture.subplots(), plot_data.span
    before, mean, spread = plot_data.after
    band = np.clip([mean - spread, mean + spread], *span)
    axes.plot(span, span, **GUIDE, label="unchanged")
    axes.fill_between(before, *band, color=COLOURS[0], alpha=0.2, linewidth=0, label="± 1 sd")
    axes.plot(before, mean, color=COLOURS[0], marker=".", label="mean")
    in_percent(axes, "xy", span, in_logits=plot_data.in_logits)
    axes.set(xlabel=plain(names[0]), ylabel=plain(names[-1]))
    axes.legend(loc="upper left", fontsize=9, edgecolor="none")
    return rendered(picture)


def roc_and_gains(
    columns: Columns,
    roc: Mapping[str, np.ndarray],
    gains: Mapping[str, pd.DataFrame],
    measure: str,
) -> Picture:
    """Draw the ROC and gains curves. The shares are of the `measure`: rows, or weight."""
    picture = Figure(figsize=(9.6, 4.4), layout="constrained")
    left, right = picture.subplots(1, 2)
    for name, style in _styles(columns, "auc").items():
        left.plot(*roc[name], **style | {"marker": None})
        shares = ([0, *gains[name][key]] for key in ("share_of_rows", "share_of_positives"))
        right.plot(*shares, **style | {"marker": None, "label": None})
    left.set(title="ROC", xlabel="Negatives above the cutoff", ylabel="Positives above the cutoff")
    right.set(
        title="Gains", xlabel=f"Share of {measure}, likeliest first", ylabel="Positives found"
    )
    for axes in (left, right):
        axes.plot([0, 1], [0, 1], **GUIDE, label="chance")
        in_percent(axes, "xy", (0, 1.005))
    left.legend(loc="lower right", fontsize=9, edgecolor="none")
    return rendered(picture)
