"""Held-out log loss of `auto` beside CatBoost, the published recipes and CalibratedClassifierCV.

Arguments choose the parts: `catboost`, `unseen` and `calibrators`; for several classes, `classes`
and `forest`.
"""

import sys
from typing import Any

import _over_time
import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from common import (
    EXTRA_TREES_C,
    LIGHTGBM_C,
    TABLES,
    TABLES_OF_CLASSES,
    data_folder,
    merchants,
    published_extra_trees,
    published_lightgbm,
    seconds,
    show,
    table,
)
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import calibration


def thirds(label: np.ndarray) -> list[np.ndarray]:
    return train_test_split(np.arange(len(label)), test_size=1 / 3, stratify=label, random_state=1)


def probabilities(model: calibration.Model, rows: pd.DataFrame) -> np.ndarray:
    found = model.predict(rows)
    return found.filter(like="probability_" if "prediction" in found else "probability").to_numpy()


def as_codes(features: pd.DataFrame) -> pd.DataFrame:
    texts = features.select_dtypes("string").astype("category")
    return features.assign(**{name: column.cat.codes for name, column in texts.items()})


def compare(name: str, forest: Any, c: float | None) -> dict[str, Any]:
    """With no C, `forest` is the stock peer, and leafcal gets no settings at all."""
    features, label = table(name)
    coded = features.astype(dict.fromkeys(features.select_dtypes("string"), "category"))
    if not isinstance(forest, LGBMClassifier):
        coded = as_codes(features)
    seen, held = thirds(label)
    X, y, X_held = coded.iloc[seen], label[seen], coded.iloc[held]

    raw = clone(forest).fit(X, y)
    peers = {"raw": raw.predict_proba(X_held)[:, 1]}
    if c:
        leaves = getattr(raw, "apply", lambda rows: raw.predict(rows, pred_leaf=True))
        encoder = OneHotEncoder(handle_unknown="ignore")
        recipe = make_pipeline(encoder, LogisticRegression(C=c, fit_intercept=False)).fit(
            leaves(X), y
        )
        peers["recipe"] = recipe.predict_proba(leaves(X_held))[:, 1]
    for method in ("sigmoid", "isotonic"):
        wrapped = CalibratedClassifierCV(forest, method=method, cv=5).fit(X, y)
        peers[method] = wrapped.predict_proba(X_held)[:, 1]
    losses = {key: log_loss(label[held], predicted) for key, predicted in peers.items()}

    model = calibration.train(
        features.iloc[seen].assign(label=y), "label", forest=forest if c else "lightgbm"
    )
    ours = log_loss(label[held], model.predict(features.iloc[held])["probability"])
    chosen = model.describe()["calibrator"]["kind"]
    return {
        "table": name,
        **losses,
        "leafcal": ours,
        "chose": chosen,
        "over best": ours / min(losses.values()),
    }


def beside_catboost(name: str, features: pd.DataFrame, label: np.ndarray) -> dict[str, Any]:
    """Both are told which columns are categories, and nothing else."""
    seen, held = thirds(label)
    categories = list(features.select_dtypes("string"))
    filled = features.fillna(dict.fromkeys(categories, "(missing)"))  # CatBoost takes no null there
    models = {}

    def ours() -> None:
        rows = features.iloc[seen].assign(label=label[seen])
        models["leafcal"] = calibration.train(rows, "label", classes="all", category=categories)

    def theirs() -> None:
        peer = CatBoostClassifier(verbose=0, allow_writing_files=False)
        models["CatBoost"] = peer.fit(filled.iloc[seen], label[seen], cat_features=categories)

    training = seconds(ours, theirs, repeats=1)
    new, new_filled = features.iloc[held], filled.iloc[held]
    predictors = (
        lambda: probabilities(models["leafcal"], new),
        lambda: models["CatBoost"].predict_proba(new_filled),
    )
    losses = [log_loss(label[held], predict()) for predict in predictors]
    predicting = seconds(*predictors)
    ratios = {"over best": losses, "training time": training, "predicting time": predicting}
    return {"table": name, "leafcal": losses[0], "CatBoost": losses[1]} | {
        key: one / other for key, (one, other) in ratios.items()
    }


def weighted_forest(name: str) -> dict[str, Any]:
    """Both sides get the same forest, and the same numbers for categories."""
    forest = RandomForestClassifier(class_weight="balanced", random_state=0, n_jobs=-1)
    features, label = table(name)
    (seen, held), coded = thirds(label), as_codes(features)
    X, y = coded.iloc[seen], label[seen]
    peers = {"raw": clone(forest)}
    for method in ("sigmoid", "isotonic", "temperature"):
        peers[method] = CalibratedClassifierCV(forest, method=method, cv=5)
    losses = {
        key: log_loss(label[held], peer.fit(X, y).predict_proba(coded.iloc[held]))
        for key, peer in peers.items()
    }
    model = calibration.train(X.assign(label=y), "label", classes="all", forest=forest)
    ours = log_loss(label[held], probabilities(model, coded.iloc[held]))
    found = {"leafcal": ours, "chose": model.describe()["calibrator"]["kind"]}
    return {"table": name, **losses, **found, "over best": ours / min(losses.values())}


def report(title: str, rows: list[dict[str, Any]]) -> None:
    mean = np.exp(np.log(pd.DataFrame(rows)["over best"]).mean())
    print(f"{title}: {mean:.4f} of the best peer's loss, in the geometric mean")
    show(rows)


def against_catboost() -> None:
    report("CatBoost's defaults", [beside_catboost(name, *table(name)) for name in TABLES])
    report(
        "The same, on a made-up rare event",
        [beside_catboost("merchants", *merchants(300_000, 45_000, -7.1))],
    )


def on_unseen_tables() -> None:
    """The tables that played no part in choosing the defaults, with their times and ids dropped."""
    found = []
    for name in ("electricity", "weather", "cdnow"):
        rows = _over_time.read(name, data_folder()).rows
        features = rows.drop(columns=["time", "label", "customer_id"], errors="ignore")
        found.append(beside_catboost(name, features, rows["label"].to_numpy(dtype=int)))
    report("CatBoost's defaults, on tables that chose no default", found)


def against_calibrators() -> None:
    studies = {
        "Published LightGBM": (published_lightgbm(), LIGHTGBM_C),
        "Published ExtraTrees": (published_extra_trees(), EXTRA_TREES_C),
        "No settings, beside stock LightGBM": (LGBMClassifier(verbose=-1), None),
    }
    for title, study in studies.items():
        report(title, [compare(name, *study) for name in TABLES if name != "access"])


if __name__ == "__main__":
    parts = {
        "catboost": against_catboost,
        "unseen": on_unseen_tables,
        "calibrators": against_calibrators,
        "classes": lambda: report(
            "Several classes, beside CatBoost's defaults",
            [beside_catboost(name, *table(name)) for name in TABLES_OF_CLASSES],
        ),
        "forest": lambda: report(
            "Several classes, with a class-weighted random forest",
            [*map(weighted_forest, TABLES_OF_CLASSES)],
        ),
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
