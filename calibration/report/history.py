"""The summaries of many nights, as a table and a page."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibration.errors import counted, listed
from calibration.measures.drift.summary import EXPECTED_AUC_LIMIT, METRICS
from calibration.report import documents
from calibration.report.charts.style import (
    COLOURS,
    Picture,
    in_percent,
    label_steps,
    plain,
    rendered,
    tidy,
)

PSI, BEYOND_CHANCE = "psi.", "psi_beyond_chance."  # before a feature's name
# What stands near the start of each file, in every release.
MARKS_OF_FILES = {
    "history.html": b"<title>History of the scores",
    "history.csv": b"run_date,model,model_id,",
}
_MOST_FEATURES, _MOST_GAPS = 25, 1000
_OUTCOME = ["status", "failed_gates", "replaced_model_id"]
_FULL_COLOUR = 0.25
_MARKS: dict[str, dict[str, Any]] = {
    "stopped": {"color": "#f6c9b0"},
    "no run": {"color": "#dddddd"},
}


def nights(summaries: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """A row for each date and model. What an earlier release did not record is null."""
    rows = [
        {
            "run_date": date,
            "model": name,
            "model_id": figures["model_id"],
            "drifted": figures.get("drifted", []),
            **{metric: figures.get(metric) for metric in METRICS},
            **{
                start + feature: found.get(start.removesuffix("."))
                for start in (PSI, BEYOND_CHANCE)
                for feature, found in figures.get("features", {}).items()
            },
            **{
                f"class_{metric}.{value}": figure
                for value, found in figures.get("classes", {}).items()
                for metric, figure in found.items()
            },
        }
        for date, summary in sorted(summaries.items())
        for name, figures in summary.get("models", {"": summary}).items()
    ]
    outcomes = [_outcome(summaries[row["run_date"]], row["model"]) for row in rows]
    fixed = ["run_date", "model", "model_id", "drifted", *METRICS]
    table = pd.DataFrame(rows, columns=None if rows else fixed)
    earlier = table.groupby("model")["model_id"].shift()
    table.insert(3, "model_changed", earlier.notna() & (earlier != table["model_id"]))
    table = table.astype(dict.fromkeys(table.columns[6:], float))
    table = table.join(pd.DataFrame(outcomes, columns=_OUTCOME))
    return table.assign(
        rolled_back=table["model_changed"] & table.duplicated(["model", "model_id"])
    )


def _outcome(summary: Mapping[str, Any], model: str) -> tuple[str, str, str]:
    """Give a night's status, what stopped it, and the model whose scores it replaced."""
    failed = [
        ":".join(filter(None, [f"check {one['check']}", one["column"]]))
        for one in summary.get("checks", ())
        if not one["accepted"]
    ]
    failed += dict.fromkeys(one["rule"] for one in summary.get("gates", ()) if not one["passed"])
    if failed:
        return "stopped", ", ".join(failed), ""
    figures = summary.get("models", {"": summary})[model]
    return "published", "", figures.get("replaced_model_id") or ""


def _with_gaps(nights: pd.DataFrame, expired: Sequence[str]) -> pd.DataFrame:
    """One model's nights, and those with no run, where the job is daily, weekly or monthly."""
    dates = pd.DatetimeIndex(sorted({*nights["run_date"], *expired}))
    step = min(np.diff(dates) / pd.Timedelta(days=1), default=1)
    if step >= 28:
        due = pd.date_range(dates[0], dates[-1], freq="MS")
        due = due[~due.to_period("M").isin(dates.to_period("M"))]
    else:
        due = pd.date_range(dates[0], dates[-1], freq=f"{int(step)}D").difference(dates)
    is_regular = step in (1, 7) or step >= 28
    gaps = due.strftime("%Y-%m-%d") if is_regular and len(due) <= _MOST_GAPS else []
    found = nights.set_index("run_date").reindex(sorted([*nights["run_date"], *gaps]))
    return found.fillna({"status": "no run"}).reset_index()


