"""Add this version's models to tests/saved. One that is already there is never written again."""

from pathlib import Path

import pandas as pd

import calibration
from calibration.cli.demo_table import customers
from calibration.model.migrations import FORMAT

SAVED = Path(__file__).parents[1] / "tests/saved"
SMALL = {"n_estimators": 4, "max_depth": 4}
PAIRS = [
    ("lightgbm", "leaf_lr", SMALL),
    ("lightgbm", "none", SMALL),
    ("xgboost", "blend", SMALL),
    ("extra_trees", "beta", SMALL),
    (
        "random_forest",
        "isotonic",
        {"n_estimators": 2, "max_leaf_nodes": None, "min_samples_leaf": 1},
    ),
    ("adaboost", "shift", {"n_estimators": 4}),
]


def table(rows: int, seed: int) -> pd.DataFrame:
    """The demo's table, with a date in place of a number."""
    frame = customers(rows, seed)
    joined = pd.Timestamp("2025-01-01") - pd.to_timedelta(30 * frame.pop("tenure_months"), "D")
    return frame.assign(joined=joined.dt.strftime("%Y-%m-%d"))


def main() -> None:
    if not (SAVED / "rows.csv").exists():
        table(40, 1).replace({"plan": {"annual": "weekly"}}).to_csv(SAVED / "rows.csv", index=False)
    rows, seen = pd.read_csv(SAVED / "rows.csv", float_precision="round_trip"), table(5000, 0)
    models = {
        f"{forest}-{kind}": calibration.train(
            seen,
            "churned",
            id="customer_id",
            forest=forest,
            forest_params=params,
            calibrator=kind,
            max_rows=4000,
        )
        for forest, kind, params in PAIRS
    }
    models["score_column-platt"] = calibration.calibrate(
        seen, "churned", score_column="support_calls", calibrator="platt"
    )
    later = table(2000, 2).assign(customer_id=lambda rows: rows["customer_id"] + 10**6)
    models["xgboost-platt-on-blend"] = calibration.calibrate(
        later, forest=models["xgboost-blend"], calibrator="platt"
    )
    for name, model in models.items():
        if not (path := SAVED / f"format-{FORMAT}/{name}.model").exists():
            model.save(path)
            expected = model.predict(rows)
            if model.describe()["forest"]["trees"]:
                expected = expected.join(pd.DataFrame(model.leaves(rows)).add_prefix("tree"))
            expected.to_csv(path.with_suffix(".csv"), index=False)


if __name__ == "__main__":
    main()
