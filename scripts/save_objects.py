"""Add this release's pickles, pyspark.ml pipelines and published scores to tests/saved.

Run it with the release installed. What is already there is never written again.
"""

import pickle
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd
from pyspark.ml import Pipeline, PipelineModel
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import calibration
from calibration.cli import app
from calibration.parts.artifact import FORMAT

SAVED = Path(__file__).parents[1] / "tests/saved"


def main(folder: Path) -> None:
    folder.mkdir()
    model_path = SAVED / "format-1/xgboost-blend.model"
    model, rows = calibration.load(model_path), pd.read_csv(SAVED / "rows.csv")
    (folder / "model.pickle").write_bytes(pickle.dumps(model))

    features = rows[["plan", "age", "support_calls"]]
    labels = {
        "classifier": rows["churned"].map({0: "stays", 1: "leaves"}),
        "classes": rows["channel"],
    }
    for name, label in labels.items():
        classifier = calibration.CalibratedForestClassifier(
            "random_forest", "shift", forest_params={"n_estimators": 3}
        )
        classifier.fit(features, label)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(classifier))
        expected = pd.DataFrame(classifier.predict_proba(features), columns=classifier.classes_)
        expected.to_csv(folder / f"{name}.csv", index=False)

    SparkSession.builder.master("local[1]").config("spark.driver.host", "127.0.0.1").getOrCreate()
    stage = calibration.CalibratedForest(
        labelCol="churned",
        inputCols=list(features),
        calibrator="shift",
        forestParams={"n_estimators": 3},
    )
    Pipeline(stages=[stage]).save(str(folder / "pipeline"))
    PipelineModel([calibration.CalibratedForestModel(model, threshold=0.2)]).save(
        str(folder / "fitted")
    )
    flags = ["--input", SAVED / "rows.csv", "--model", model_path, "--output", folder / "scores"]
    app(["score", *map(str, flags), "--run-date", "2025-01-01"], standalone_mode=False)
    stopped = ["--run-date", "2024-12-31", "--gate", "rows>1000"]
    app(["score", *map(str, flags), *stopped], standalone_mode=False)
    publish_a_refresh(folder / "refreshed-scores")
    for checksum in list(folder.rglob(".*.crc")):
        checksum.unlink()


def publish_a_refresh(output: Path) -> None:
    """Publish a model, its refresh and a roll-back, and have a check stop the fourth night."""
    parent, refreshed = (
        SAVED / f"format-{FORMAT}/xgboost-blend{ending}.model" for ending in ("", "-refreshed")
    )
    feed = SparkSession.active().createDataFrame(pd.read_csv(SAVED / "rows.csv")).coalesce(1)
    # The recorded rows have a plan that no model knows.
    publish = partial(calibration.publish, output=output, accept="feed:plan")
    for day, model in enumerate((parent, refreshed, parent), start=1):
        publish(feed, model, run_date=f"2025-01-0{day}")
    broken = feed.withColumn("support_calls", F.lit(None).cast("long"))
    with suppress(calibration.GateError):
        publish(broken, parent, run_date="2025-01-04")


if __name__ == "__main__":
    if not (release := SAVED / f"release-{calibration.__version__}").exists():
        main(release)
