"""history.html and history.csv."""

from collections.abc import Sequence

import pandas as pd

from calibration.errors import counted, listed
from calibration.monitoring.history import flat
from calibration.monitoring.summary import EXPECTED_AUC_LIMIT
from calibration.report import documents
from calibration.report.charts.trend import nights_of_model


def files(table: pd.DataFrame, expired: Sequence[str]) -> dict[str, bytes]:
    page = documents.html(
        "history.html",
        headline=headline(table),
        has_drifted=any(table["drifted"][table["run_date"] == table["run_date"].max()]),
        expired=expired,
        models={
            name: (nights_of_model(nights), nights.to_dict("records")[::-1])
            for name, nights in table.groupby("model")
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
    if len(bad_nights := dates[drifted.map(bool)].unique()):
        lines.append(
            f"Features drifted on {counted(len(bad_nights), 'night')}, first on {bad_nights[0]}."
        )
    if len(changes := dates[table["model_changed"]].unique()):
        lines.append(f"The model changed {counted(len(changes), 'time')}, last on {changes[-1]}.")
    return lines
