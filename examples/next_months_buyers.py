"""From a log of purchases to each customer's chance of buying next month.

    python examples/next_months_buyers.py cdnow.csv.gz

The purchases serve twice: those up to a snapshot give its features, and those after it its label.
"""

import sys

import pandas as pd

import calibration


def snapshots_of(purchases: pd.DataFrame) -> pd.DataFrame:
    """Describe each customer at the end of each month, by what was known then."""
    snapshots = []
    for day in pd.date_range(purchases["date"].min(), purchases["date"].max(), freq="ME"):
        known = purchases[purchases["date"] <= day].groupby("customer_id")
        customers = known.agg(orders=("date", "size"), spent=("dollar_value", "sum"))
        customers["days_since_order"] = (day - known["date"].max()).dt.days
        snapshots.append(customers.reset_index().assign(snapshot=day))
    return pd.concat(snapshots, ignore_index=True)


def next_months_buyers(purchases: pd.DataFrame) -> pd.DataFrame:
    """Give the latest snapshot's customers, with the likeliest to buy within 30 days first."""
    snapshots = snapshots_of(purchases)
    # The latest snapshot has no outcome yet, so training leaves it out.
    model = calibration.train(
        snapshots,
        label="buys",
        id="customer_id",
        time="snapshot",
        horizon="30d",
        label_input=purchases,
        label_time="date",
    )
    latest = snapshots[snapshots["snapshot"] == snapshots["snapshot"].max()]
    return calibration.score(latest, model).sort_values("probability", ascending=False)


if __name__ == "__main__":
    buyers = next_months_buyers(pd.read_csv(sys.argv[1], parse_dates=["date"]))
    print(buyers.head(10).round(3).to_string(index=False))
    print(f"Expect {buyers['probability'].sum():,.0f} of {len(buyers):,} customers to buy.")
