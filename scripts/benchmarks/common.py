"""What the benchmarks share: the public tables, the published forests, and timing."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from lightgbm import LGBMClassifier
from sklearn.ensemble import ExtraTreesClassifier

import calibration

LIGHTGBM_C, EXTRA_TREES_C = 0.001354, 0.001756
# For each table: its file, how pandas reads it, the label, its positive value, and what to drop.
_TABLES: dict[str, tuple[str, dict[str, Any], str, object, list[str]]] = {
    "credit": ("credit.csv.gz", {}, "default.payment.next.month", 1, ["ID"]),
    "bank": ("bank.csv.gz", {"sep": ";"}, "y", "yes", ["duration"]),
    "adult": ("adult.data.gz", {"header": None, "skipinitialspace": True}, "14", ">50K", []),
    "shoppers": ("shoppers.csv.gz", {}, "Revenue", True, []),
    "telco": ("telco.csv.gz", {"na_values": " "}, "Churn", "Yes", ["customerID"]),
    "hmeq": ("hmeq.csv.gz", {}, "BAD", 1, []),
    "access": ("access.csv.gz", {"dtype": str}, "ACTION", "0", []),
}
_AFTER_GRADING = ["sub_grade", "interest_rate", "installment", "loan_status", "balance"]
_AFTER_GRADING += ["paid_total", "paid_principal", "paid_interest", "paid_late_fees"]
_OF_CLASSES: dict[str, tuple[str, dict[str, Any], str, object, list[str]]] = {
    "segments": ("segments.csv.gz", {}, "Segmentation", None, ["ID"]),
    "grades": ("grades.csv.gz", {}, "grade", None, _AFTER_GRADING),
    "dropout": ("dropout.csv.gz", {"sep": ";"}, "Target", None, []),
    "beans": ("beans.csv.gz", {}, "Class", None, ["Bean ID"]),
    "letters": ("letters.csv.gz", {}, "Letter", None, []),
}
TABLES, TABLES_OF_CLASSES = tuple(_TABLES), tuple(_OF_CLASSES)


def data_folder() -> Path:
    if "LEAFCAL_DATA" not in os.environ:
        sys.exit("Set LEAFCAL_DATA to the folder of public tables that docs/figures.md lists.")
    return Path(os.environ["LEAFCAL_DATA"])


def table(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """A public table's features and labels. Several classes are numbered in rising order."""
    file, options, label, positive, dropped = (_TABLES | _OF_CLASSES)[name]
    rows = pd.read_csv(data_folder() / file, **options).rename(columns=str)
    codes = pd.factorize(rows[label], sort=True)[0] if positive is None else rows[label] == positive
    return rows.drop(columns=[label, *dropped]), np.asarray(codes, int)


def merchants(
    rows: int, n_values: int, logit: float, seed: int = 0
) -> tuple[pd.DataFrame, np.ndarray]:
    """Made-up payments, with three columns of many values: a few common ones, and a long tail."""
    random = np.random.default_rng(seed)
    features = pd.DataFrame(random.normal(size=(rows, 5))).add_prefix("x")
    risk = logit + 0.6 * features["x0"] + 0.4 * features["x1"] * (features["x2"] > 0)
    for name, size, spread in (
        ("merchant", n_values, 0.9),
        ("postcode", n_values // 8, 0.5),
        ("product", 300, 0.4),
    ):
        shares = 1 / (np.arange(size) + 20) ** 0.8
        codes = random.choice(size, rows, p=shares / shares.sum())
        features[name] = pd.Series(random.permutation(size)[codes]).map(f"{name[0]}{{}}".format)
        risk += spread * random.normal(size=size)[codes]
    return features, (random.logistic(size=rows) < risk).to_numpy(dtype=int)


def published_lightgbm(**changes: Any) -> LGBMClassifier:
    settings = {
        "n_estimators": 100,
        "learning_rate": 0.012506,
        "num_leaves": 76,
        "min_child_samples": 51,
        "subsample": 0.509384,
        "colsample_bytree": 0.711932,
    }
    return LGBMClassifier(**settings | changes, random_state=0, verbose=-1)


def published_extra_trees() -> ExtraTreesClassifier:
    return ExtraTreesClassifier(
        100,
        class_weight="balanced_subsample",
        min_samples_leaf=49,
        max_features=0.900676,
        bootstrap=True,
        random_state=0,
        n_jobs=-1,
    )


def with_leaf_lr(forest: Any, features: pd.DataFrame, label: np.ndarray) -> calibration.Model:
    """Wrap a fitted forest, so that leafcal and the peer run the very same trees."""
    rows = features.assign(label=label).sample(5000, random_state=0)
    params = {"C": LIGHTGBM_C, "folds": 2}
    return calibration.calibrate(
        rows, "label", forest=forest, calibrator="leaf_lr", calibrator_params=params, accept="seen"
    )


def credit_model() -> tuple[pd.DataFrame, LGBMClassifier, calibration.Model]:
    features, label = table("credit")
    forest = published_lightgbm().fit(features, label)
    return features, forest, with_leaf_lr(forest, features, label)


def jittered(features: pd.DataFrame, rows: int, seed: int = 0) -> pd.DataFrame:
    """Resample the rows, and move each number by about 1%, so that no two rows are alike."""
    random = np.random.default_rng(seed)
    drawn = features.iloc[random.integers(len(features), size=rows)].reset_index(drop=True)
    numbers = drawn.select_dtypes("number")
    return drawn.assign(
        **{name: column * random.normal(1, 0.01, rows) for name, column in numbers.items()}
    )


def seconds(*jobs: Callable[[], object], repeats: int = 3) -> list[float]:
    """Each job's best time. Jobs take turns, so that the machine's slow spells hit them alike."""
    times = np.empty((repeats, len(jobs)))
    for repeat in range(repeats):
        for place, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            times[repeat, place] = time.perf_counter() - start
    return times.min(axis=0).tolist()


def show(rows: Sequence[dict[str, Any]]) -> None:
    print(
        pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format, na_rep=""),
        "\n",
        flush=True,
    )


@contextmanager
def peak_memory(pid: int) -> Iterator[dict[str, float]]:
    """The most resident MB of a Python driver, of its JVM, and of any one Python worker."""
    peaks = dict.fromkeys(("driver MB", "JVM MB", "worker MB"), 0.0)
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            with suppress(psutil.Error):  # a process may end at any moment
                driver = psutil.Process(pid)
                for process in (driver, *driver.children(recursive=True)):
                    child = "JVM" if process.name() == "java" else "worker"
                    key = f"{'driver' if process == driver else child} MB"
                    peaks[key] = max(peaks[key], process.memory_info().rss / 2**20)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def run_job(name: str, flags: dict[str, Any], assignments: Sequence[str] = ()) -> dict[str, Any]:
    """What `leafcal score` or `evaluate` does, on the session that is running."""
    from calibration import sessions
    from calibration.cli.commands import JOBS
    from calibration.cli.gathering import Settings
    from calibration.jobs.session import JobSession

    options = Settings({}, assignments, flags).options(JOBS[name].options)
    with JobSession(lambda: sessions.active(name)) as running:
        return dict(JOBS[name].run(options, running).data)
