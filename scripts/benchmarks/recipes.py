"""The two published recipes, reproduced through leafcal on the credit table."""

from typing import Any

import numpy as np
import pandas as pd
from common import EXTRA_TREES_C, LIGHTGBM_C, published_extra_trees, published_lightgbm, show, table
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold, train_test_split
from xgboost import XGBClassifier

import calibration


def leaf_regression(rows: pd.DataFrame, forest: Any, c: float, published: float) -> dict[str, Any]:
    recipe = {"C": c, "fit_intercept": False, "rescale": False, "folds": 2}
    aucs = []
    for seen, held in StratifiedKFold(5, shuffle=True, random_state=102).split(rows, rows["label"]):
        model = calibration.train(
            rows.iloc[seen], "label", forest=forest, calibrator="leaf_lr", calibrator_params=recipe
        )
        aucs.append(
            roc_auc_score(rows["label"].iloc[held], model.predict(rows.iloc[held])["probability"])
        )
    assert abs(np.mean(aucs) - published) < 0.003
    return {"forest": type(forest).__name__, "AUC": np.mean(aucs), "published": published}


def platt(rows: pd.DataFrame, forest: Any) -> dict[str, Any]:
    seen, rest = train_test_split(rows, test_size=0.5, random_state=0)
    aside, held = train_test_split(rest, test_size=0.5, random_state=0)
    forest.fit(seen.drop(columns="label"), seen["label"])
    scored = calibration.calibrate(aside, "label", forest=forest, calibrator="platt").predict(held)
    auc, loss = (
        [metric(held["label"], predicted) for _, predicted in scored.items()]
        for metric in (roc_auc_score, log_loss)
    )
    assert abs(auc[1] - auc[0]) < 1e-6
    assert loss[1] < loss[0] + 0.001
    spread = scored.std()
    return {
        "forest": type(forest).__name__,
        "AUC": auc[1],
        "log loss before": loss[0],
        "after": loss[1],
        "sd before": spread["score"],
        "sd after": spread["probability"],
    }


def main() -> None:
    features, label = table("credit")
    rows = features.assign(label=label)
    published = [
        (published_lightgbm(), LIGHTGBM_C, 0.7832),
        (published_extra_trees(), EXTRA_TREES_C, 0.7838),
    ]
    show([leaf_regression(rows, *recipe) for recipe in published])
    forests = (RandomForestClassifier(n_jobs=-1), XGBClassifier(), AdaBoostClassifier())
    show([platt(rows, forest.set_params(random_state=0)) for forest in forests])


if __name__ == "__main__":
    main()
