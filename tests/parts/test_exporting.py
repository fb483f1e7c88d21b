"""ONNX and MLflow."""

import errno
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from packaging.version import Version
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import calibration
from calibration import InputError

SAVED = Path(__file__).parents[1] / "saved"


def by_onnx(path, model, rows):
    session = pytest.importorskip("onnxruntime").InferenceSession(str(path))
    kinds = {feature["name"]: feature["kind"] for feature in model.describe()["features"]}
    convert = {
        "number": lambda column: column.to_numpy(float),
        "time": lambda column: (
            (pd.to_datetime(column) - pd.Timestamp(0)) / pd.Timedelta(days=1)
        ).to_numpy(),
        "category": lambda column: column.fillna("").astype(str).to_numpy(object),
    }
    names = {given.name: given.name.removesuffix("_input") for given in session.get_inputs()}
    feed = {given: convert[kinds[name]](rows[name]) for given, name in names.items()}
    return np.transpose(session.run(["score", "probability"], feed))


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(SAVED.glob("format-*/*.model")) if "counters" not in path.stem],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_onnx_runtime_gives_each_saved_models_scores(path, tmp_path):
    onnx = pytest.importorskip("onnx")
    model = calibration.load(path)
    rows = pd.read_csv(SAVED / "rows.csv")
    model.export(tmp_path / "m.onnx", format="onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    expected = pd.read_csv(path.with_suffix(".csv"))[["score", "probability"]]
    assert_allclose(by_onnx(tmp_path / "m.onnx", model, rows), expected, rtol=0, atol=1e-6)


def test_onnx_of_a_column_named_score_and_of_a_forest_with_no_split(this_year, tmp_path):
    pytest.importorskip("onnx")
    rows = this_year.assign(score=(this_year["support_calls"] / 20).where(this_year.index > 4))
    for model in (
        calibration.calibrate(rows, "churned", score_column="score", calibrator="isotonic"),
        calibration.train(rows[["churned"]].assign(score=1), "churned", calibrator="shift"),
    ):
        model.export(tmp_path / "m.onnx", format="onnx", overwrite=True)
        assert_allclose(by_onnx(tmp_path / "m.onnx", model, rows), model.predict(rows), atol=1e-9)


def test_a_graph_that_disagrees_is_not_written(model, tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    from calibration.exporting import tracing

    monkeypatch.setitem(tracing._OPERATORS, np.negative, "Identity")
    with pytest.raises(InputError, match="disagrees"):
        model.export(tmp_path / "m.onnx", format="onnx")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("extra", ["onnx", "mlflow"])
def test_a_missing_extra_gets_one_line(model, tmp_path, monkeypatch, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(
        InputError, match=rf"^{extra} is not installed: run pip install 'leafcal\[{extra}\]'$"
    ):
        model.export(tmp_path / "out", format=extra)


@pytest.mark.filterwarnings("ignore:::sqlalchemy")
@pytest.mark.slow
def test_register_set_an_alias_and_score_by_it(
    leafcal, files, model, this_year, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/registry.db")
    # MLflow 3.0 sets up logging when it makes a database, which would outlast this test.
    monkeypatch.setattr("logging.config.fileConfig", lambda *given, **named: None)
    mlflow = pytest.importorskip("mlflow")
    leafcal("export", model=files["model"], format="mlflow", output="folder")
    assert (
        "already exists"
        in leafcal("export", model=files["model"], format="mlflow", output="folder", status=2).err
    )
    leafcal("export", "--overwrite", model=files["model"], format="mlflow", output="folder")
    with pytest.raises(InputError, match="something else"):
        model.export(tmp_path, format="mlflow", overwrite=True)
    assert not list(tmp_path.rglob("*.pkl"))

    loaded = mlflow.pyfunc.load_model("folder")
    assert loaded.metadata.get_input_schema().input_names() == model.features
    rows = this_year.astype({"plan": "category"})
    pd.testing.assert_frame_equal(loaded.predict(rows), model.predict(rows))

    for _ in range(2):
        version = mlflow.register_model((tmp_path / "folder").as_uri(), "churn").version
    mlflow.MlflowClient().set_registered_model_alias("churn", "live", version)
    summary = leafcal(
        "score", input=files["input"], model="models:/churn@live", output=tmp_path / "out"
    ).json
    assert (summary["model_id"], summary["model_version"]) == (model.model_id, 2)
    assert leafcal("inspect", model="models:/churn/1").json["model_id"] == model.model_id
    for uri in ("models:/churn@dead", "models:/churn/3", "models:/other@live", "models:/churn"):
        assert f"Cannot read {uri}" in leafcal("inspect", model=uri, status=2).err
    with pytest.raises(InputError, match="only reads"):
        model.save("models:/churn/3")


def test_a_pipeline_that_knows_empty_text_keeps_it_as_a_category(last_year, tmp_path):
    rows = last_year[["plan", "churned"]].replace("monthly", "")
    pipeline = make_pipeline(OneHotEncoder(), RandomForestClassifier(3, random_state=0))
    pipeline.fit(rows[["plan"]], rows["churned"])
    model = calibration.calibrate(rows, "churned", forest=pipeline, accept="seen")
    model.export(tmp_path / "m", format="onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m")
    (score,) = session.run(["score"], {"plan": rows["plan"].to_numpy()})
    assert_allclose(score, pipeline.predict_proba(rows[["plan"]])[:, 1], rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_onnx_keeps_a_correction_by_a_fraction_and_any_names(dtype, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(3000, 2)), columns=["score", "score_input"])
    risk, rate = rows.sum(axis=1), random.choice([0.1, 0.2, 0.3], 3000).astype(dtype)
    rows = rows.assign(rate=rate, y=random.logistic(size=3000) < risk)
    first = calibration.train(rows, "y", forest_params={"n_estimators": 9}, calibrator="platt")
    later = rows.assign(y=random.logistic(size=3000) < risk + 2 * (rate > 0.25))
    model = calibration.calibrate(later, forest=first, correct_by="rate", calibrator="platt")
    model.export(tmp_path / "m.onnx", format="onnx")
    columns = {"score_input_input": "score", "score_input": "score_input", "rate": "rate"}
    feed = {name: rows[column].to_numpy(np.float64) for name, column in columns.items()}
    (theirs,) = runtime.InferenceSession(tmp_path / "m.onnx").run(["probability"], feed)
    assert model.describe()["corrections"]
    np.testing.assert_allclose(theirs, model.predict(rows)["probability"], rtol=0, atol=1e-6)


@pytest.mark.slow
def test_an_mlflow_export_scores_a_record_with_its_own_code_and_libraries(
    model, this_year, tmp_path
):
    pytest.importorskip("mlflow")
    model.export(tmp_path / "m", format="mlflow")
    pinned = [line.split("==")[0] for line in (tmp_path / "m/requirements.txt").read_text().split()]
    assert "leafcal" not in pinned
    others = {"lightgbm", "sklearn", "scipy", "matplotlib", "pyspark", "jinja2", "typer", "rich"}
    program = f"""
import json, sys
from mlflow.pyfunc import load_model
sys.modules.update(dict.fromkeys({[*others - set(pinned)]}))
found = load_model("m").predict(json.loads(sys.argv[1]))
print(found["probability"].item(), sys.modules["calibration"].__file__)
"""
    record = this_year.iloc[0].to_json(double_precision=15)
    run = subprocess.run(
        [sys.executable, "-c", program, record], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    probability, source = run.stdout.split()
    assert float(probability) == pytest.approx(model.predict(this_year[:1])["probability"].item())
    assert source.endswith("m/code/calibration/__init__.py")


@pytest.mark.parametrize(
    "columns", [["plan", "region"], ["plan", "age", "satisfaction", "autopay"]]
)
def test_mlflows_server_takes_every_form_of_request(columns, last_year, this_year, tmp_path):
    server = pytest.importorskip("mlflow.pyfunc.scoring_server")
    model = calibration.train(
        last_year[[*columns, "churned"]], "churned", forest_params={"n_estimators": 10}
    )
    model.export(tmp_path / "m", format="mlflow")
    loaded, rows = server.load_model(str(tmp_path / "m")), this_year[["customer_id", *columns]][:9]
    records, split = (json.loads(rows.to_json(orient=form)) for form in ("records", "split"))
    by_column = {name: [record[name] for record in records] for name in columns}
    first = {name: records[0][name] for name in columns}
    forms = [("dataframe_split", split), ("inputs", by_column), ("inputs", first)]
    forms += [(key, records) for key in ("dataframe_records", "instances", "inputs")]
    requests = [(json.dumps({key: value}), "application/json") for key, value in forms]
    if Version(version("mlflow-skinny")) >= Version("3.19"):
        requests.append((rows.to_csv(index=False), "text/csv"))
    for request in requests:
        answer = server.invocations(*request, loaded, loaded.metadata.get_input_schema())
        served = [row["probability"] for row in json.loads(answer.response)["predictions"]]
        assert len(served) == (1 if request == requests[2] else 9)
        assert served == model.predict(rows)["probability"].tolist()[: len(served)]
    assert loaded.predict(rows[columns].to_dict("list")).equals(model.predict(rows))


def test_onnx_reads_a_category_in_capitals(model, this_year, tmp_path):
    model.export(tmp_path / "m.onnx", format="onnx")
    found = by_onnx(
        tmp_path / "m.onnx", model, this_year.assign(plan=this_year["plan"].str.upper())
    )
    assert_allclose(found, model.predict(this_year), rtol=0, atol=1e-6)


def test_a_replaced_mlflow_folder_stays_private_and_outlasts_a_full_disk(
    model, tmp_path, monkeypatch
):
    def fill_up(*given):
        raise OSError(errno.ENOSPC, "No space left on device")

    model.export(tmp_path / "m", format="mlflow")
    (tmp_path / "m").chmod(0o700)
    model.export(tmp_path / "m", format="mlflow", overwrite=True)
    assert (tmp_path / "m").stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(OSError, match="No space left"):  # an outage, and so worth another try
        model.export(tmp_path / "m", format="mlflow", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
    assert (tmp_path / "m/MLmodel").exists()


@pytest.mark.parametrize("kind", ["saved", "onnx", "mlflow"])
def test_of_two_writers_at_once_one_is_refused(kind, model, monkeypatch, tmp_path):
    def write():
        model.save(tmp_path / "m") if kind == "saved" else model.export(tmp_path / "m", format=kind)

    write()
    monkeypatch.setattr("calibration.storage.exists", lambda path: False)  # as both saw at first
    with pytest.raises(InputError, match="already exists"):
        write()
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
