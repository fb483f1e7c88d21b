"""Fit scores to the columns of an output's other dates, or of a table that is already there.

A CSV feed's types follow its values, so they can change from night to night, and Spark cannot read
partitions together whose types differ.
"""

import logging

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.errors import InputError, listed, shown
from calibration.names import folded, has
from calibration.spark.columns import named, nullable, quoted
from calibration.spark.failures import refusal
from calibration.tables.catalog import as_ddl
from calibration.tables.read import widening

_log = logging.getLogger("leafcal")


def conformed(frame: DataFrame, earlier: T.StructType, *, has_types: bool) -> DataFrame:
    """Cast to the earlier types. A value that this would change stops the job."""
    _require_same_scores(frame.columns, earlier.names)
    if not has_types:
        if earlier and frame.columns != earlier.names:
            _log.warning(
                "The output's other dates have other columns: read each date by its own header"
            )
        return frame
    types = {folded(field.name): field.dataType for field in earlier}
    wanted = (types.get(folded(field.name), field.dataType) for field in frame.schema)
    return frame.select(*map(_cast, frame.schema, wanted))


def _require_same_scores(now: list[str], earlier: list[str]) -> None:
    """Columns and models may come and go, but a reader must find some probability in every date."""
    expected = [f"{prefix}probability" for prefix in model_prefixes(earlier)]
    gone = [name for name in expected if not has(now, name)]
    if earlier and gone == expected:
        raise InputError(
            f"The output's other dates have the columns {listed(earlier, 12)}, "
            f"and this run's could not be read together with them: {listed(now, 12)}.\n"
            "Keep the same --prefix and format, and one of the --models; or start a new output."
        )
    if gone:
        _log.warning("This date lacks %s, which the output's latest other has", listed(gone))


def model_prefixes(columns: list[str]) -> list[str]:
    """What comes before the names of each model's columns, among published ones."""
    ids = (name for name in columns if folded(name).endswith("model_id"))
    prefixes = (name[: -len("model_id")] for name in ids)
    return [prefix for prefix in prefixes if has(columns, f"{prefix}probability")]


def _cast(field: T.StructField, wanted: T.DataType) -> Column:
    column, now, then = named(field.name), field.dataType.simpleString(), wanted.simpleString()
    if now == then:
        return column
    message = (
        f"Column {shown(field.name)} is {now} in this run and {then} on the output's other dates, "
        "and Spark could not read them together.\n"
        f"Cast the feed's column to {then}, leave it out, or start a new output."
    )
    return cast_or_refuse(field, wanted, message).alias(field.name)


def cast_or_refuse(field: T.StructField, wanted: T.DataType, message: str) -> Column:
    """Nulls fit any type, and whole numbers some. Any other value stops the job."""
    column = named(field.name)
    value, changes = F.lit(None).cast(wanted), column.isNotNull()
    takes_whole_numbers = isinstance(wanted, T.IntegralType | T.DoubleType | T.StringType)
    if isinstance(field.dataType, T.IntegralType) and takes_whole_numbers:
        value = F.expr(f"try_cast({quoted(field.name)} AS {wanted.simpleString()})")
        changes = ~value.cast("decimal(20,0)").eqNullSafe(column)
    return F.when(changes, refusal(message)).otherwise(value)


def fitted(rows: DataFrame, table: T.StructType, output: str) -> DataFrame:
    """The table's columns in its order and types. Its other columns are null."""
    if lacking := [field for field in rows.schema if not has(table.names, field.name)]:
        raise InputError(
            f"The output {output} has other columns than these scores.\n"
            "Keep the same --id, --keep, --prefix and --run-date; or add what it lacks, with "
            f"ALTER TABLE ... ADD COLUMNS ({as_ddl(T.StructType(lacking))})."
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
