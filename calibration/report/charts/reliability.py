"""Predicted against observed, where the rows are, and one column against another."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibration.display import figure
from calibration.errors import counted
from calibration.report.charts.data import PlotData
from calibration.report.charts.style import COLOURS, GUIDE, in_percent, plain, png, series
from calibration.report.finding import Finding


def _span(plot_data: PlotData, *, in_logits: bool) -> tuple[float, float]:
    return (plot_data.edges[0], plot_data.edges[-1]) if in_logits else (0.0, 1.0)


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
    for place, (name, finding) in enumerate(findings.items()):
        filled = finding.bins.query("rows > 0") if every_bin else finding.drawn_bins
        # A rate of 0 has no logit: it is drawn on the frame.
        x, y, low, high = (
            filled[key].clip(*span)
            for key in ("mean_prediction", "observed_rate", "rate_low", "rate_high")
        )
        style = series(place, len(findings))
        axes.vlines(x, low, high, color=style["color"], linewidth=1.2, alpha=0.55)
        label = f"{plain(name)} (ECE {figure(finding.metrics['ece'])})"
        axes.plot(x, y, **style, markersize=4.5, linewidth=1.4, label=label, clip_on=False)
    in_percent(axes, "xy", span, in_logits=in_logits)
    axes.set(xlabel="Predicted", ylabel="Observed rate, with 95% interval")
    axes.legend(loc="best", fontsize=9, framealpha=0.9, edgecolor="none")
    return axes


def histogram(axes: Axes, plot_data: PlotData, *, in_logits: bool) -> None:
    for place, (name, rows) in enumerate(plot_data.rows.items()):
        style = series(place, len(plot_data.rows))
        axes.stairs(rows, plot_data.edges, fill=True, alpha=0.12, color=style["color"])
        line = {"color": style["color"], "linestyle": style["linestyle"], "linewidth": 1.4}
        axes.stairs(rows, plot_data.edges, label=plain(name), **line)
    in_percent(axes, "x", _span(plot_data, in_logits=in_logits), in_logits=in_logits)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.get_major_locator().set_params(integer=True, nbins=4)  # type: ignore[call-arg]
    axes.set(xlabel="Predicted", ylabel="Rows")


def overview(findings: Mapping[str, Finding], plot_data: PlotData, *, in_logits: bool) -> bytes:
    """The curves above the histogram. More than two columns would tangle, so each gets a panel."""
    panels = (
        [findings]
        if len(findings) <= 2
        else [{name: finding} for name, finding in findings.items()]
    )
    across = min(len(panels), 2 if len(panels) <= 4 else 3)
    down, width = math.ceil(len(panels) / across), 6.4 if across == 1 else 4.4
    picture = Figure(figsize=(width * across, 1.06 * width * down), layout="constrained")
    picture.suptitle(f"Reliability on {counted(next(iter(findings.values())).rows)}")
    grid = picture.add_gridspec(down, across)
    for place, panel in enumerate(panels):
        halves = grid[place].subgridspec(2, 1, height_ratios=(3.6, 1))
        top, bottom = picture.add_subplot(halves[0]), picture.add_subplot(halves[1])
        reliability(top, panel, plot_data, in_logits=in_logits).set_xlabel("")
        of_panel = replace(plot_data, rows={name: plot_data.rows[name] for name in panel})
        histogram(bottom, of_panel, in_logits=in_logits)
    return png(picture)


def after_against_before(names: Sequence[str], plot_data: PlotData, *, in_logits: bool) -> bytes:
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
    return png(picture)
