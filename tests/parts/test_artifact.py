"""The model file: it round-trips, and no damage gets past `load`."""

import hashlib
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import calibration
from calibration import InputError, Model
from calibration.parts import artifact


def sealed(body):
    return body + hashlib.sha256(body).digest()


def test_a_saved_model_predicts_the_same(model, this_year, tmp_path):
    model.save(tmp_path / "new folder" / "m")
    for loaded in (
        calibration.load((tmp_path / "new folder" / "m").as_uri()),
        pickle.loads(pickle.dumps(model)),
    ):
        assert_frame_equal(loaded.predict(this_year), model.predict(this_year), check_exact=True)
        assert loaded.describe() == model.describe()
    assert [path.name for path in (tmp_path / "new folder").iterdir()] == ["m"]


def test_another_file_is_replaced_only_when_asked(model, tmp_path):
    (tmp_path / "m").write_text("precious")
    with pytest.raises(InputError, match="already exists"):
        model.save(tmp_path / "m")
    assert (tmp_path / "m").read_text() == "precious"
    model.save(tmp_path / "m", overwrite=True)
    assert calibration.load(tmp_path / "m").model_id == model.model_id


def test_loading_and_predicting_import_neither_spark_nor_a_training_library(files):
    code = (
        "import sys, pandas, calibration\n"
        "calibration.load(sys.argv[1]).predict(pandas.read_parquet(sys.argv[2]))\n"
        "print({'pyspark', 'lightgbm', 'xgboost', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output(
            [sys.executable, "-c", code, files["model"], files["input"]], text=True
        )
        == "set()\n"
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a leafcal model"),
        (pickle.dumps, "not a leafcal model"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:9000] + bytes([data[9000] ^ 1]) + data[9001:], "checksum"),
        (lambda data: sealed(data[:8] + b"\x63" + data[9:-32]), "format 99.*upgrade"),
        (lambda data: sealed(data[:-40]), "malformed"),
    ],
)
def test_a_damaged_file_is_refused(damage, message, model, tmp_path):
    (tmp_path / "m").write_bytes(damage(model._parts.data))
    with pytest.raises(InputError, match=message):
        calibration.load(tmp_path / "m")


@pytest.mark.parametrize(
    ("array", "value", "message"),
    [
        ("left", 10**6, "out of range"),
        ("right", 0, "exactly one parent"),
        ("feature", 99, "feature that does not exist"),
        ("border_count", 0, "borders"),
        ("borders", np.nan, "borders"),
        ("leaf_value", np.inf, "not finite"),
    ],
)
def test_wrong_arrays_under_a_right_checksum_are_refused(array, value, message, model):
    forest = model._parts.scorer.head.forest
    wrong = getattr(forest, array).copy()
    wrong[1] = value
    scorer = with_forest(model, replace(forest, **{array: wrong}))
    with pytest.raises(InputError, match=message):
        Model(artifact.to_bytes(scorer, model._parts.record))


def test_a_cycle_is_refused(model):
    forest = model._parts.scorer.head.forest
    roots, left = forest.roots.copy(), forest.left.copy()
    roots[0], left[0] = left[0], roots[0]
    scorer = with_forest(model, replace(forest, roots=roots, left=left))
    with pytest.raises(InputError, match="cycle"):
        Model(artifact.to_bytes(scorer, model._parts.record))


def with_forest(model, forest):
    scorer = model._parts.scorer
    return replace(scorer, head=replace(scorer.head, forest=forest))


def test_a_uri_is_read_without_pyspark():
    program = (
        "import sys; sys.modules['pyspark'] = None\n"
        "import calibration; calibration.load('mock:///absent.model')"  # pyarrow's, in memory
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "InputError: The model mock:///absent.model does not exist" in run.stderr
