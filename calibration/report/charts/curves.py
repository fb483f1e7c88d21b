"""A report's pictures: reliability, one column against another, ROC and gains, and the trend."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibration.display import figure
from calibration.errors import counted
from calibration.report.assessment import Finding, Segment
from calibration.report.charts.data import PlotData
from calibration.report.charts.style import (
    COLOURS,
    GUIDE,
    Picture,
    in_percent,
    label_steps,
    plain,
    rendered,
    series,
    tidy,
)

_IN_THE_BACKGROUND = {"color": "#c4c4c4", "linewidth": 0.7}


def _span(plot_data: PlotData, *, in_logits: bool) -> tuple[float, float]:
    return (plot_data.edges[0], plot_data.edges[-1]) if in_logits else (0.0, 1.0)


def _styles(
    findings: Mapping[str, Finding], metric: str | None = None
) -> dict[str, dict[str, Any]]:
    """Of many columns, the first and those of least log loss stand out, and the others are grey."""
    first, *later = findings
    best = {
        first,
        *sorted(later, key=lambda name: findings[name].metrics["log_loss"] or 0)[
            : len(COLOURS) - 1
        ],
    }
    named = [name for name in findings if name in best]
    styles = {name: dict(_IN_THE_BACKGROUND) for name in findings if name not in best}
    for place, name in enumerate(named):
        value = f" ({metric.upper()} {figure(findings[name].metrics[metric])})" if metric else ""
        styles[name] = series(place, len(named)) | {"label": plain(name) + value}
    return styles


def reliability(
    axes: Axes,
    findings: Mapping[str, Finding],
    plot_data: PlotData,
    *,
    in_logits: bool,
    every_bin: bool = False,
) -> Axes:
    span = _span(plot_data, in_logits=in_logits)
    axes.plot(span, span, **GUIDE, label="perfect calibration")
    for name, style in _styles(findings, "ece").items():
        filled = findings[name].bins.query("rows > 0") if every_bin else findings[name].drawn_bins
        _curve(axes, filled, span, style, with_intervals=len(findings) <= 2)
    in_percent(axes, "xy", span, in_logits=in_logits)
    axes.set(
        xlabel="Predicted", ylabel="Observed rate" + ", with 95% interval" * (len(findings) <= 2)
    )
    axes.legend(
        loc="best" if len(findings) <= 2 else "upper left",
        fontsize=9,
        framealpha=0.9,
        edgecolor="none",
    )
    return axes


def _curve(
    axes: Axes,
    bins: pd.DataFrame,
    span: tuple[float, float],
    style: dict[str, Any],
    *,
    with_intervals: bool,
) -> None:
    """A rate of 0 has no logit: it is drawn on the frame."""
    keys = ("mean_prediction", "observed_rate", "rate_low", "rate_high")
    x, y, low, high = (bins[key].clip(*span) for key in keys)
    if with_intervals:
        axes.vlines(x, low, high, color=style["color"], linewidth=1.2, alpha=0.55)
    style = {"markersize": 4.5, "linewidth": 1.4} | style
    axes.plot(x, y, **style, clip_on=False)


def of_classes(
    whole: Mapping[str, Finding], classes: Sequence[Segment], names: Sequence[str]
) -> Picture:
    """A small panel for the likeliest class, and one for each class against the rest."""
    panels = [("the likeliest class", whole), *((one.shown_value, one.columns) for one in classes)]
    across = 4 if len(panels) <= 12 else 6 if len(panels) <= 42 else 8
    down, side = math.ceil(len(panels) / across), 10.4 / across
    picture = Figure(figsize=(10.4, side * down * 1.08 + 0.8), layout="constrained")
    rarest = min(one.columns[names[0]].metrics["base_rate"] or 1 for one in classes)
    span = (min(0.002, rarest / 3), 0.998)
    for place, (title, columns) in enumerate(panels):
        axes = picture.add_subplot(down, across, place + 1)
        axes.plot(span, span, **GUIDE)
        for number, name in enumerate(names):
            style = series(number, len(names)) | {"markersize": 3, "label": plain(name)}
            _curve(axes, columns[name].drawn_bins, span, style, with_intervals=len(names) <= 2)
        sign = (
            f" {columns[names[-1]].verdict.sign}" if place and len(names) == len(whole) == 2 else ""
        )
        axes.set_title(plain(title, 120 // across) + sign, fontsize=10)
        in_percent(axes, "xy", span, in_logits=True)
        ticks = [0.01, 0.1, 0.5, 0.9, 0.99][:: 1 if across == 4 else 2]
        axes.set(xticks=ticks, yticks=ticks)
        axes.tick_params(labelsize=8, labelleft=place % across == 0)
    picture.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    picture.supxlabel("Predicted", fontsize=10)
    picture.supylabel("Observed rate, with 95% interval", fontsize=10)
    return rendered(picture)


def _histogram(
    axes: Axes, findings: Mapping[str, Finding], plot_data: PlotData, *, in_logits: bool
) -> None:
    for name, style in _styles(findings).items():
        if len(findings) <= 2:
            axes.stairs(
                plot_data.rows[name], plot_data.edges, fill=True, alpha=0.12, color=style["color"]
            )
        line: dict[str, Any] = {"linewidth": 1.4} | style
        line.pop("marker", None)
        axes.stairs(plot_data.rows[name], plot_data.edges, **line)
    in_percent(axes, "x", _span(plot_data, in_logits=in_logits), in_logits=in_logits)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.get_major_locator().set_params(integer=True, nbins=4)  # type: ignore[call-arg]
    axes.set(xlabel="Predicted", ylabel="Rows")


def overview(findings: Mapping[str, Finding], plot_data: PlotData, *, in_logits: bool) -> Picture:
    """The curves above the histogram."""
    picture = Figure(figsize=(6.4 if len(findings) <= 2 else 8, 6.8), layout="constrained")
    picture.suptitle(f"Reliability on {counted(next(iter(findings.values())).rows)}")
    top, bottom = picture.subplots(2, 1, height_ratios=(3.6, 1))
    reliability(top, findings, plot_data, in_logits=in_logits).set_xlabel("")
    _histogram(bottom, findings, plot_data, in_logits=in_logits)
    return rendered(picture)


def after_against_before(names: Sequence[str], plot_data: PlotData, *, in_logits: bool) -> Picture:
    assert plot_data.after is not None
    picture = Figure(figsize=(4.6, 4.4), layout="constrained")
    axes, span = picture.subplots(), _span(plot_data, in_logits=in_logits)
    before, mean, spread = plot_data.after
    band = np.clip([mean - spread, mean + spread], *span)
    axes.plot(span, span, **GUIDE, label="unchanged")
    axes.fill_between(before, *band, color=COLOURS[0], alpha=0.2, linewidth=0, label="± 1 sd")
    axes.plot(before, mean, color=COLOURS[0], marker=".", label="mean")
    in_percent(axes, "xy", span, in_logits=in_logits)
    axes.set(xlabel=plain(names[0]), ylabel=plain(names[-1]))
    axes.legend(loc="upper left", fontsize=9, edgecolor="none")
    return rendered(picture)


def roc_and_gains(
    findings: Mapping[str, Finding],
    roc: Mapping[str, np.ndarray],
    gains: Mapping[str, pd.DataFrame],
    measure: str,
) -> Picture:
    """Draw the ROC and gains curves. The shares are of the `measure`: rows, or weight."""
    picture = Figure(figsize=(9.6, 4.4), layout="constrained")
    left, right = picture.subplots(1, 2)
    for name, style in _styles(findings, "auc").items():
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


def trend(periods: Sequence[Segment], columns: Sequence[str]) -> Picture:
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
    return rendered(picture)
