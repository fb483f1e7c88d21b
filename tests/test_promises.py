"""The two promises of docs/format.md. A name may be added to these lists, and none may leave."""

import inspect
import pickle
import shutil
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import typer.main
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import Pipeline, PipelineModel
from scipy.special import logit

import calibration
from calibration import calibrators, cli
from calibration.cli import gathering
from calibration.training.growers import KINDS

SAVED = Path(__file__).parent / "saved"
LABELS = "positive weight id label_input on unlabelled accept time horizon label_time as_of"
FITTING = "drop base_rate calibrator calibrator_params max_rows seed"
# Positional arguments, in order; then keyword ones.
REASONS = "reasons reasons_above reasons_min_effect reason_values reason_groups"
FUNCTIONS = {
    "train": (
        "table label",
        f"{LABELS} {FITTING} classes grades category forest forest_params monotone category_rates",
    ),
    "calibrate": (
        "table label",
        f"{LABELS} {FITTING} classes grades forest forest_file score_column score_columns "
        "features correct_by keep_ranking",
    ),
    "score": (
        "table model",
        f"prefix leaves id keep where positive {REASONS} grades",
    ),
    "column": ("model", f"prefix leaves positive {REASONS} grades"),
    "evaluate": (
        "table label",
        f"{LABELS} classes title model probability by "
        "bins binning gate over grades tolerance search",
    ),
    "publish": (
        "table model output",
        f"run_date gate format staging id keep where positive prefix leaves {REASONS} "
        "grades if_exists allow_empty route exact_text accept",
    ),
    "drift": ("table model", "gate id where positive accept"),
    "history": ("output", ""),
    "split": ("table share", "id label seed"),
    "load": ("path", ""),
    "register": ("spark name model", "positive"),
    "CalibratedForestClassifier": (
        "forest calibrator",
        "forest_params monotone category_rates calibrator_params max_rows seed",
    ),
}
READING = "input model id where run-date config set verbose result accept"
LABEL_FLAGS = (
    "label positive classes weight label-input on unlabelled time horizon label-time as-of"
)
REPORT_FLAGS = "report title by over grades bins binning tolerance"
COLUMN_FLAGS = "positive grades reasons reasons-above reasons-min-effect reason-values"
FLAGS = {
    "train": f"{READING} {LABEL_FLAGS} drop base-rate category forest monotone calibrator "
    f"overwrite holdout holdout-where {REPORT_FLAGS}",
    "calibrate": f"{READING} {LABEL_FLAGS} drop base-rate from forest-file score-column "
    "calibrator overwrite correct-by features score-columns keep-ranking grades",
    "score": f"{READING} models output keep prefix leaves if-exists allow-empty gate route "
    f"{COLUMN_FLAGS}",
    "evaluate": f"{READING} {LABEL_FLAGS} {REPORT_FLAGS} models probability search gate route",
    "history": "input report run-date config set verbose",
    "inspect": "model json",
    "export": f"model format output overwrite {COLUMN_FLAGS}",
    "demo": "dir rows",
}


def assert_names(actual, expected):
    assert sorted(actual) == sorted(expected.split())


def public(kind):
    return [name for name in vars(kind) if not name.startswith("_")]


def test_python_names():
    classes = "CalibratedForest CalibratedForestModel GateError InputError Model Report"
    assert_names(calibration.__all__, f"{' '.join(FUNCTIONS)} {classes}")
    for name, (positional, keywords) in FUNCTIONS.items():
        parameters = inspect.signature(getattr(calibration, name)).parameters.values()
        assert [
            parameter.name for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY
        ] == positional.split()
        assert_names(
            [
                parameter.name
                for parameter in parameters
                if parameter.kind == parameter.KEYWORD_ONLY
            ],
            keywords,
        )
    assert_names(
        public(calibration.Model), "model_id features predict leaves explain export save describe"
    )
    assert_names(
        public(calibration.Report),
        "metrics bins table gains grades confusion migration passed plot save",
    )
    assert issubclass(calibration.InputError, ValueError)
    assert not any(
        Path(calibration.__file__).with_name(f"{name}.py").exists() for name in FUNCTIONS
    )
    assert_names(
        [param.name for param in calibration.CalibratedForest().params],
        "featuresCol inputCols labelCol weightCol predictionCol probabilityCol rawPredictionCol "
        "threshold seed forest calibrator forestParams calibratorParams idCols dropCols "
        "positive maxRows monotone categoryRates",
    )


