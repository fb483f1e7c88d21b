"""Samples and verdicts on each shape of table, where the truth is known. `-s` prints the figures.

9% of rows are positive, or 1% for the rare event, and 3% before thinning. Uneven weights are
lognormal, with a sigma of 1.5. docs/figures.md has the results.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import log_loss, roc_auc_score

import calibration

pytestmark = [pytest.mark.trial, pytest.mark.filterwarnings("ignore::UserWarning")]
FOREST = {"forest_params": {"n_estimators": 40, "learning_rate": 0.1, "num_leaves": 8}}
ROWS, SEEDS, RUNS = 20_000, 20, 400
ALARMS = ("slightly off", "not calibrated")
GRADES = "A=0.02,B=0.1,C=1"


@dataclass(frozen=True)
class Shape:
    sizes: str = "one"  # how many rows a customer has
    named_by: str | None = None  # "id", "join", or "row" for a number given to each row
    varies: bool = False  # whether a customer's rows differ
    own_labels: bool = False  # whether each row's label is drawn by itself
    banded: bool = False
    level: float = -2.8
    weighted: bool = False
    kept: float = 1.0  # the share of negatives that the user keeps, and weights to stand for all
    monthly: bool = False  # whether a customer's rows are months, and the report is over those

    def table(self, rows, seed):
        """A row is positive where its `luck` lies below its probability."""
        random = np.random.default_rng(seed)
        sizes = {
            "one": lambda: np.ones(rows, int),
            "few": lambda: random.integers(1, 5, rows * 2 // 5),
            "five": lambda: np.full(rows // 5, 5),
            "six": lambda: np.full(rows // 6, 6),
            "fifty": lambda: np.full(rows // 50, 50),
            "uneven": lambda: np.where(random.random(rows * 2 // 3) < 0.005, 100, 1),
        }[self.sizes]()
        a, b, c = random.normal(size=(3, len(sizes)))
        if self.banded:
            a, b, c = (x.round().clip(-2, 2) for x in (a, b, c))
        customers = pd.DataFrame({"a": a, "b": b, "c": c, "luck": random.random(len(sizes))})
        table = customers.iloc[customers.index.repeat(sizes)].reset_index(names="id")
        if self.varies:
            table["c"] = random.normal(size=len(table))
        if self.own_labels:
            table["luck"] = random.random(len(table))
        if self.named_by == "join":
            table["device"] = f"{seed}-" + table["id"].astype(str)
        if self.weighted:
            table["w"] = random.lognormal(sigma=1.5, size=len(table))
        if self.monthly:
            table["month"] = table.groupby("id").cumcount()
        table["id"] = (table.index if self.named_by == "row" else table["id"]) + seed * 10**7
        return table.assign(y=table["luck"] < expit(self.level + table["a"] + 0.5 * table["b"]))

    def before_thinning(self, rows):
        """The size of a table of which about so many rows are kept."""
        positives = expit(self.level + 0.5)
        return round(rows / (positives + (1 - positives) * self.kept))

    @property
    def ids(self):
        return ["id"] if self.named_by else []

    def given(self, table):
        """The arguments of `train` and `evaluate`."""
        rows = table.drop(columns=["luck"] if self.named_by else ["luck", "id"])
        if self.kept < 1:
            draws = np.random.default_rng(table["id"].iloc[0] + 1).random(len(rows))
            rows = rows.assign(w=np.where(rows["y"], 1, 1 / self.kept))
            rows = rows[rows["y"] | (draws < self.kept)]
        given = {"label": "y", "weight": "w" if "w" in rows else None}
        if self.named_by != "join":
            return given | {"table": rows, "id": self.ids}
        labels = table[["id", "y"]].drop_duplicates()
        return given | {"table": rows.drop(columns="y"), "label_input": labels, "on": "id"}

    def trained(self, seed, thinned):
        """A model, and the arguments that evaluate it on its holdout."""
        given = self.given(self.table(self.before_thinning(ROWS), seed))
        label = "y" if "y" in given["table"] else None
        training, held = calibration.split(given["table"], 0.3, id=self.ids, label=label)
        options = FOREST | {"max_rows": 4000 if thinned else ROWS, "calibrator": "platt"}
        return calibration.train(**given | {"table": training}, **options), given | {"table": held}


SHAPES = {
    "no id": Shape(),
    "unique ids": Shape(named_by="id"),
    "5 rows an id, one label": Shape("five", "id", varies=True),
    "50 rows an id, own labels": Shape("fifty", "id", varies=True, own_labels=True),
    "1 or 100 rows an id": Shape("uneven", "id"),
    "joined labels": Shape("five", "join"),
    "copies, no id": Shape("few"),
    "copies with own ids": Shape("few", "row"),
    "125 distinct rows": Shape(banded=True),
    "a rare event": Shape(level=-5),
    "uneven weights": Shape(weighted=True),
    "weights that undo thinning": Shape(level=-4, kept=0.04),
    "6 months an id, over the months": Shape("six", "id", varies=True, monthly=True),
}
# evaluate and drift look for no copies, so they need the id that copies share.
KNOWN_UNITS = [name for name in SHAPES if not name.startswith("copies")]


@pytest.mark.parametrize("thinned", [False, True])
@pytest.mark.parametrize("name", SHAPES)
def test_held_out_figures_are_those_of_new_units(name, thinned):
    shape, found = SHAPES[name], []
    for seed in range(SEEDS * (3 if shape.sizes == "uneven" or shape.weighted else 1)):
        model, holdout = shape.trained(seed, thinned)
        new = shape.table(5 * ROWS, seed + 1000)
        predicted = model.predict(new)["probability"]
        truth = expit(shape.level + new["a"] + 0.5 * new["b"])
        auc = roc_auc_score(new["y"], predicted, sample_weight=new.get("w"))
        report = calibration.evaluate(**holdout, model=model).metrics["columns"]["probability"]
        out_of_fold = model.describe()["out_of_fold"]["probability"]["auc"]
        found.append([auc, out_of_fold - auc, report["auc"] - auc, predicted.mean() / truth.mean()])
    auc, fold_gap, holdout_gap, level = np.mean(found, axis=0)
    print(
        f"\n| {name} | {thinned} | {auc:.3f} | {fold_gap:+.3f} | {holdout_gap:+.3f} | {level:.3f} |"
    )
    assert max(abs(fold_gap), abs(holdout_gap)) < 0.02
    assert abs(level - 1) < 0.05


def as_if_true(shape, model, rows, seed):
    """New rows whose labels follow the model, with two rivals that are equally rough."""
    table = shape.table(rows, seed)
    table["p"] = model.predict(table)["probability"]
    noise = np.random.default_rng(seed + 10**6).normal(0, 0.5, (2, table["id"].nunique()))
    for rival, error in zip(("one", "other"), noise, strict=True):
        table[rival] = expit(logit(table["p"]) + error[pd.factorize(table["id"])[0]])
    return table.assign(y=table["luck"] < table["p"])


def gate_fails(model, table, ids):
    summary = calibration.drift(table, model, id=ids or None, gate="max_feature_psi<0.1")
    return not summary["gates"][0]["passed"]


def one_run(shape, model, seed, truths):
    table = as_if_true(shape, model, shape.before_thinning(3000), seed)
    given = shape.given(table)
    options = {"grades": GRADES, "over": "month" if shape.monthly else None}
    report = calibration.evaluate(**given, model=model, search=True, **options)
    periods = [period["columns"]["probability"]["verdict"] for period in report.metrics["periods"]]
    found, grades = report.metrics["columns"]["probability"], report.grades.dropna()
    rivals = calibration.evaluate(**given, probability=["one", "other", "p"]).metrics
    equals, unequals = rivals["comparisons"]
    auc, loss = truths
    return {
        "verdict": found["verdict"] in ALARMS,
        "period": any(verdict in ALARMS for verdict in periods),
        "grade's verdict": grades["verdict"].isin(ALARMS).mean(),
        "grade": (grades["jeffreys_p"] < 0.01).mean(),
        "search": bool(report.metrics["weak_spots"]),
        "drift": gate_fails(model, table, shape.ids),
        "winner": equals["better"] is not None,
        "auc": found["auc_low"] is None or found["auc_low"] <= auc <= found["auc_high"],
        "rate": grades["mean_prediction"].between(grades["rate_low"], grades["rate_high"]).mean(),
        "difference": unequals["log_loss_low"] <= loss <= unequals["log_loss_high"],
    }


@pytest.mark.parametrize("name", KNOWN_UNITS)
def test_a_true_model_raises_few_alarms_and_intervals_cover(name):
    shape, runs = SHAPES[name], []
    for thinned in (False, True):
        model, _ = shape.trained(0, thinned)
        large = as_if_true(shape, model, 1_000_000, 999)
        # Each row stands as both classes, weighted by its probability.
        both = pd.concat([large.assign(y=1, w=large["p"]), large.assign(y=0, w=1 - large["p"])])
        of_p, of_one = (log_loss(both["y"], both[n], sample_weight=both["w"]) for n in ("p", "one"))
        truths = roc_auc_score(both["y"], both["p"], sample_weight=both["w"]), of_p - of_one
        seeds = range(1000 + thinned, 1000 + RUNS, 2)
        runs += [one_run(shape, model, seed, truths) for seed in seeds]
    found = pd.DataFrame(runs).mean()
    print(f"\n| {name} | {' | '.join(f'{share:.1%}' for share in found)} |")
    of_verdicts = dict.fromkeys(["verdict", "period", "grade's verdict"], 0.005)
    allowed = pd.Series(
        of_verdicts | {"grade": 0.01, "search": 0.02, "drift": 0.002, "winner": 0.05}
    )
    assert (found[allowed.index] <= allowed + 2 * np.sqrt(allowed / RUNS)).all(), found
    assert (found[["auc", "rate", "difference"]] >= 0.93).all(), found


SAMPLED_SHAPES = {
    name: shape for name, shape in SHAPES.items() if name in KNOWN_UNITS and shape.sizes != "one"
} | {
    "uneven weights": SHAPES["uneven weights"],
    "5 rows an id, uneven weights": Shape("five", "id", varies=True, weighted=True),
    "5 rows an id, a rare event": Shape("five", "id", varies=True, level=-5.5),
}
del SAMPLED_SHAPES["joined labels"]  # whose units are those of the first shape


def with_truth(shape, rows, seed):
    """New rows with their true probability, and two rivals that are equally rough."""
    table = shape.table(rows, seed)
    true_logit = shape.level + table["a"] + 0.5 * table["b"]
    noise = np.random.default_rng(seed + 10**6).normal(0, 0.5, (2, table["id"].nunique()))
    one, other = noise[:, pd.factorize(table["id"])[0]]
    return table.assign(
        p=expit(true_logit), one=expit(true_logit + one), other=expit(true_logit + other)
    )


@pytest.mark.parametrize("name", SAMPLED_SHAPES)
def test_the_same_where_chance_is_measured_on_a_sample(name, monkeypatch):
    """The sample holds 4,000 to 8,000 of 40,000 rows: far fewer than a real one would."""
    monkeypatch.setattr("calibration.measures.unit_sample.MOST_ROWS", 8000)
    monkeypatch.setattr("calibration.engines.pandas.BATCH_ROWS", 10_000)
    shape, runs = SAMPLED_SHAPES[name], []
    large = with_truth(shape, 1_000_000, 999)
    both = pd.concat([large.assign(y=1, w=large["p"]), large.assign(y=0, w=1 - large["p"])])
    auc = roc_auc_score(both["y"], both["p"], sample_weight=both["w"])
    of_p, of_one = (log_loss(both["y"], both[n], sample_weight=both["w"]) for n in ("p", "one"))
    for seed in range(1000, 1000 + RUNS // 2):
        given = shape.given(with_truth(shape, 40_000, seed))
        report = calibration.evaluate(**given, probability=["one", "other", "p"], grades=GRADES)
        found, grades = report.metrics["columns"]["p"], report.grades.query("column == 'p'")
        equals, unequals = report.metrics["comparisons"]
        is_inside = grades["mean_prediction"].between(grades["rate_low"], grades["rate_high"])
        runs.append(
            {
                "verdict": found["verdict"] in ALARMS,
                "grade's verdict": grades["verdict"].isin(ALARMS).mean(),
                "winner": equals["better"] is not None,
                "auc": found["auc_low"] <= auc <= found["auc_high"],
                "rate": is_inside[grades["rows"] > 0].mean(),
                "difference": unequals["log_loss_low"]
                <= of_p - of_one
                <= unequals["log_loss_high"],
            }
        )
    found = pd.DataFrame(runs).mean()
    print(f"\n| {name} | {' | '.join(f'{share:.1%}' for share in found)} |")
    allowed = pd.Series({"verdict": 0.005, "grade's verdict": 0.005, "winner": 0.05})
    assert (found[allowed.index] <= allowed + 2 * np.sqrt(allowed / len(runs))).all(), found
    # With ids and uneven weights, an interval from all of the rows covers 91.5% on these seeds.
    assert (found[["auc", "rate", "difference"]] >= 0.9).all(), found
