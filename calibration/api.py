"""The public functions. Each takes a Spark DataFrame, classic or Connect, or a pandas one."""

import os
import warnings
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeVar, overload

from calibration import limits, storage
from calibration.engine.scoring import Scoring
from calibration.errors import InputError
from calibration.model import Model, from_registry, parts_of
from calibration.model.parts import ModelParts
from calibration.options.declaring import from_arguments
from calibration.options.shared import (
    BINS,
    MAX_ROWS,
    TOLERANCE,
    Binning,
    ColumnOptions,
    FittingOptions,
    ForestOptions,
    LabelOptions,
    ReportOptions,
    Unlabelled,
)
from calibration.storage import registry
from calibration.values import names
from calibration.values.grades import GivenGrades
from calibration.values.names import OneOrMany
from calibration.workflows import models, splitting
from calibration.workflows.label_columns import LabelColumns
from calibration.workflows.score import with_scores
from calibration.workflows.tables import Tables

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from calibration.report import Report

Frame = TypeVar("Frame")


def train(
    table: Frame,
    label: str,
    *,
    positive: object = None,
    weight: str | None = None,
    id: OneOrMany = None,
    drop: OneOrMany = None,
    category: OneOrMany = None,
    label_input: Frame | None = None,
    on: OneOrMany = None,
    unlabelled: Unlabelled = "exclude",
    forest: Any = "lightgbm",
    forest_params: Mapping[str, Any] | None = None,
    category_rates: bool = True,
    monotone: Mapping[str, int] | None = None,
    calibrator: str = "auto",
    calibrator_params: Mapping[str, Any] | None = None,
    max_rows: int = MAX_ROWS,
    seed: int = 0,
) -> Model:
    """Fit a forest and its calibrator on the driver, from a sample of at most `max_rows` rows.

    Every column is a feature but the label, the weight, the ids, the join's keys and `drop`.

    Args:
        table: The rows to learn from.
        label: The column that says what happened: 1/0, true/false, yes/no, or any two values.
        positive: The label's value for the event, where the values do not make it plain.
        weight: A column of row weights. Rows of weight 0 or null are left out and counted.
        id: The columns that identify a row or customer. Rows of one id stay in one fold.
        drop: Columns that are not features.
        category: Features to read as categories though they hold numbers.
        label_input: A table of labels that arrived later, joined on `on` or else on `id`.
        on: The join's keys, each `column` or `column=label_table_column`.
        unlabelled: Whether rows that find no label are left out or count as negative.
        forest: `lightgbm`, `extra_trees`, `random_forest`, `adaboost` or `xgboost`; or an unfitted
            estimator of one of these, which is used as it is.
        forest_params: The library's own settings, laid over leafcal's defaults.
        category_rates: Whether a category with many values reaches the forest as its rate of
            positives, alone and in pairs. An estimator of your own never gets these.
        monotone: For some features, 1 if the probability must never fall as they rise, or -1 if
            it must never rise.
        calibrator: `auto`, `leaf_lr`, `platt`, `blend`, `beta`, `shift`, `isotonic` or `none`.
        calibrator_params: `folds`; and `C`, `fit_intercept`, `rescale`, `tol` and `max_iter` for
            the regression on the leaves.
        max_rows: The sample's size. A rare class is kept whole, and corrected for.
        seed: Decides the sample, the folds and the forest.

    >>> model = calibration.train(last_year, label="churned", id="customer_id", calibrator="platt")
    >>> model.describe()["calibrator"]["kind"]
    'platt'
    """
    arguments = dict(locals())
    from calibration.workflows import train as workflow

    labels = _label_columns(arguments, [])
    fitting = from_arguments(FittingOptions, arguments)
    forest_options = from_arguments(ForestOptions, arguments)
    workflow.check(fitting, forest_options)
    return workflow.train(Tables(table, label_input), labels, fitting, forest_options)


