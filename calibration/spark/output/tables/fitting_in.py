"""Fit scores to the columns of a table that is already there, or say why they do not fit."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.errors import InputError, shown
from calibration.names import folded, has
from calibration.spark.catalog import as_ddl
from calibration.spark.columns import named, nullable
from calibration.spark.input import widening
from calibration.spark.output.conform import cast_or_refuse


def fitted(rows: DataFrame, table: T.StructType, output: str) -> DataFrame:
    """The table's columns in its order and types. Its other columns are null."""
    if lacking := [field for field in rows.schema if not has(table.names, field.name)]:
        raise InputError(
            f"The output {output} has other columns than these scores.\n"
            "Keep the same --id, --keep, --prefix and --run-date; or add what it lacks, with "
            f"ALTER TABLE ... ADD COLUMNS ({as_ddl(rows.sparkSession, T.StructType(lacking))})."
        )
    given = {folded(field.name): field for field in rows.schema}
    return rows.select(
        *(
            _column(given.get(folded(field.name)), field, output).alias(field.name)
            for field in table
        )
    )


def _column(given: T.StructField | None, wanted: T.StructField, output: str) -> Column:
    if given is None:
        if not wanted.nullable:
            raise InputError(
                f"The output {output} needs a value in column {shown(wanted.name)}, which these "
                "scores lack.\nAdd it with --keep, or let it be null."
            )
        return F.lit(None).cast(wanted.dataType)
    now, then = nullable(given.dataType), nullable(wanted.dataType)
    is_date_as_text = (given.name, now, then) == ("run_date", T.DateType(), T.StringType())
    if now == then or is_date_as_text:
        return named(given.name).cast(then)
    if widening.common_type([now, then]) == then:
        return widening.widened(named(given.name), given.name, now, then)
    message = (
        f"Column {shown(given.name)} is {now.simpleString()} in this run and {then.simpleString()} "
        f"in {output}, which cannot hold its values.\nChange the table's type, or the feed's."
    )
    if isinstance(now, T.FractionalType):
        raise InputError(message)
    return cast_or_refuse(given, then, message)
