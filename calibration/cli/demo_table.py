"""Made-up tables of a telephone company's customers, for the demo, the docs and the benchmarks."""

import numpy as np
import pandas as pd

from calibration.logits import sigmoid

_MONTHS = pd.date_range("2024-01-01", "2025-04-01", freq="MS")
_RIVAL_OPENS = pd.Timestamp("2025-02-01")
_LASTING = ["customer_id", "plan", "region", "channel", "age"]
_CHANGING = [
    *("monthly_fee", "price_rise", "discount", "autopay", "data_gb", "usage_trend"),
    *("support_calls", "dropped_calls", "late_payments", "satisfaction"),
]


def customers(rows: int, seed: int = 0, first_id: int = 1) -> pd.DataFrame:
    """`customer_id`, 22 features with categories and missing values, and the label `churned`."""
    random = np.random.default_rng(seed)
    table, unhappy = _features(random, rows, first_id)
    table["churned"] = (random.random(rows) < sigmoid(_risk(table, unhappy))).astype(np.int64)
    return table


def over_time(rows: int, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give a snapshot of so many customers for each month, and the log of their cancellations.

    A newcomer takes each leaver's place. From February 2025 a rival triples the odds of leaving a
    monthly plan, which no feature shows.
    """
    random = np.random.default_rng(seed)
    lasting = _features(random, rows, 1)[0][_LASTING].copy()
    snapshots, cancellations = [], []
    for month in _MONTHS:
        table, unhappy = _features(random, rows, 1)
        table[_LASTING] = lasting
        snapshots.append(table[_LASTING + _CHANGING].assign(snapshot=month.date()))

        is_courted = (table["plan"] == "monthly").to_numpy() & (month >= _RIVAL_OPENS)
        risk = _risk(table, unhappy) - 1.2 + np.log(3) * is_courted
        leaves = random.random(rows) < sigmoid(risk)
        days = random.integers(1, month.days_in_month + 1, leaves.sum())
        cancelled_on = (month + pd.to_timedelta(days, unit="D")).date
        cancellations.append(table.loc[leaves, ["customer_id"]].assign(cancelled_on=cancelled_on))
        lasting.loc[leaves, "customer_id"] += rows
    return pd.concat(snapshots, ignore_index=True), pd.concat(cancellations, ignore_index=True)


def _features(
    random: np.random.Generator, rows: int, first_id: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """Draw the customers' columns, and how unhappy each is, which no column holds."""
    normal, poisson = (lambda: random.normal(size=rows)), (lambda mean: random.poisson(mean, rows))
    unhappy, use = normal(), normal()
    tenure = np.ceil(random.gamma(1.6, 16, rows)).astype(np.int64)
    plan = random.choice(["monthly", "annual", "two_year"], rows, p=[0.5, 0.3, 0.2])
    fee = np.exp(3.6 + 0.25 * use + 0.2 * normal()).round(2)
    table = pd.DataFrame(
        {
            "customer_id": np.arange(first_id, first_id + rows),
            "plan": plan,
            "region": random.choice(["north", "south", "east", "west", "islands"], rows),
            "channel": random.choice(["web", "shop", "phone", "partner"], rows),
            "age": np.clip(44 + 15 * normal(), 18, 95).astype(np.int64),
            "tenure_months": tenure,
            "monthly_fee": fee,
            "total_paid": (fee * tenure * (1 + 0.05 * normal())).round(2),
            "price_rise": np.maximum(0.04 * normal(), 0).round(3),
            "discount": random.choice([0.0, 0.1, 0.25], rows, p=[0.7, 0.2, 0.1]),
            "autopay": random.random(rows) < 0.6,
            "paperless": random.random(rows) < 0.7,
            "lines": 1 + poisson(0.7),
            "data_gb": np.exp(2 + 0.7 * use + 0.4 * normal()).round(1),
            "call_minutes": np.exp(5 + 0.4 * use + 0.6 * normal()).round(),
            "usage_trend": (0.2 * normal() - 0.08 * unhappy).round(3),
            "logins": poisson(np.exp(1.2 + 0.3 * use)),
            "days_since_login": np.floor(random.exponential(12 * np.exp(0.3 * unhappy))),
            "support_calls": poisson(np.exp(-0.5 + 0.6 * unhappy)),
            "dropped_calls": poisson(np.exp(0.5 + 0.4 * unhappy)),
            "late_payments": poisson(0.3),
            "device_age": random.integers(0, 60, rows),
            "satisfaction": np.clip(7 - 1.5 * unhappy + normal(), 0, 10).round(),
        }
    )
    table.loc[random.random(rows) < 0.35, "satisfaction"] = np.nan
    return table, unhappy


def _risk(table: pd.DataFrame, unhappy: np.ndarray) -> np.ndarray:
    """Give each customer's log odds of leaving."""
    plan, tenure, fee = table["plan"], table["tenure_months"], table["monthly_fee"]
    risk = (
        -2.9
        + 0.9 * unhappy
        + (plan == "monthly") * (1.0 + 12 * table["price_rise"])
        + 1.1 * np.exp(-tenure / 8)
        + 0.45 * table["late_payments"] * ~table["autopay"]
        + 0.8 * ((plan == "annual") & (tenure % 12 == 0))
        + 0.012 * (fee - 40)
        - 1.5 * table["usage_trend"]
        - 2.0 * table["discount"]
    )
    return risk.to_numpy()