def test_flags_and_setting_keys():
    commands = typer.main.get_command(cli.app).commands
    assert list(commands) == list(FLAGS)
    for name, flags in FLAGS.items():
        assert_names([flag.opts[0].removeprefix("--") for flag in commands[name].params], flags)
        assert all(flag.help for flag in commands[name].params)
    reading = "path format options.* skip_rows decimal missing"
    nested = [f"{table}.{key}" for table in ("input", "label_input") for key in reading.split()]
    nested += [
        "output.path",
        "output.format",
        "output.exact_text",
        "output.staging",
        "output.options.*",
        "sample.max_rows",
        "spark.*",
        "models.*",
        "monotone.*",
        "reason_groups.*",
        "score_columns.*",
    ]
    nested += ["forest.kind", "forest.params.*", "calibrator.kind", "calibrator.params.*"]
    assert sorted(key for key in gathering.KEYS if "." in key) == sorted(nested)


def test_output_columns_and_json_keys(leafcal, files, model, this_year, tmp_path):
    report = calibration.evaluate(this_year, model=model, by="plan")
    assert " ".join(report.bins) == (
        "column segment_by segment bin lower upper rows positives weight mean_prediction "
        "observed_rate rate_low rate_high"
    )
    figures = report.metrics
    assert_names(
        figures,
        "rows excluded assumed_negative label positive weight model_id model_ids columns segments "
        "periods comparisons weak_spots gates warnings title provenance "
        "checks unmatched_labels time horizon as_of later",
    )
    assert_names(figures["segments"][0], "by value rows columns")
    assert_names(
        figures["columns"]["probability"],
        "auc log_loss brier ece ece_noise mce normalized_entropy mean_prediction base_rate "
        "observed_over_expected abs_z calibration_slope miscalibration discrimination uncertainty "
        "verdict gini ks average_precision auc_low auc_high",
    )
    assert_names(
        model.describe(),
        "model_id format parent label positive id weight base_rate seed sample features forest "
        "calibrator category_rates corrections out_of_fold notes classes grades moved "
        "unmatched_labels checks time horizon trained_until fitted_until later refresh",
    )
    summary = leafcal("score", "--leaves", output=tmp_path / "out", **files).json
    assert_names(
        summary,
        "rows mean_probability model_id route psi max_null_shift max_unseen_share features gates "
        "max_feature_psi expected_auc drifted run_date rows_lacking warnings checks "
        "max_outside_share repeated_id_share replaced_model_id guarded_cells lineage",
    )
    assert_names(
        summary["features"]["plan"],
        "null_share training_null_share unseen_share training_unseen_share psi "
        "psi_beyond_chance outside_share",
    )
    assert " ".join(pd.read_parquet("out")) == "customer_id score probability leaves model_id"


