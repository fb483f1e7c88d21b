"""A pipeline scores as it does itself, whatever types its frame has. Or else it is refused."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import Dataset, LGBMClassifier, train
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)
from xgboost import XGBClassifier

import calibration
from calibration import InputError
from calibration.importers.sklearn.dtypes import GivenColumn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
SIZE = 400
LIGHTGBM = LGBMClassifier(n_estimators=6, min_child_samples=5, verbose=-1)
XGBOOST = XGBClassifier(n_estimators=6, max_depth=4)
FOREST = RandomForestClassifier(4, min_samples_leaf=3, random_state=0)
GAPS = np.arange(SIZE) % 11 == 0
NUMBERS = {
    **{
        name: lambda n, name=name: (n / 7).astype(name)
        for name in ("float16", "float32", "float64")
    },
    **{name: lambda n, name=name: n.astype(name) for name in ("int8", "uint16", "int32", "int64")},
    "bool": lambda n: n > 12,
    "float32 with gaps": lambda n: (n / 7).astype("float32").mask(GAPS),
    "Int8": lambda n: n.astype("Int8").mask(GAPS),
    "Float32": lambda n: (n / 7).astype("Float32").mask(GAPS),
}
CATEGORIES = {
    "text": lambda n: ("k" + n.astype(str)).mask(GAPS),
    "category": lambda n: ("k" + n.astype(str)).astype("category"),
    "category of numbers": lambda n: (10 * n).astype("category"),
    "int8": lambda n: n.astype("int8"),
    "Int64": lambda n: n.astype("Int64").mask(GAPS),
    "float32": lambda n: (n / 10).astype("float32"),
    "object of numbers": lambda n: n.astype(object).mask(GAPS),
    "object of flags": lambda n: (n > 2).astype(object).mask(GAPS),
    "dates": lambda n: pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * n, "D"),
    "times in a zone": lambda n: (
        pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(n, "h")
    ),
    "periods": lambda n: pd.Series(pd.period_range("2024-01", periods=6, freq="M")[n]),
}


def levels(seed=0):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({name: random.integers(30, size=SIZE) for name in ("a", "b")})
    rows["c"] = random.integers(6, size=SIZE)
    risk = np.sin(rows["a"]) + (rows["b"] - 15) / 9 + np.cos(2 * rows["c"]) + GAPS
    return rows, (random.logistic(size=SIZE) < risk).astype(int)


def assert_scores_as(fitted, rows, label, **options):
    model = calibration.calibrate(
        rows.assign(y=label), "y", forest=fitted, calibrator="none", accept="seen", **options
    )
    assert_allclose(model.predict(rows)["score"], fitted.predict_proba(rows)[:, 1], 0, 1e-6)
    return model


def random_pipeline(seed):
    random = np.random.default_rng(seed)

    def any_of(*choices):
        return choices[random.integers(len(choices))]

    rows, label = levels(seed)
    kinds = [any_of(*NUMBERS), any_of(*NUMBERS), any_of(*CATEGORIES)]
    rows = rows.assign(
        a=NUMBERS[kinds[0]](rows["a"]),
        b=NUMBERS[kinds[1]](rows["b"]),
        c=CATEGORIES[kinds[2]](rows["c"]),
    )
    scalers = ("passthrough", StandardScaler(), MinMaxScaler(), RobustScaler())
    numbers = make_pipeline(any_of("passthrough", SimpleImputer()), any_of(*scalers))
    encoder = any_of(
        OneHotEncoder(sparse_output=any_of(True, False)),
        OrdinalEncoder(dtype=any_of(np.float32, np.float64)),
        TargetEncoder(),
    )
    steps = make_column_transformer((numbers, ["a", "b"]), (encoder, ["c"]))
    forest = any_of(LIGHTGBM, XGBOOST, FOREST, HistGradientBoostingClassifier(max_iter=6))
    pipeline = make_pipeline(steps, any_of("passthrough", StandardScaler(with_mean=False)), forest)
    return clone(pipeline), rows, label, kinds


@pytest.mark.parametrize("count", [15, pytest.param(400, marks=pytest.mark.trial)])
@pytest.mark.slow
def test_random_pipelines_give_their_own_scores_and_few_are_refused(count):
    tried, refused = 0, []
    for seed in range(count):
        pipeline, rows, label, kinds = random_pipeline(seed)
        try:
            pipeline.fit(rows, label).predict_proba(rows)
        except (ValueError, TypeError):
            continue  # scikit-learn itself does not take these types
        tried += 1
        try:
            assert_scores_as(pipeline, rows, label)
        except InputError as error:
            refused.append((seed, kinds, str(error)[:150]))
    print(tried, *refused, sep="\n")
    assert tried > 0.7 * count
    assert len(refused) <= 0.05 * tried


def narrowed():
    rows, label = levels()
    rows = rows.assign(a=(rows["a"] / 7).astype("float32"), b=rows["b"].astype("int8"))[["a", "b"]]
    return make_pipeline(StandardScaler(), clone(XGBOOST)).fit(rows, label), rows, label


def test_a_scaler_on_a_narrowed_frame():
    assert_scores_as(*narrowed())


def test_a_fault_in_reading_the_types_is_caught_by_the_original(monkeypatch):
    monkeypatch.setattr(GivenColumn, "is_narrow_integer", False)
    with pytest.raises(InputError, match=r"its own scores differ in \d+ of 400 rows of this table"):
        assert_scores_as(*narrowed())


def test_a_narrow_whole_column_may_later_hold_gaps_fractions_and_more():
    fitted, rows, label = narrowed()
    later = rows.assign(a=rows["a"].astype(float) + 0.03, b=(rows["b"] * 9.0 + 0.5).mask(GAPS))
    model = assert_scores_as(fitted, rows, label)
    assert_allclose(model.predict(later)["score"], fitted.predict_proba(later)[:, 1], 0, 1e-6)


@pytest.mark.parametrize("kind", CATEGORIES)
def test_an_encoder_on_any_type(kind):
    rows, label = levels()
    rows = rows.assign(c=CATEGORIES[kind](rows["c"]))
    steps = make_column_transformer(
        (OneHotEncoder(), ["c"]), (StandardScaler(), ["a"]), sparse_threshold=1
    )
    assert_scores_as(make_pipeline(steps, clone(FOREST)).fit(rows, label), rows, label)


@pytest.mark.parametrize("mark", [0, -1, "?", None])
def test_an_imputer_with_a_mark_of_its_own_takes_a_null_for_it(mark):
    rows, label = levels()
    is_number = mark in (0, -1)
    column = rows["a"] + 1 if is_number else "k" + rows["c"].astype(str)
    rows = pd.DataFrame(
        {"a": [mark if gap else value for gap, value in zip(GAPS, column, strict=True)]},
        dtype=None if is_number else object,
    )
    imputer = SimpleImputer(missing_values=mark, strategy="most_frequent")
    encoder = "passthrough" if is_number else OrdinalEncoder()
    fitted = make_pipeline(imputer, encoder, clone(LIGHTGBM)).fit(rows, label)
    model = assert_scores_as(fitted, rows, label)
    assert model.predict(rows.assign(a=rows["a"].mask(GAPS))).equals(model.predict(rows))


@pytest.mark.parametrize("kind", ["category", "category of numbers"])
@pytest.mark.parametrize("forest", [LIGHTGBM, clone(XGBOOST).set_params(enable_categorical=True)])
def test_a_pandas_category_that_is_passed_on(forest, kind):
    rows, label = levels()
    rows = rows.assign(c=CATEGORIES[kind](rows["c"]))
    steps = make_column_transformer((StandardScaler(), ["a"]), remainder="passthrough")
    fitted = make_pipeline(steps.set_output(transform="pandas"), clone(forest)).fit(rows, label)
    assert_scores_as(fitted, rows, label)


@pytest.mark.parametrize("missing", [0, 3, -999])
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_xgboost_with_a_number_for_missing(in_pipeline, missing):
    rows, label = levels()
    rows = rows.assign(a=rows["a"].mask(GAPS, missing))
    forest = clone(XGBOOST).set_params(missing=missing)
    fitted = make_pipeline(SimpleImputer(), forest) if in_pipeline else forest
    assert_scores_as(fitted.fit(rows, label), rows, label)


def test_a_sampler_is_skipped():
    class Sampler(BaseEstimator):
        def fit_resample(self, rows, label):
            return rows[::2], label[::2]

    class WithSamplers(Pipeline):
        """As imbalanced-learn's."""

        def predict_proba(self, rows):
            return Pipeline(self.steps[1:]).predict_proba(rows)

    fitted, rows, label = narrowed()
    assert_scores_as(WithSamplers([("sampler", Sampler()), *fitted.steps]), rows, label)


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_columns_that_are_taken_by_position_are_listed_or_named(in_pipeline):
    rows, label = levels()
    matrix = rows[["b", "a"]].to_numpy()
    if in_pipeline:
        forest = make_pipeline(StandardScaler(), clone(LIGHTGBM)).fit(matrix, label)
    else:
        forest = train({"objective": "binary", "verbose": -1}, Dataset(matrix, label), 5)
    expected = forest.predict_proba(matrix)[:, 1] if in_pipeline else forest.predict(matrix)
    given = {"table": rows.assign(y=label), "label": "y", "forest": forest, "calibrator": "none"}
    given["accept"] = "seen"
    with pytest.raises(InputError, match="'a', 'b' in other places"):
        calibration.calibrate(**given, drop="c")
    in_order = calibration.calibrate(**given | {"table": given["table"][["b", "a", "y"]]})
    assert "order: 'b', 'a'." in in_order.describe()["notes"][0]
    for features in (["b", "a"], "b, a"):
        named = calibration.calibrate(**given, features=features)
        assert named.describe()["notes"] == []
        assert_allclose(named.predict(rows)["score"], expected, 0, 1e-9)
    with pytest.raises(InputError, match="2 features by position only, and it was given 3"):
        calibration.calibrate(**given, features=["a", "b", "c"])
    with pytest.raises(InputError, match="has its own"):
        calibration.calibrate(**given | {"forest": named}, features=["a", "b"])
