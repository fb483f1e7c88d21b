"""The public functions that open a model and run it."""

import os
from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, overload

from calibration import limits, names, storage
from calibration.errors import InputError
from calibration.model import Model, from_registry, parts_of
from calibration.names import OneOrMany
from calibration.scoring import ModelSet
from calibration.settings.declaring import from_arguments
from calibration.settings.grades import GivenGrades
from calibration.settings.groups import ColumnOptions
from calibration.storage import registry
from calibration.workflows import models
from calibration.workflows.score import with_scores
from calibration.workflows.tables import Frame

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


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
    scoring = ModelSet.of(models.by_name(model), options)
    if isinstance(table, str | PathLike):
        from calibration.workflows.score_by_name import read_and_score

        return read_and_score(
            os.fspath(table), scoring, names.as_list(id), names.as_list(keep), where
        )
    if id or keep or where:
        raise InputError(
            "id, keep and where are for a path or a table's name.\n"
            "Filter and select a DataFrame yourself."
        )
    return with_scores(table, scoring)


def register(spark: "SparkSession", name: str, model: Model) -> None:
    """Make a model a SQL function that takes a struct of its features and gives the probability.

    >>> calibration.register(spark, "churn", model)
    >>> spark.createDataFrame(this_year).createOrReplaceTempView("customers")
    >>> spark.sql("SELECT customer_id, churn(struct(*)) AS probability FROM customers").columns
    ['customer_id', 'probability']
    """
    from calibration.routes import sql

    sql.register(spark, name, parts_of(model))