@pytest.mark.parametrize(
    "path",
    sorted(SAVED.glob("format-*/*.model")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_a_saved_model_gives_its_recorded_scores(path):
    model, rows = calibration.load(path), saved_rows()
    expected = pd.read_csv(path.with_suffix(".csv"))
    recorded = expected.drop(columns=expected.filter(like="tree"))
    pd.testing.assert_frame_equal(model.predict(rows), recorded, rtol=0, atol=1e-12)
    if model.describe()["forest"]["trees"]:
        assert_array_equal(model.leaves(rows), expected.filter(like="tree"))


@pytest.mark.parametrize("path", sorted(SAVED.glob("format-2/[!s]*.model")), ids=lambda p: p.stem)
def test_a_saved_forest_keeps_what_reasons_need(path):
    probability = pd.read_csv(path.with_suffix(".csv"))["probability"].clip(1e-9, 1 - 1e-9)
    effects = calibration.load(path).explain(saved_rows())
    assert_allclose(effects.sum(axis=1), logit(probability), rtol=0, atol=1e-6)


def test_the_module_that_exported_mlflow_models_name():
    loader = import_module("calibration.mlflow_loader")
    opened = loader._load_pyfunc(str(SAVED / "format-2/xgboost-blend.model"))
    expected = pd.read_csv(SAVED / "format-2/xgboost-blend.csv")[["score", "probability"]]
    assert_allclose(opened.predict(saved_rows()), expected, rtol=0, atol=1e-12)


def test_the_saved_models_cover_every_forest_and_calibrator():
    described = [calibration.load(path).describe() for path in SAVED.glob("format-*/*.model")]
    assert {model["forest"]["kind"] for model in described} >= {*KINDS, "score_column"}
    assert {model["calibrator"]["kind"] for model in described} == {*calibrators.KINDS, "refresh"}
    assert all(
        any(model[part] for model in described)
        for part in ("category_rates", "corrections", "classes", "grades")
    )


def saved_rows():
    return pd.read_csv(SAVED / "rows.csv")


@pytest.fixture(params=sorted(SAVED.glob("release-*")), ids=lambda path: path.name)
def release(request):
    """What scripts/save_objects.py wrote with a release."""
    return request.param


@pytest.fixture
def blend():
    """The probabilities of the model that those objects hold."""
    return pd.read_csv(SAVED / "format-1/xgboost-blend.csv")["probability"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_releases_pickles_open(release, blend):
    model = pickle.loads((release / "model.pickle").read_bytes())
    assert_allclose(model.predict(saved_rows())["probability"], blend, rtol=0, atol=1e-12)
    for path in (release / "classifier.pickle", *release.glob("classes.pickle")):
        classifier = pickle.loads(path.read_bytes())
        actual = classifier.predict_proba(saved_rows()[classifier.feature_names_in_])
        assert_allclose(actual, pd.read_csv(path.with_suffix(".csv")), rtol=0, atol=1e-12)


@pytest.mark.needs_spark
def test_a_releases_pipelines_open(release, blend, spark):
    rows = spark.createDataFrame(saved_rows())
    scored = (
        PipelineModel.load(str(release / "fitted")).transform(rows).sort("customer_id").toPandas()
    )
    assert_allclose([vector[1] for vector in scored["probability"]], blend, rtol=0, atol=1e-12)
    assert_array_equal(scored["prediction"], blend > 0.2)
    fitted = Pipeline.load(str(release / "pipeline")).fit(rows)
    assert fitted.stages[0].model.features == ["plan", "age", "support_calls"]


def test_a_releases_scores_are_added_to_and_replaced(release, blend, leafcal, tmp_path):
    shutil.copytree(release / "scores", tmp_path / "out")
    given = {"input": SAVED / "rows.csv", "model": SAVED / "format-1/xgboost-blend.model"}
    for day in ("2025-01-02", "2025-01-01"):
        leafcal("score", output=tmp_path / "out", run_date=day, **given)
    scores = pd.read_parquet("out").sort_values(["run_date", "customer_id"])
    assert_allclose(scores["probability"], [*blend, *blend], rtol=0, atol=1e-12)


def test_a_night_that_a_release_stopped_stays_in_the_history(leafcal):
    nights = leafcal("history", input=SAVED / "release-1.2.0/scores", report="history").json
    assert (nights["dates"], nights["stopped"]) == (["2024-12-31", "2025-01-01"], ["2024-12-31"])


def test_a_releases_refresh_and_roll_back_stay_in_the_history(leafcal):
    scores = SAVED / "release-2.0.0/refreshed-scores"
    assert leafcal("history", input=scores, report="history").json["stopped"] == ["2025-01-04"]
    changes = pd.read_csv("history/history.csv")["model_change"].fillna("")
    assert changes.tolist() == ["", "refresh", "roll-back", ""]
