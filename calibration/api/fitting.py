"""The public functions that make a model."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from calibration.checks import Checks
from calibration.engines import Table
from calibration.errors import InputError, shown
from calibration.jobs.labelling import Tables
from calibration.model import Model, parts_of
from calibration.names import GivenClasses, OneOrMany, as_list
from calibration.outcome import Outcome
from calibration.settings.declaring import validated
from calibration.settings.grades import GivenGrades
from calibration.settings.groups import (
    MAX_ROWS,
    FittingOptions,
    ForestOptions,
    LabelOptions,
)


def train(
    table: Table,
    label: str,
    *,
    positive: object = None,
    classes: GivenClasses = None,
    weight: str | None = None,
    base_rate: float | None = None,
    id: OneOrMany = None,
    drop: OneOrMany = None,
    category: OneOrMany = None,
    label_input: Table | None = None,
    on: OneOrMany = None,
    unlabelled: str = "exclude",
    forest: Any = "lightgbm",
    forest_params: Mapping[str, Any] | None = None,
    category_rates: bool = True,
    monotone: Mapping[str, int] | None = None,
    calibrator: str = "auto",
    calibrator_params: Mapping[str, Any] | None = None,
    grades: GivenGrades = None,
    max_rows: int = MAX_ROWS,
    seed: int = 0,
    accept: OneOrMany = None,
) -> Model:
    """Fit a forest and its calibrator on the driver, from a sample of at most `max_rows` rows.

    Every column is a feature but the label, the weight, the ids, the join's keys and `drop`.

    Args:
        table: The rows to learn from.
        label: The column that says what happened: 1/0, true/false, yes/no, or any two values.
        positive: The label's value for the event, where the values do not make it plain.
        classes: For a label of 3 to 100 classes: a list, or `"all"` for its values, rising.
        weight: A column of row weights. Rows of weight 0 or null are left out and counted.
        base_rate: The true share of positives, of two classes, where the table was balanced
            beforehand or a long-run rate is wanted. The calibrator is fitted to it.
        id: The columns that identify a row or customer. Rows of one id stay in one fold.
        drop: Columns that are not features.
        category: Features to read as categories though they hold numbers.
        label_input: A table of labels that arrived later, joined on `on` or else on `id`.
        on: The join's keys, each `column` or `column=label_table_column`.
        unlabelled: What rows that find no label are: `exclude`, `negative`, or of several classes
            the name of one.
        forest: `lightgbm`, `extra_trees`, `random_forest`, `adaboost`, `xgboost` or `catboost`; or
            an unfitted estimator of one of these, which is used as it is.
        forest_params: The library's own settings, laid over leafcal's defaults.
        category_rates: Whether a category with many values reaches the forest as its rate of
            positives, alone and in pairs. An estimator of your own never gets these.
        monotone: For some features, 1 if the probability must never fall as they rise, or -1 if
            it must never rise.
        calibrator: `auto`, `leaf_lr`, `platt`, `blend`, `beta`, `shift`, `isotonic` or `none`.
            Several classes have `temperature` and `dirichlet` in place of `beta` and `isotonic`.
        calibrator_params: `folds`; and `C`, `fit_intercept`, `rescale`, `tol` and `max_iter` for
            the regression on the leaves.
        grades: Rating grades to save in the model, as `score` takes them.
        max_rows: The sample's size. A rare class is kept whole, and corrected for.
        seed: Decides the sample, the folds and the forest.
        accept: Checks that may fail without stopping the run, each `CHECK` or `CHECK:COLUMN`.

    >>> model = calibration.train(last_year, label="churned", id="customer_id", calibrator="platt")
    >>> model.describe()["calibrator"]["kind"]
    'platt'
    """
    from calibration.jobs import fitting

    label_options = validated(
        LabelOptions,
        label=label,
        positive=positive,
        classes=classes,
        weight=weight,
        id=id,
        on=on,
        unlabelled=unlabelled,
    )
    options = validated(
        FittingOptions,
        drop=drop,
        base_rate=base_rate,
        calibrator=calibrator,
        calibrator_params=calibrator_params,
        grades=grades,
        max_rows=max_rows,
        seed=seed,
    )
    forest_options = validated(
        ForestOptions,
        category=category,
        forest=forest,
        forest_params=forest_params,
        category_rates=category_rates,
        monotone=monotone,
    )
    outcome = Outcome.of(label_options, [], has_label_table=label_input is not None)
    checks = Checks(accept)
    fitting.check(outcome, options, forest_options)
    tables = Tables.of(table, label_input, outcome, checks)
    return Model._of(
        fitting.train(tables, tables.resolve(outcome), options, forest_options, checks)
    )


def calibrate(
    table: Table,
    label: str | None = None,
    *,
    forest: Any = None,
    forest_file: str | PathLike[str] | None = None,
    score_column: str | None = None,
    score_columns: Mapping[Any, str] | None = None,
    features: OneOrMany = None,
    correct_by: str | None = None,
    keep_ranking: bool = False,
    positive: object = None,
    classes: GivenClasses = None,
    weight: str | None = None,
    base_rate: float | None = None,
    id: OneOrMany = None,
    drop: OneOrMany = None,
    label_input: Table | None = None,
    on: OneOrMany = None,
    unlabelled: str = "exclude",
    calibrator: str = "auto",
    calibrator_params: Mapping[str, Any] | None = None,
    grades: GivenGrades = None,
    max_rows: int = MAX_ROWS,
    seed: int = 0,
    accept: OneOrMany = None,
) -> Model:
    """Keep a forest, and fit a new calibrator on rows that it has not seen.

    Give exactly one of the first four arguments below. The others are those of `train`.

    Args:
        forest: A leafcal model, which supplies the label, ids, weight and positive value; or a
            fitted estimator, booster, scikit-learn Pipeline or Spark ML PipelineModel.
        forest_file: The path or URI of a LightGBM, XGBoost or CatBoost file, or of the folder of a
            saved Spark ML pipeline.
        score_column: A column of any other system's scores, on any scale. The new model scores
            tables that hold this column.
        score_columns: For each of several `classes` but perhaps one, its column of scores.
        features: The columns of a forest that has no names for them, in training's order.
        correct_by: A column of segments, such as regions, that each get a shift of their own if
            that helps out of fold. It becomes one of the model's features.
        keep_ranking: Choose only among the calibrators that keep the order of the rows.

    >>> fresh = calibration.calibrate(this_year, forest=model, calibrator="shift")
    >>> fresh.describe()["parent"] == model.model_id
    True
    """
    from calibration.jobs import fitting

    if not isinstance(correct_by, str | None):
        raise InputError(
            f"correct_by names one column, and is {shown(correct_by)}.\n"
            "To correct by several, join them into one, or calibrate once for each."
        )
    if (
        sum(source is not None for source in (forest, forest_file, score_column, score_columns))
        != 1
    ):
        raise InputError("Give exactly one of forest, forest_file, score_column and score_columns.")
    label_options = validated(
        LabelOptions,
        label=label,
        positive=positive,
        classes=classes,
        weight=weight,
        id=id,
        on=on,
        unlabelled=unlabelled,
    )
    options = validated(
        FittingOptions,
        drop=drop,
        base_rate=base_rate,
        calibrator=calibrator,
        calibrator_params=calibrator_params,
        grades=grades,
        max_rows=max_rows,
        seed=seed,
    )
    if isinstance(forest, Model):
        forest = parts_of(forest)
    adoption = fitting.adoption_of(
        forest_file or forest,
        score_column if score_columns is None else score_columns,
        as_list(features),
    )
    records = [adoption.parent.record] if adoption.parent else []
    outcome = Outcome.of(label_options, records, has_label_table=label_input is not None)
    checks = Checks(accept)
    tables = Tables.of(table, label_input, outcome, checks)
    parts = fitting.calibrate(
        tables, tables.resolve(outcome), options, adoption, checks, correct_by, keep_ranking
    )
    return Model._of(parts)