def calibrate(
    table: Frame,
    label: str | None = None,
    *,
    forest: Any = None,
    forest_file: str | PathLike[str] | None = None,
    score_column: str | None = None,
    correct_by: str | None = None,
    positive: object = None,
    weight: str | None = None,
    id: OneOrMany = None,
    drop: OneOrMany = None,
    label_input: Frame | None = None,
    on: OneOrMany = None,
    unlabelled: Unlabelled = "exclude",
    calibrator: str = "auto",
    calibrator_params: Mapping[str, Any] | None = None,
    max_rows: int = MAX_ROWS,
    seed: int = 0,
) -> Model:
    """Keep a forest, and fit a new calibrator on rows that it has not seen.

    Give exactly one of the first three arguments below. The others are those of `train`.

    Args:
        forest: A leafcal model, which supplies the label, ids and positive value; or a fitted
            estimator, booster, scikit-learn Pipeline or Spark ML PipelineModel.
        forest_file: The path or URI of a LightGBM or XGBoost model file, or of the folder of a
            saved Spark ML pipeline.
        score_column: A column of any other system's scores, on any scale. The new model scores
            tables that hold this column.
        correct_by: A column of segments, such as regions, that each get a shift of their own if
            that helps out of fold. It becomes one of the model's features.

    >>> fresh = calibration.calibrate(this_year, forest=model, calibrator="shift")
    >>> fresh.describe()["parent"] == model.model_id
    True
    """
    arguments = dict(locals())
    from calibration.workflows import adoptions
    from calibration.workflows import train as workflow

    if sum(source is not None for source in (forest, forest_file, score_column)) != 1:
        raise InputError("Give exactly one of forest, forest_file and score_column.")
    fitting = from_arguments(FittingOptions, arguments)
    workflow.check(fitting)
    adoption = adoptions.of(forest_file or forest, score_column)
    labels = _label_columns(arguments, filter(None, [adoption.parent]))
    return workflow.calibrate(Tables(table, label_input), labels, fitting, adoption, correct_by)


@overload
def score(
    table: str | PathLike[str], model: Model | Mapping[str, Model], **options: Any
) -> "DataFrame": ...
@overload
def score(table: Frame, model: Model | Mapping[str, Model], **options: Any) -> Frame: ...
def score(  # type: ignore[misc]
    table: Any,
    model: Model | Mapping[str, Model],
    *,
    prefix: str = "",
    leaves: bool = False,
    reasons: int = 0,
    reasons_above: float | None = None,
    reason_groups: Mapping[str, OneOrMany] | None = None,
    grades: GivenGrades = None,
    id: OneOrMany = None,
    keep: OneOrMany = None,
    where: str | None = None,
) -> Any:
    """Add `score` and `probability`, and with `leaves` each tree's leaf, to a table's columns.

    On Spark this is lazy, runs the model once for each row, and changes no setting of the session.

    Args:
        table: A DataFrame; or a path or `table:NAME`, which leafcal then reads on the active
            session. Where that is Parquet, the workers read it themselves, which is much quicker.
        model: One model; or a dict of up to 50 by name, which all run in one pass. Each name and
            an underscore go before that model's columns.
        prefix: Goes before each name that a single model adds.
        reasons: Also add this many of the features that raise each row's probability most, as
            `reason_1`, `reason_1_effect` (in log odds) and so on.
        reasons_above: Give reasons only to rows with a probability over this.
        reason_groups: Features to report as one reason, under a name of your choice.
        grades: Also add `grade`, from a dict of names and inclusive upper bounds that ends at 1;
            or `"deciles"`, for those of the model's training rows, where 1 is the likeliest.
        id: For a path or name: the ids to give back, if they are not the model's.
        keep: For a path or name: other columns to give back. With no id and none of these, all are.
        where: For a path or name: a condition in SQL that the rows must meet.

    >>> calibration.score(this_year, model, prefix="churn_").columns[-2:].tolist()
    ['churn_score', 'churn_probability']
    """
    options = from_arguments(ColumnOptions, locals())
    scoring = Scoring.of(models.by_name(model), options)
    if isinstance(table, str | PathLike):
        from calibration.workflows.score_by_name import read_and_score

        return read_and_score(
            os.fspath(table), scoring, names.as_list(id), names.as_list(keep), where
        )
    if id or keep or where:
        raise InputError(
            "id, keep and where are for a path or a table's name.\nFilter and select a DataFrame "
            "yourself."
        )
    return with_scores(table, scoring)


