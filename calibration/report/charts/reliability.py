"""The report's pictures. Columns differ in marker and line as well as in colour."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.ticker import FuncFormatter, NullLocator

from calibration.display import figure
from calibration.errors import counted
from calibration.report.finding import Finding
from calibration.report.headline import percent
from calibration.report.plot_data import PlotData

# From the palette of Okabe and Ito, which readers with any colour vision can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000", "#e69f00")
_MARKERS = ("o", "s", "^", "D", "v")
_LINES = ("-", "--", "-.", ":")
_LOGIT_TICKS = np.array([10.0**-n for n in range(9, 0, -1)] + [0.5, 0.9, 0.99, 0.999, 0.9999])


def _style(place: int, count: int) -> dict[str, Any]:
    """The last column, which is the calibrated one, gets the first style."""
    n = count - 1 - place
    return {"color": _COLOURS[n % 6], "linestyle": _LINES[n % 4], "marker": _MARKERS[n % 5]}


def _plain(text: str) -> str:
    """Users' text, which matplotlib must not read as mathematics, or hide for its underscore."""
    short = text if len(text) <= 40 else text[:39] + "…"
    return " " * short.startswith("_") + short.replace("$", r"\$")


def _scale(axes: Axes, which: str, span: tuple[float, float], *, in_logits: bool) -> None:
    for name in which:
        axis = getattr(axes, f"{name}axis")
        if in_logits:
            axes.set(**{f"{name}scale": "logit"})
            ticks = _LOGIT_TICKS[(span[0] <= _LOGIT_TICKS) & (span[1] >= _LOGIT_TICKS)]
            axis.set_ticks(ticks if len(ticks) > 1 else np.linspace(*span, 3))
            axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(lambda value, _: percent(value).replace(".0%", "%")))
        axes.set(**{f"{name}lim": span})
    axes.grid(color="#e6e6e6", linewidth=0.7)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def _span(plot_data: PlotData, *, in_logits: bool) -> tuple[float, float]:
    return (plot_data.edges[0], plot_data.edges[-1]) if in_logits else (0.0, 1.0)


def reliability(
    axes: Axes, findings: Mapping[str, Finding], plot_data: PlotData, *, in_logits: bool
) -> Axes:
    span = _span(plot_data, in_logits=in_logits)
    axes.plot(span, span, color="#777777", linewidth=1, linestyle=":", label="perfect calibration")
    for place, (name, finding) in enumerate(findings.items()):
        filled = finding.bins[finding.bins["rows"] > 0]
        # A rate of 0 has no logit: it is drawn on the frame.
        x, y, low, high = (
            filled[key].clip(*span)
            for key in ("mean_prediction", "observed_rate", "rate_low", "rate_high")
        )
        style = _style(place, len(findings))
        axes.vlines(x, low, high, color=style["color"], linewidth=1.2, alpha=0.55)
        label = f"{_plain(name)} (ECE {figure(finding.metrics['ece'])})"
        axes.plot(x, y, **style, markersize=4.5, linewidth=1.4, label=label, clip_on=False)
    _scale(axes, "xy", span, in_logits=in_logits)
    axes.set(xlabel="Predicted", ylabel="Observed rate, with 95% interval")
    axes.legend(loc="upper left", fontsize=9, framealpha=0.9, edgecolor="none")
    return axes


def histogram(axes: Axes, plot_data: PlotData, *, in_logits: bool) -> None:
    for place, (name, rows) in enumerate(plot_data.rows.items()):
        style = _style(place, len(plot_data.rows))
        axes.stairs(rows, plot_data.edges, fill=True, alpha=0.12, color=style["color"])
        line = {"color": style["color"], "linestyle": style["linestyle"], "linewidth": 1.4}
        axes.stairs(rows, plot_data.edges, label=_plain(name), **line)
    _scale(axes, "x", _span(plot_data, in_logits=in_logits), in_logits=in_logits)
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
        top, bottom = map(picture.add_subplot, _halves(grid[place]))
        reliability(top, panel, plot_data, in_logits=in_logits).set_xlabel("")
        of_panel = replace(plot_data, rows={name: plot_data.rows[name] for name in panel})
        histogram(bottom, of_panel, in_logits=in_logits)
    return _png(picture)


def _halves(place: SubplotSpec) -> tuple[SubplotSpec, SubplotSpec]:
    parts = place.subgridspec(2, 1, height_ratios=(3.6, 1))
    return parts[0], parts[1]


def after_against_before(names: Sequence[str], plot_data: PlotData, *, in_logits: bool) -> bytes:
    assert plot_data.after is not None
    picture = Figure(figsize=(4.6, 4.4), layout="constrained")
    axes, span = picture.subplots(), _span(plot_data, in_logits=in_logits)
    before, mean, spread = plot_data.after
    band = np.clip([mean - spread, mean + spread], *span)
    axes.plot(span, span, color="#777777", linewidth=1, linestyle=":", label="unchanged")
    axes.fill_between(before, *band, color=_COLOURS[0], alpha=0.2, linewidth=0, label="± 1 sd")
    axes.plot(before, mean, color=_COLOURS[0], marker=".", label="mean")
    _scale(axes, "xy", span, in_logits=in_logits)
    axes.set(xlabel=_plain(names[0]), ylabel=_plain(names[-1]))
    axes.legend(loc="upper left", fontsize=9, edgecolor="none")
    return _png(picture)


def _png(picture: Figure) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page shows the name in full
        picture.savefig(content, format="png", dpi=150, metadata={"Software": None})
    return content.getvalue()
