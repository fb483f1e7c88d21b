"""Add this version's models to tests/saved. One that is already there is never written again."""

from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import calibration
from calibration.cli.demo_table import customers
from calibration.parts.artifact import FORMAT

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


def with_newer_parts(
    seen: pd.DataFrame, later: pd.DataFrame, parent: calibration.Model
) -> dict[str, calibration.Model]:
    """Corrections, constraints, rates and a folded pipeline."""
    is_planted = (later["region"] == "east") | (later["lines"] == 2)
    later = later.assign(churned=later["churned"] | (is_planted & (later.index % 3 == 0)))
    by_region = calibration.calibrate(later, forest=parent, calibrator="platt", correct_by="region")
    # One plan and one age of device go together, which only the pair's rate can show.
    is_paired = (seen["device_age"] + seen["plan"].str.len()) % 5 == 0
    paired = seen.assign(churned=seen["churned"] | is_paired | (seen["device_age"] % 7 == 0))
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["plan", "region"]),
        (make_pipeline(SimpleImputer(), StandardScaler()), ["satisfaction", "monthly_fee"]),
    )
    pipeline = make_pipeline(steps, HistGradientBoostingClassifier(max_iter=4, max_depth=4))
    return {
        "lightgbm-corrected": by_region,
        "lightgbm-corrected-twice": calibration.calibrate(
            later, forest=by_region, calibrator="shift", correct_by="lines"
        ),
        "lightgbm-rates-monotone": calibration.train(
            paired,
            "churned",
            id="customer_id",
            category="device_age",
            monotone={"support_calls": 1},
            forest_params=SMALL,
        ),
        "pipeline-platt": calibration.calibrate(
            later, "churned", forest=pipeline.fit(seen, seen["churned"]), calibrator="platt"
        ),
    }


def with_classes_and_counters(seen: pd.DataFrame) -> dict[str, calibration.Model]:
    """Three classes with each kind of head, and CatBoost's categories."""
    went = np.select(
        [seen["churned"] == 1, seen["device_age"] % 7 < 2], ["left", "upgraded"], "stayed"
    )
    rows = seen.assign(went=went).drop(columns="churned")
    shared = {"classes": "all", "id": "customer_id", "category": "device_age", "max_rows": 4000}
    models = {
        f"{forest}-classes-{kind}": calibration.train(
            rows, "went", forest=forest, forest_params=SMALL, calibrator=kind, **shared
        )
        for forest, kind in (
            ("lightgbm", "blend"),
            ("random_forest", "leaf_lr"),
            ("catboost", "temperature"),
        )
    }
    later = rows.assign(
        went=rows["went"].mask((rows["region"] == "east") & (rows.index % 2 == 0), "left")
    )
    models["lightgbm-classes-corrected"] = calibration.calibrate(
        later,
        forest=models["lightgbm-classes-blend"],
        calibrator="dirichlet",
        correct_by="region",
        accept="seen",
    )
    columns = {"left": "support_calls", "stayed": "usage_trend"}
    models["score_columns-classes"] = calibration.calibrate(
        rows, "went", classes="all", score_columns=columns, calibrator="platt"
    )
    features = ["plan", "region", "autopay", "device_age", "satisfaction", "support_calls"]
    booster = CatBoostClassifier(
        25, depth=4, cat_features=features[:4], verbose=0, allow_writing_files=False
    )
    models["catboost-counters"] = calibration.calibrate(
        seen,
        "churned",
        forest=booster.fit(seen[features], went != "stayed"),
        accept="seen",
        calibrator="platt",
        grades="A=0.1,B=1",
    )
    return models


def with_refreshes(models: dict[str, calibration.Model]) -> dict[str, calibration.Model]:
    """Refreshes, on months in which customers who call support have begun to leave."""
    later = table(6000, 3).assign(month=lambda rows: (202501 + rows.index % 3).astype(str))
    later["customer_id"] += 2 * 10**6
    leaves_now = (later["support_calls"] > 1) & (later.index % 2 == 0)
    went = np.where(later["device_age"] % 7 < 2, "upgraded", "stayed")
    later["churned"] |= leaves_now
    later["went"] = np.where(later["churned"], "left", went)
    parents = ("xgboost-blend", "lightgbm-corrected", "score_column-platt")
    parents += ("lightgbm-classes-blend", "random_forest-classes-leaf_lr")
    return {
        f"{name}-refreshed": calibration.calibrate(later, forest=models[name], time="month")
        for name in parents
    }


def main() -> None:
    if not (SAVED / "rows.csv").exists():
        table(40, 1).replace({"plan": {"annual": "weekly"}}).to_csv(SAVED / "rows.csv", index=False)
    rows, seen = pd.read_csv(SAVED / "rows.csv"), table(5000, 0)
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
    models["score_column-knots"] = calibration.calibrate(
        seen.assign(churned=seen["churned"] & (seen["total_paid"] > 300)),
        "churned",
        score_column="total_paid",
    )
    # Those who pay less leave more often here, and one of the recorded rows has the code.
    no_score = rows["total_paid"].max()
    coded = (seen["total_paid"] / 20).round().mask(seen.index % 9 == 0, no_score)
    models["score_column-falling-coded"] = calibration.calibrate(
        seen.assign(total_paid=coded), "churned", score_column="total_paid"
    )
    later = table(2000, 2).assign(customer_id=lambda rows: rows["customer_id"] + 10**6)
    models["xgboost-platt-on-blend"] = calibration.calibrate(
        later, forest=models["xgboost-blend"], calibrator="platt"
    )
    models |= with_newer_parts(seen, later, models["lightgbm-leaf_lr"])
    models |= with_classes_and_counters(seen)
    models |= with_refreshes(models)
    for name, model in models.items():
        if not (path := SAVED / f"format-{FORMAT}/{name}.model").exists():
            model.save(path)
            expected = model.predict(rows)
            if model.describe()["forest"]["trees"]:
                expected = expected.join(pd.DataFrame(model.leaves(rows)).add_prefix("tree"))
            expected.to_csv(path.with_suffix(".csv"), index=False)


if __name__ == "__main__":
    main()
