"""The summaries of many nights, as one table."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from calibration.monitoring.summary import METRICS

PSI, BEYOND_CHANCE = "psi.", "psi_beyond_chance."  # before a feature's name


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
        }
        for date, summary in sorted(summaries.items())
        for name, figures in summary.get("models", {"": summary}).items()
    ]
    fixed = ["run_date", "model", "model_id", "drifted", *METRICS]
    table = pd.DataFrame(rows, columns=None if rows else fixed)
    earlier = table.groupby("model")["model_id"].shift()
    table.insert(3, "model_changed", earlier.notna() & (earlier != table["model_id"]))
    return table.astype(dict.fromkeys(table.columns[6:], float))


def by_feature(table: pd.DataFrame, start: str) -> pd.DataFrame:
    """One figure's columns, under the features' names."""
    found = [name for name in table.columns if name.startswith(start)]
    return (
        table[found].rename(columns=lambda name: name.removeprefix(start)).dropna(axis=1, how="all")
    )


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """As history.csv has it."""
    return table.assign(drifted=table["drifted"].map(", ".join))
