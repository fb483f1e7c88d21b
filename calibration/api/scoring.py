"""The public functions that run a model."""

import os
from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, overload

from calibration import names
from calibration.engines import Table, frame_of
from calibration.errors import InputError
from calibration.jobs.lazy_score import read_and_score, with_scores
from calibration.model import GivenModel, GivenModels, opened_by_name, parts_of
from calibration.names import OneOrMany
from calibration.scoring import ModelSet
from calibration.settings.declaring import validated
from calibration.settings.grades import GivenGrades
from calibration.settings.groups import ColumnOptions

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


@overload
def score(table: str | PathLike[str], model: GivenModels, **options: Any) -> "DataFrame": ...
@overload
def score(table: Table, model: GivenModels, **options: Any) -> Table: ...
def score(  # type: ignore[misc]
    table: Any,
    model: GivenModels,
    *,
    positive: object = None,
    prefix: str = "",
    leaves: bool = False,
    reasons: int = 0,
    reasons_above: float | None = None,
    reasons_min_effect: float = 0.0,
    reason_values: bool = False,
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
        model: One model or its path; or a dict of up to 50 by name, which all run in one pass.
            Each name and an underscore go before that model's columns.
        positive: Of several classes, the one that `score`, `probability`, grades and reasons are
            for, in place of each row's likeliest. A model of two classes passes over it.
        prefix: Goes before each name that a single model adds.
        reasons: Also add this many of the features that raise each row's probability most, as
            `reason_1`, `reason_1_effect` (in log odds) and so on.
        reasons_above: Give reasons only to rows with a probability over this.
        reasons_min_effect: Leave out the reasons whose effect is under this.
        reason_values: Also add `reason_1_value` and so on: the row's value, as text.
        reason_groups: Features to report as one reason, under a name of your choice.
        grades: Also add `grade`, from a dict of names and inclusive upper bounds that ends at 1;
            `"deciles"`, for those of the model's training rows, where 1 is the likeliest; or
            `"model"`, for those that were saved in it.
        id: For a path or name: the ids to give back, if they are not the model's.
        keep: For a path or name: other columns to give back. With no id and none of these, all are.
        where: For a path or name: a condition in SQL that the rows must meet.

    >>> calibration.score(this_year, model, prefix="churn_").columns[-2:].tolist()
    ['churn_score', 'churn_probability']
    """
    options = validated(
        ColumnOptions,
        prefix=prefix,
        leaves=leaves,
        reasons=reasons,
        reasons_above=reasons_above,
        reasons_min_effect=reasons_min_effect,
        reason_values=reason_values,
        reason_groups=reason_groups,
        grades=grades,
    )
    models = ModelSet.of(opened_by_name(model), options, positive=positive)
    if isinstance(table, str | PathLike):
        return read_and_score(
            os.fspath(table), models, tuple(names.as_list(id)), names.as_list(keep), where
        )
    if id or keep or where:
        raise InputError(
            "id, keep and where are for a path or a table's name.\n"
            "Filter and select a DataFrame yourself."
        )
    return with_scores(frame_of(table), models)


def register(
    spark: "SparkSession", name: str, model: GivenModel, *, positive: object = None
) -> None:
    """Make a model a SQL function that takes a struct of its features and gives the probability.

    For several classes it gives a map from class to probability, unless one is named `positive`.

    >>> calibration.register(spark, "churn", model)
    >>> spark.createDataFrame(this_year).createOrReplaceTempView("customers")
    >>> spark.sql("SELECT customer_id, churn(struct(*)) AS probability FROM customers").columns
    ['customer_id', 'probability']
    """
    from calibration.routes import sql

    sql.register(spark, name, parts_of(model).for_class(positive))
