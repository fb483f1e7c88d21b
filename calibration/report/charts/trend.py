"""The picture of a report's periods: predicted beside observed, and AUC below."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibration.measures.reliability.verdict import Verdict
from calibration.report.assessment import Assessment, Segment
from calibration.report.charts.style import (
    Picture,
    Style,
    in_percent,
    plain,
    rendered,
    series,
    tidy,
)

Series = Mapping[str, Sequence[Assessment]]  # each column's assessments, period by period
MOST_CLASSES = 5
_MOST_LABELS = 40
_LEAST_AUC_SPAN = 0.1
_RED = "#b33c00"
_FAILING: Style = {"facecolor": "#fbe0d0", "label": "✗ not calibrated"}
_FITTED: Style = {"facecolor": "#000000", "alpha": 0.07, "label": "fitted on"}


def trend(periods: Sequence[Segment], columns: Sequence[str]) -> Picture:
    """Draw the predicted and observed rates by period, and mark the periods that fail.

    Several classes get a panel each, or those that are furthest off do.
    """
    whole = {name: [period.columns[name] for period in periods] for name in columns}
    by_class = _class_panels(whole)
    panels = list(by_class.values()) or [whole]
    titles = [f"Share of\n“{plain(value, 16)}”" for value in by_class] or ["Share positive"]
    heights = [3.0] if len(panels) == 1 else [1.5] * len(panels)
    picture = Figure(figsize=(9.6, sum(heights) + 2.9), layout="constrained")
    *rates, ranking = picture.subplots(len(panels) + 1, sharex=True, height_ratios=[*heights, 1.6])
    for axes, title, assessments in zip(rates, titles, panels, strict=True):
        _rates(axes, assessments)
        axes.set(ylabel=title)
    _ranking(ranking, whole)
    for axes in (*rates, ranking):
        for name in columns:
            _shade(axes, [period.is_fitted(name) for period in periods], _FITTED)
        axes.grid(visible=False, axis="x")
    _label_periods(ranking, periods, _fails(whole))

    entries: dict[str, Artist] = {}
    for axes in rates:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    picture.legend(
        entries.values(),
        list(entries),
        loc="outside upper center",
        ncols=4,
        fontsize=9,
        edgecolor="none",
    )
    picture.align_ylabels()
    return rendered(picture)


def _class_panels(whole: Series) -> dict[str, Series]:
    """Give the series of each of several classes that gets a panel. Two classes have none."""
    by_class: dict[str, Series] = {}
    for value in next(iter(whole.values()))[0].classes:
        by_class[value] = {name: [each.classes[value] for each in whole[name]] for name in whole}

    def how_far_off(value: str) -> tuple[int, float]:
        gaps = [each.gap for assessments in by_class[value].values() for each in assessments]
        return sum(_fails(by_class[value])), max(gaps)

    worst = sorted(by_class, key=how_far_off, reverse=True)[:MOST_CLASSES]
    return {value: by_class[value] for value in by_class if value in worst}


def _fails(assessments: Series) -> list[bool]:
    """Say of each period whether some column fails there."""
    by_period = zip(*assessments.values(), strict=True)
    return [any(each.verdict == Verdict.OFF for each in period) for period in by_period]


def _metrics(assessments: Sequence[Assessment]) -> pd.DataFrame:
    return pd.DataFrame([each.metrics for each in assessments], dtype=float)


def _rates(axes: Axes, assessments: Series) -> None:
    """Draw the observed rates with their intervals, and each column's predictions."""
    first = next(iter(assessments.values()))
    positions = np.arange(len(first))
    size = 5 if len(first) < 60 else 2
    low, high = np.transpose([each.rate_interval for each in first])
    observed = _metrics(first)["base_rate"]
    axes.vlines(positions, low, high, color="#777777", linewidth=1.2)
    label = "observed, with 95% interval"
    axes.plot(observed, "o", color="#222222", markersize=size, label=label, zorder=3)
    # The wide interval of a tiny period must not flatten the others.
    highest = max(observed.max(), np.median(high))
    for index, (name, of_column) in enumerate(assessments.items()):
        style: Style = series(index, len(assessments)) | {
            "markersize": size,
            "markerfacecolor": "white",
        }
        predicted = _metrics(of_column)["mean_prediction"]
        highest = max(highest, predicted.max())
        axes.plot(predicted, **style, label=f"predicted by {plain(name, 28)}")
        # One row of crosses for each column, in its colour where there are several.
        colour = style["color"] if len(assessments) > 1 else _RED
        place: Style = {"transform": axes.get_xaxis_transform(), "ha": "center", "va": "top"}
        if len(first) <= _MOST_LABELS:
            for position in np.flatnonzero(_fails({name: of_column})).tolist():
                axes.text(position, 0.99 - 0.07 * index, "✗", color=colour, fontsize=11, **place)
    _shade(axes, _fails(assessments), _FAILING | {"zorder": 0.2})
    room = 1.15 + 0.08 * len(assessments)
    in_percent(axes, "y", (0, room * highest or 1.0))
    axes.set_yticks([tick for tick in axes.get_yticks() if tick <= min(axes.get_ylim()[1], 1.001)])


def _ranking(axes: Axes, assessments: Series) -> None:
    """Draw each column's AUC. Of several classes it is their mean, which has no interval."""
    title = "Mean AUC"
    for index, of_column in enumerate(assessments.values()):
        style: Style = series(index, len(assessments)) | {
            "markersize": 4 if len(of_column) < 60 else 0
        }
        metrics = _metrics(of_column)
        axes.plot(metrics["auc"], **style)
        if not of_column[0].classes:
            interval = metrics["auc_low"], metrics["auc_high"]
            axes.vlines(metrics.index, *interval, color=style["color"], alpha=0.4, linewidth=1.2)
            title = "AUC, with\n95% interval"
    # A narrow span would make chance look like a trend.
    low, high = axes.get_ylim()
    margin = max(_LEAST_AUC_SPAN - (high - low), 0) / 2
    axes.set(ylabel=title, ylim=(low - margin, high + margin))
    tidy(axes)


def _shade(axes: Axes, is_marked: Sequence[bool], style: Style) -> None:
    """Shade the background of each stretch of marked periods."""
    edges = np.flatnonzero(np.diff([0, *map(int, is_marked), 0])) - 0.5
    for start, end in edges.reshape(-1, 2):
        axes.axvspan(start, end, **{"zorder": 0.1, "linewidth": 0} | style)


def _label_periods(axes: Axes, periods: Sequence[Segment], fails: Sequence[bool]) -> None:
    """Name every period along the bottom, or as many as fit. Those that fail are in bold."""
    positions = range(0, len(periods), -(-len(periods) // _MOST_LABELS))
    texts = [plain(periods[position].shown_value, 20) for position in positions]
    slant: Style = {}
    if len(texts) * (max(map(len, texts)) + 2) > 105:
        slant = {"rotation": 55, "ha": "right", "va": "center", "rotation_mode": "anchor"}
    axes.set_xticks(positions, texts, fontsize=9, **slant)
    for position, label in zip(positions, axes.get_xticklabels(), strict=True):
        if fails[position]:
            label.set(color=_RED, fontweight="bold")
    axes.set(xlim=(-0.5, len(periods) - 0.5), xlabel=plain(str(periods[0].by)))