def by_feature(table: pd.DataFrame, start: str) -> pd.DataFrame:
    """One figure's columns, under the features' names."""
    found = [name for name in table.columns if name.startswith(start)]
    return (
        table[found].rename(columns=lambda name: name.removeprefix(start)).dropna(axis=1, how="all")
    )


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """As history.csv has it."""
    return table.assign(drifted=table["drifted"].map(", ".join))


def files(table: pd.DataFrame, expired: Sequence[str]) -> dict[str, bytes]:
    by_model = {name: _with_gaps(nights, expired) for name, nights in table.groupby("model")}
    latest = table[table["run_date"] == table["run_date"].max()]
    page = documents.html(
        "history.html",
        headline=headline(table),
        is_bad=any(latest["drifted"]) or any(latest["failed_gates"]),
        expired=expired,
        missing=sorted(
            {day for one in by_model.values() for day in one["run_date"]} - {*table["run_date"]}
        ),
        models={
            name: (nights_of_model(nights), nights.to_dict("records")[::-1])
            for name, nights in by_model.items()
        },
        expected_auc_limit=EXPECTED_AUC_LIMIT,
    )
    return {"history.html": page, "history.csv": documents.csv(flat(table))}


def headline(table: pd.DataFrame) -> list[str]:
    if table.empty:
        return ["No night has a summary any more."]
    dates, drifted = table["run_date"], table["drifted"]
    latest = dates == dates.max()
    if last_night := dict.fromkeys(name for names in drifted[latest] for name in names):
        answer = (
            f"On {dates.max()}, the latest night, the feed had changed in {listed(last_night)}."
        )
    elif table["max_feature_psi"][latest].isna().all():
        answer = f"The latest night, {dates.max()}, has no figures of drift by feature."
    else:
        answer = f"On {dates.max()}, the latest night, no feature had drifted."
    lines = [answer, f"{counted(dates.nunique(), 'night')}, from {dates.min()} to {dates.max()}."]
    if len(stopped := dates[table["status"] == "stopped"].unique()):
        lines.append(
            f"A gate or check stopped {counted(len(stopped), 'night')}, last on {stopped[-1]}."
        )
        if stopped[-1] == dates.max():
            failed = table["failed_gates"][latest].iloc[0]
            lines.insert(0, f"The latest night, {dates.max()}, was not published: {failed} failed.")
    if len(bad_nights := dates[drifted.map(bool)].unique()):
        lines.append(
            f"Features drifted on {counted(len(bad_nights), 'night')}, first on {bad_nights[0]}."
        )
    if len(changes := dates[table["model_changed"]].unique()):
        is_back = table["rolled_back"][dates == changes[-1]].any()
        how = ", back to an earlier one" if is_back else ""
        times = counted(len(changes), "time")
        lines.append(f"The model changed {times}, last on {changes[-1]}{how}.")
    return lines


def nights_of_model(nights: pd.DataFrame) -> Picture:
    drift = by_feature(nights, BEYOND_CHANCE)
    drift = drift[drift.max().sort_values(ascending=False, kind="stable").index[:_MOST_FEATURES]]
    lines = {
        "rows": "Rows",
        "mean_probability": "Mean\nprobability",
        "expected_auc": "AUC if calibrated\n(not measured)",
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
            _draw_classes(axes, by_feature(nights, "class_mean_probability."))
            in_percent(axes, "y", (0, 1.15 * axes.dataLim.ymax or 1))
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
        for place in np.flatnonzero(nights["model_changed"].eq(True)):
            axes.axvline(place - 0.5, color="#333333", linestyle="--", linewidth=1)
        for status, style in _MARKS.items():
            for place in np.flatnonzero(nights["status"] == status):
                axes.axvspan(place - 0.5, place + 0.5, linewidth=0, zorder=-1, **style)
    label_steps(panels[-1], nights["run_date"].tolist())
    return rendered(picture)


def _draw_classes(axes: Axes, means: pd.DataFrame) -> None:
    """Those of several whose mean probability has moved most."""
    moved = (means.max() - means.min()).nlargest(len(COLOURS) - 1).index
    for colour, name in zip(COLOURS[1:], moved, strict=False):
        axes.plot(means[name].to_numpy(), color=colour, linewidth=1, label=plain(name, 16))
    if len(moved):
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8, frameon=False)
