"""A made-up table whose true probabilities are known."""

import numpy as np
import pandas as pd
from scipy.special import softmax

CLASSES = ["card", "loan", "new car", "none"]
COLUMNS = ["probability_card", "probability_loan", "probability_new_car", "probability_none"]
SMALL = {"n_estimators": 12, "num_leaves": 6, "learning_rate": 0.3}


def drawn(truth, random):
    return (random.random((len(truth), 1)) > truth.cumsum(axis=1)[:, :-1]).sum(axis=1)


def products(rows, seed=0):
    """The table, and its rows x classes of true probabilities."""
    random = np.random.default_rng(seed)
    a, b, noise = random.normal(size=(3, rows))
    region = random.choice(["north", "south", "west"], rows)
    truth = softmax(np.c_[a, b - 0.5, (region == "north") - a - 1, 0 * a + 0.5], axis=1)
    table = pd.DataFrame({"id": seed * 10**6 + np.arange(rows), "a": a, "b": b, "noise": noise})
    return table.assign(region=region, bought=np.take(CLASSES, drawn(truth, random))), truth
