"""A scikit-learn pipeline, folded into borders, scores as it does itself."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)
from xgboost import XGBClassifier

import calibration
from calibration import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*(unknown categories|valid feature names)")
NUMBERS, CATEGORIES = ["income", "count"], ["town", "grade"]
FORESTS = [
    LGBMClassifier(n_estimators=6, min_child_samples=5, verbose=-1),
    XGBClassifier(n_estimators=6),
    RandomForestClassifier(4, random_state=0),
    HistGradientBoostingClassifier(max_iter=6, min_samples_leaf=5),
    GradientBoostingClassifier(n_estimators=6, loss="exponential"),
]
IMPUTERS = [
    SimpleImputer(),
    SimpleImputer(strategy="median", add_indicator=True),
    make_pipeline(SimpleImputer(), SimpleImputer(missing_values=-1)),
]
SCALERS = ["passthrough", StandardScaler(), MinMaxScaler(clip=True), RobustScaler()]
ENCODERS = [
    OneHotEncoder(handle_unknown="ignore"),
    OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=20, drop="first"),
    OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2),
    make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")),
]


def table(seed, n_towns=12):
    random = np.random.default_rng(seed)
    town = random.integers(n_towns, size=400)
    income = random.lognormal(8, 1, 400)
    count = random.integers(-1, 6, 400)
    rows = pd.DataFrame(
        {
            "note": "x",
            "income": income,
            "count": count,
            "town": [f"t{n}" for n in town],
            "grade": town % 3 + count % 2,
        }
    )
    rows = rows.assign(
        **{name: rows[name].where(random.random(400) > 0.1) for name in ("income", "town")}
    )
    risk = np.log(income / 3000) + np.sin(town) + (count == -1) + rows["income"].isna()
    return rows, (random.logistic(size=400) < risk).astype(int)


def assert_scores_alike(fitted, rows, label, tolerance=1e-9):
    options = {"forest": fitted, "calibrator": "none", "accept": "seen"}
    model = calibration.calibrate(rows.assign(y=label), "y", **options)
    assert_allclose(
        model.predict(rows)["score"], fitted.predict_proba(rows)[:, 1], rtol=0, atol=tolerance
    )
    return model


@pytest.mark.slow
@settings(max_examples=8, phases=[Phase.generate])
@given(*map(st.sampled_from, (FORESTS, IMPUTERS, SCALERS, ENCODERS, (0, 1))), st.integers(0, 99))
def test_any_steps_score_as_the_pipeline_does(
    forest, imputer, scaler, encoder, sparse_threshold, seed
):
    if isinstance(forest, HistGradientBoostingClassifier):
        sparse_threshold = 0  # it takes no sparse matrix
    steps = make_column_transformer(
        (make_pipeline(imputer, scaler), NUMBERS),
        (encoder, CATEGORIES),
        sparse_threshold=sparse_threshold,
    )
    fitted = clone(make_pipeline(steps, forest)).fit(*table(seed))
    model = assert_scores_alike(
        fitted, *table(seed + 1, n_towns=14), 1e-6 if isinstance(forest, XGBClassifier) else 1e-9
    )
    assert model.features == [*NUMBERS, *CATEGORIES]


def test_a_histogram_booster_with_its_own_categories():
    (seen, label), (new, new_label) = (
        (rows.drop(columns="note").astype({"town": "category"}), y)
        for rows, y in (table(0), table(1, 14))
    )
    assert_scores_alike(
        HistGradientBoostingClassifier(max_iter=9, min_samples_leaf=3).fit(seen, label),
        new,
        new_label,
    )
    for forest in (
        HistGradientBoostingClassifier(max_iter=5),
        GradientBoostingClassifier(n_estimators=5),
    ):
        assert_scores_alike(
            forest.fit(seen[["count", "grade"]], label), new[["count", "grade"]], new_label
        )


def test_single_precision_a_search_and_a_column_that_is_read_twice():
    rows, label = table(2)
    rows = rows[NUMBERS].astype(np.float32)
    steps = make_column_transformer(
        (StandardScaler(), NUMBERS), (OneHotEncoder(), ["count"]), sparse_threshold=0
    )
    search = GridSearchCV(
        make_pipeline(steps.set_output(transform="default"), XGBClassifier(n_estimators=5)),
        {},
        cv=2,
    )
    assert_scores_alike(search.fit(rows, label), rows, label, 1e-6)


def test_where_the_pipeline_would_fail_a_value_is_none_of_the_known_ones():
    def fitted(**options):
        steps = make_column_transformer(
            (OneHotEncoder(**options), ["town"]), ("passthrough", NUMBERS)
        )
        return make_pipeline(steps, clone(FORESTS[0])).fit(*table(3))

    strict, (new, label) = fitted(), table(4, n_towns=14)
    model = calibration.calibrate(new.assign(y=label), "y", forest=strict)
    assert_allclose(
        model.predict(new)["score"],
        fitted(handle_unknown="ignore").predict_proba(new)[:, 1],
        atol=1e-9,
    )
    assert [*model.explain(new)] == [*NUMBERS, "town", "base_logit"]
    with pytest.raises(ValueError, match="unknown categories"):
        strict.predict_proba(new)  # the user's own pipeline is not changed


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([PCA(1)], "'pca', a PCA"),
        ([FunctionTransformer(np.abs)], "a FunctionTransformer"),
        ([StandardScaler(), OneHotEncoder()], "OneHotEncoder, which follows a scaler"),
    ],
)
def test_any_other_step_is_refused_by_name(steps, message):
    rows, label = table(5)
    fitted = make_pipeline(*steps, RandomForestClassifier(2)).fit(rows[["count", "grade"]], label)
    with pytest.raises(InputError, match=f"(?s){message}.*score_column="):
        calibration.calibrate(rows.assign(y=label), "y", forest=fitted)