def evaluate(
    table: Frame,
    label: str | None = None,
    *,
    model: Model | Mapping[str, Model] | None = None,
    probability: OneOrMany = None,
    positive: object = None,
    weight: str | None = None,
    id: OneOrMany = None,
    label_input: Frame | None = None,
    on: OneOrMany = None,
    unlabelled: Unlabelled = "exclude",
    by: OneOrMany = None,
    over: str | None = None,
    grades: GivenGrades = None,
    bins: int = BINS,
    binning: Binning = "uniform",
    tolerance: float = TOLERANCE,
    search: bool = False,
    gate: OneOrMany = None,
) -> "Report":
    """Measure how well predictions can be taken as probabilities. No row comes to the driver.

    With neither `model` nor `probability`, it takes the column `probability`, and `score` where
    that is present. The label arguments are those of `train`.

    Args:
        model: Scores the table first, and supplies the label, ids and positive value. A dict of
            models by name gives the columns `NAME_score` and `NAME_probability` for each.
        probability: The columns to evaluate, from any system. Values must lie in [0, 1].
        by: Segmentations, each a column or several joined by commas.
        over: A column of periods, such as months, for the trend.
        grades: Rating grades to count and test, as `score` takes them.
        bins: The number of reliability bins.
        binning: Bins of equal width, of equal weight, or of equal width in log odds.
        tolerance: The gap that matters to the verdict, as a share of the rarer outcome's
            predicted rate. A gap over 2 percentage points always matters.
        search: Look through each of the model's features for slices where it is off.
        gate: Rules such as `ece<0.03`, or `segments.abs_z<3.3` for every segment. A failed one
            raises nothing: see `Report.passed`.

    >>> report = calibration.evaluate(this_year, model=model, by="plan", gate="auc>0.6")
    >>> report.passed, report.metrics["rows"] == len(this_year)
    (True, True)
    """
    arguments = dict(locals())
    from calibration.workflows.evaluate import Evaluation

    by_name = {} if model is None else models.by_name(model)
    options = from_arguments(ReportOptions, arguments)
    report = Evaluation(_label_columns(arguments, by_name.values()), by_name, options).run(
        Tables(table, label_input)
    )
    for warning in report.metrics["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return report


def split(
    table: Frame, share: float, *, id: OneOrMany = None, seed: int = 0
) -> tuple[Frame, Frame]:
    """Part a table into training rows and a holdout, by a hash that is the same on every engine.

    Args:
        share: The part of the ids to hold out, such as 0.3.
        id: The columns that identify a customer. Rows of one id go to one side. With no id, or a
            null one, so do equal rows.

    >>> training, holdout = calibration.split(last_year, 0.3, id="customer_id")
    >>> len(training) + len(holdout) == len(last_year), round(len(holdout) / len(last_year), 1)
    (True, 0.3)
    """
    return splitting.split(table, share, names.as_list(id), seed)


def load(path: str | PathLike[str]) -> Model:
    """Open a saved model from a path or URI. Nothing in the file is run.

    `models:/NAME@ALIAS` and `models:/NAME/VERSION` are read from MLflow's registry.

    >>> model.save("churn.model")
    >>> calibration.load("churn.model").features == model.features
    True
    """
    registered = registry.resolve(str(path)) if registry.is_its_uri(str(path)) else None
    data = (
        registry.read(registered) if registered else storage.read(path, "model", limits.MODEL_BYTES)
    )
    try:
        return from_registry(data, registered) if registered else Model(data)
    except InputError as error:
        raise InputError(f"Cannot open the model {path}.\n{error}") from None


def register(spark: "SparkSession", name: str, model: Model) -> None:
    """Make a model a SQL function that takes a struct of its features and gives the probability.

    >>> calibration.register(spark, "churn", model)
    >>> spark.createDataFrame(this_year).createOrReplaceTempView("customers")
    >>> spark.sql("SELECT customer_id, churn(struct(*)) AS probability FROM customers").columns
    ['customer_id', 'probability']
    """
    from calibration.spark.scoring import sql

    sql.register(spark, name, parts_of(model))


def _label_columns(arguments: Mapping[str, Any], known: Iterable[ModelParts]) -> LabelColumns:
    options, records = from_arguments(LabelOptions, arguments), [model.record for model in known]
    return LabelColumns.of(options, records, has_label_table=arguments["label_input"] is not None)
