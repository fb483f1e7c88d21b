"""Turn the stored summaries of many nights into a table and a page."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from calibration.errors import counted, listed
from calibration.measures.drift.model_drift import METRICS
from calibration.measures.drift.summary import EXPECTED_AUC_LIMIT, StoredSummary, by_model
from calibration.report import documents
from calibration.report.charts.nights import night_by_night
from calibration.report.model_changes import CHANGES, ROLL_BACK, ModelChanges, lineage_of

# What stands near the start of each file, in every release.
MARKS_OF_FILES = {
    "history.html": b"<title>History of the scores",
    "history.csv": b"run_date,model,model_id,",
}
_MOST_GAPS = 1000
_OPEN_NIGHTS = 31  # of a longer history, the page folds the earlier ones away
# The columns of history.csv that stand before the figures, and those after them.
_LABELS = ["run_date", "model", "model_id", "model_changed", "drifted"]
_OUTCOMES = ["status", "failed_gates", "replaced_model_id", "rolled_back"]
_OUTCOMES += ["model_change", "parent_model_id"]


def nights(summaries: Mapping[str, StoredSummary]) -> pd.DataFrame:
    """Give a row for each date and model. What an earlier release did not record is null."""
    labels, figures, outcomes = [], [], []
    changes: dict[str, ModelChanges] = defaultdict(ModelChanges)
    for date, summary in sorted(summaries.items()):
        failed = ", ".join(_failed(summary))
        status = "stopped" if failed else "published"
        for name, entry in by_model(summary).items():
            change = changes[name].add(entry, is_published=not failed)
            replaced = "" if failed else entry.get("replaced_model_id") or ""
            parent = lineage_of(entry).get("parent") or ""
            labels.append((date, name, entry["model_id"], bool(change), entry.get("drifted", [])))
            figures.append(_figures(entry))
            outcomes.append((status, failed, replaced, change == ROLL_BACK, change, parent))
    numbers = pd.DataFrame(figures or dict.fromkeys(METRICS, ()), dtype=float)
    table = pd.DataFrame(labels, columns=_LABELS).join(numbers.astype({"rows": int}))
    return table.join(pd.DataFrame(outcomes, columns=_OUTCOMES))


def _figures(entry: StoredSummary) -> dict[str, float | None]:
    """Give one model's figures of one night, under the names of history.csv's columns."""
    figures = {metric: entry.get(metric) for metric in METRICS}
    for metric in ("psi", "psi_beyond_chance"):
        for feature, of_feature in entry.get("features", {}).items():
            figures[f"{metric}.{feature}"] = of_feature.get(metric)
    for value, of_class in entry.get("classes", {}).items():
        for metric, figure in of_class.items():
            figures[f"class_{metric}.{value}"] = figure
    return figures


def _failed(summary: StoredSummary) -> list[str]:
    """Name the checks and gates that stopped a night. A published night has none."""
    names = []
    for check in summary.get("checks", ()):
        if not check["accepted"]:
            column = f":{check['column']}" if check["column"] else ""
            names.append(f"check {check['check']}{column}")
    names += dict.fromkeys(gate["rule"] for gate in summary.get("gates", ()) if not gate["passed"])
    return names


def _with_gaps(nights: pd.DataFrame, expired: Sequence[str]) -> pd.DataFrame:
    """Add to one model's nights those with no run, if the job is daily, weekly or monthly."""
    dates = pd.DatetimeIndex(sorted({*nights["run_date"], *expired}))
    step = min(np.diff(dates) / pd.Timedelta(days=1), default=1)
    if step >= 28:
        due = pd.date_range(dates[0], dates[-1], freq="MS")
        missed = due[~due.to_period("M").isin(dates.to_period("M"))]
    else:
        missed = pd.date_range(dates[0], dates[-1], freq=f"{int(step)}D").difference(dates)
    shown_dates = list(nights["run_date"])
    if (step in (1, 7) or step >= 28) and len(missed) <= _MOST_GAPS:
        shown_dates += list(missed.strftime("%Y-%m-%d"))
    table = nights.set_index("run_date").reindex(sorted(shown_dates))
    return table.fillna({"status": "no run"}).reset_index()


