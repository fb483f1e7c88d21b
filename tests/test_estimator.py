"""CalibratedForestClassifier."""

import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from calibration import CalibratedForestClassifier

REPEATS = {
    "check_sample_weight_equivalence_on_dense_data": "folds and bagging draw rows, not weights"
}


@pytest.mark.slow
@parametrize_with_checks(
    [CalibratedForestClassifier(forest_params={"n_estimators": 20})],
    expected_failed_checks=lambda _: REPEATS,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_it_works_in_a_pipeline_a_search_and_cross_validation(last_year):
    X, y = last_year.drop(columns="churned"), last_year["churned"].map({0: "no", 1: "yes"})
    pipeline = make_pipeline(
        FunctionTransformer(lambda rows: rows.drop(columns="customer_id")),
        CalibratedForestClassifier(forest_params={"n_estimators": 20}),
    )
    grid = {"calibratedforestclassifier__calibrator": ["none", "platt"]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2).fit(X, y)
    probability = cross_val_predict(search.best_estimator_, X, y, cv=2, method="predict_proba")
    assert roc_auc_score(y, probability[:, 1]) > 0.65
    assert set(search.predict(X)) <= {"no", "yes"}
