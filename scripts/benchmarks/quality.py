"""Held-out log loss of `auto` beside the published recipes and CalibratedClassifierCV."""

from typing import Any

import numpy as np
import pandas as pd
from common import (
    EXTRA_TREES_C,
    LIGHTGBM_C,
    TABLES,
    published_extra_trees,
    published_lightgbm,
    show,
    table,
)
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import calibration


def compare(name: str, forest: Any, c: float | None) -> dict[str, Any]:
    """With no C, `forest` is the stock peer, and leafcal gets no settings at all."""
    features, label = table(name)
    coded = features.astype(dict.fromkeys(features.select_dtypes("object"), "category"))
    if not isinstance(forest, LGBMClassifier):
        codes = {key: column.cat.codes for key, column in coded.select_dtypes("category").items()}
        coded = coded.assign(**codes)
    seen, held = train_test_split(
        np.arange(len(label)), test_size=1 / 3, stratify=label, random_state=1
    )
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


def main() -> None:
    studies = {
        "Published LightGBM": (published_lightgbm(), LIGHTGBM_C),
        "Published ExtraTrees": (published_extra_trees(), EXTRA_TREES_C),
        "No settings, beside stock LightGBM": (LGBMClassifier(verbose=-1), None),
    }
    for title, study in studies.items():
        rows = [compare(name, *study) for name in TABLES]
        mean = np.exp(np.log(pd.DataFrame(rows)["over best"]).mean())
        print(f"{title}: {mean:.4f} of the best peer's loss, in the geometric mean")
        show(rows)


if __name__ == "__main__":
    main()