def _spells(nights: pd.DataFrame) -> list[dict[str, object]]:
    """Describe each stretch of nights with one model, by its first night and a few figures."""
    runs = nights[nights["status"] != "no run"]
    first_dates = runs.groupby("model_id")["run_date"].min()
    spells = []
    for _, spell in runs.groupby(runs["model_changed"].astype(bool).cumsum()):
        first = spell.iloc[0]
        published = spell[spell["status"] == "published"]
        spells.append(
            {
                **first,
                "first_used": first_dates[first["model_id"]],
                "published": len(published),
                "stopped": len(spell) - len(published),
                "mean_probability": published["mean_probability"].mean(),
            }
        )
    return spells


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """Give the table of `nights` as history.csv has it, with the drifted features as one text."""
    return table.assign(drifted=table["drifted"].map(", ".join))


def files(table: pd.DataFrame, expired: Sequence[str]) -> dict[str, bytes]:
    """Make history.html and history.csv. The `expired` dates have scores, but no summary."""
    models = {name: _with_gaps(nights, expired) for name, nights in table.groupby("model")}
    shown_dates = {date for nights in models.values() for date in nights["run_date"]}
    latest = table[table["run_date"] == table["run_date"].max()]
    page = documents.html(
        "history.html",
        headline=headline(table),
        is_bad=any(latest["drifted"]) or any(latest["failed_gates"]),
        expired=expired,
        missing=sorted(shown_dates.difference(table["run_date"])),
        models=models,
        night_by_night=night_by_night,
        spells=_spells,
        open_nights=_OPEN_NIGHTS,
        expected_auc_limit=EXPECTED_AUC_LIMIT,
    )
    return {"history.html": page, "history.csv": documents.csv(flat(table))}


def headline(table: pd.DataFrame) -> list[str]:
    """Say how the latest night went, and then count the nights that stopped, drifted or changed."""
    if table.empty:
        return ["No night has a summary any more."]
    dates = table["run_date"]
    last_date = dates.max()
    latest = table[dates == last_date]
    lines = []
    failed = latest["failed_gates"].iloc[0]
    if failed:
        lines.append(f"The latest night, {last_date}, was not published: {failed} failed.")
    features = latest["drifted"].explode().dropna().unique()
    if len(features):
        lines.append(
            f"On {last_date}, the latest night, the feed had changed in {listed(features)}."
        )
    elif latest["max_feature_psi"].isna().all():
        lines.append(f"The latest night, {last_date}, has no figures of drift by feature.")
    else:
        lines.append(f"On {last_date}, the latest night, no feature had drifted.")
    lines.append(f"{counted(dates.nunique(), 'night')}, from {dates.min()} to {last_date}.")

    stopped = dates[table["status"] == "stopped"].unique()
    if len(stopped):
        lines.append(
            f"A gate or check stopped {counted(len(stopped), 'night')}, last on {stopped[-1]}."
        )
    drifted = dates[table["drifted"].map(bool)].unique()
    if len(drifted):
        lines.append(
            f"Features drifted on {counted(len(drifted), 'night')}, first on {drifted[0]}."
        )
    return lines + _changes_of_model(table)


def _changes_of_model(table: pd.DataFrame) -> list[str]:
    """Say how often the model changed and how, unless it never did."""
    changes = table[table["model_change"] != ""]
    if changes.empty:
        return []
    last_date, last_kind = changes[["run_date", "model_change"]].iloc[-1]
    how = "back to an earlier one" if last_kind == ROLL_BACK else f"with a {last_kind}"
    line = f"The model changed {counted(len(changes), 'time')}, last on {last_date}, {how}."
    if len(changes) == 1:
        return [line]
    counts = changes["model_change"].value_counts()
    kinds = [counted(counts[kind], kind) for kind in CHANGES if kind in counts]
    in_all = ", ".join(kinds).replace("refreshs", "refreshes")
    lines = [f"{line} In all: {in_all}."]
    if ROLL_BACK in counts and last_kind != ROLL_BACK:
        lines.append(
            f"The last roll-back was on {changes['run_date'][changes['rolled_back']].max()}."
        )
    return lines
