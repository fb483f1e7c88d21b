"""The functions, the estimator and the pyspark.ml stage take the declared options as declared."""

import inspect
import re

import pytest

import calibration
from calibration.scoring.requested import ColumnOptions
from calibration.settings.declaring import declarations
from calibration.settings.groups import FittingOptions, ForestOptions, LabelOptions, ReportOptions

TAKEN_BY = {
    "train": (LabelOptions, FittingOptions, ForestOptions),
    "calibrate": (LabelOptions, FittingOptions),
    "score": (ColumnOptions,),
    "evaluate": (LabelOptions, ReportOptions),
}
NOT_IN_SCIKIT_LEARN = {
    "base_rate",
    "drop",
    "category",
    "grades",
}  # X says the first two, nothing adds a grade, and row weights set a base rate
NOT_IN_PIPELINES = {"base_rate", "category", "grades"}


def defaults(*groups):
    """An empty default is None in Python."""
    return {
        option.name: None if option.default in ((), {}) else option.default
        for group in groups
        for option in declarations(group)
    }


@pytest.mark.parametrize("function", TAKEN_BY)
def test_a_function_has_a_keyword_for_each_option(function):
    parameters = inspect.signature(getattr(calibration, function)).parameters
    for name, default in defaults(*TAKEN_BY[function]).items():
        is_required = (function, name) == ("train", "label")
        assert is_required or parameters[name].default == default


def test_the_estimator_has_a_parameter_for_each_training_option():
    expected = defaults(FittingOptions, ForestOptions)
    actual = calibration.CalibratedForestClassifier().get_params()
    assert actual == {name: expected[name] for name in expected.keys() - NOT_IN_SCIKIT_LEARN}


def test_the_stage_has_a_param_for_each_training_option():
    actual = {
        param.name: value
        for param, value in calibration.CalibratedForest().extractParamMap().items()
    }
    for name, default in defaults(FittingOptions, ForestOptions).items():
        param = "dropCols" if name == "drop" else re.sub("_(.)", lambda word: word[1].upper(), name)
        assert name in NOT_IN_PIPELINES or (actual[param] or None) == (default or None)
