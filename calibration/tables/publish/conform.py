"""Fit scores to the columns of an output's other dates, or of a table that is already there.

A CSV feed's types follow its values, so they can change from night to night, and Spark cannot read
partitions together whose types differ.
"""

from collections.abc import Iterator

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.errors import InputError, listed, shown
from calibration.names import folded, has
from calibration.spark.columns import matches, named, nullable, quoted
from calibration.spark.failures import refusal
from calibration.tables.catalog import as_ddl
from calibration.tables.publish.writer import Writer
from calibration.tables.read import widening

_PLAIN_NUMBER = r"-?(?:0|[1-9][0-9]{0,18})(?:\.[0-9]{1,18})?"


def conformed(frame: DataFrame, other_dates: Iterator[T.StructType], writer: Writer) -> DataFrame:
    """Give the scores the other dates' types, and in CSV their order. Nothing may be lost.

    `other_dates` come latest first. Earlier ones are read only for a column that the later lack.
    """
    latest = next((schema for schema in other_dates if schema.fields), None)
    if latest is None:
        return frame
    if writer.format == "csv" and writer.options.get("header") == "false":
        if len(latest) != len(frame.columns):
            raise _other_columns_error(frame.columns, latest.names)
        return frame
    # Columns and models may come and go, but a reader must find some probability in every date.
    probabilities = [f"{prefix}probability" for prefix in model_prefixes(latest.names)]
    if not any(has(frame.columns, name) for name in probabilities):
        raise _other_columns_error(frame.columns, latest.names)
    now, earlier = _by_name(frame.schema), _by_name(latest)
    while now.keys() - earlier.keys():
        older = next(other_dates, None)
        if older is None:
            break
        for key, field in _by_name(older).items():
            earlier.setdefault(key, field)
    for key, field in now.items():  # new columns come last
        earlier.setdefault(key, field)
    if writer.stores_types:
        return frame.select(*(_as_on_other_dates(now[key], earlier[key]) for key in now))
    if writer.format != "csv":
        return frame
    # Readers take CSV columns by their position, so each keeps its own.
    columns = []
    for key, field in earlier.items():
        value = named(now[key].name) if key in now else F.lit(None).cast("boolean")
        columns.append(value.alias(field.name))
    return frame.select(*columns)


def _by_name(schema: T.StructType) -> dict[str, T.StructField]:
    """Give a schema's fields by their names, in the form in which names are compared."""
    return {folded(field.name): field for field in schema}


def _other_columns_error(now: list[str], earlier: list[str]) -> InputError:
    """Give the error for columns that cannot be read together with the other dates'."""
    return InputError(
        f"The output's other dates have the columns {listed(earlier, 12)}, "
        f"and this run's could not be read together with them: {listed(now, 12)}.\n"
        "Keep the same --prefix and format, and one of the --models; or start a new output."
    )


def model_prefixes(columns: list[str]) -> list[str]:
    """Find the prefix of each model's columns, among the columns of published scores.

    >>> model_prefixes(["id", "a_probability", "a_model_id", "car_model_id"])
    ['a_']
    """
    ids = (name for name in columns if folded(name).endswith("model_id"))
    prefixes = (name[: -len("model_id")] for name in ids)
    return [prefix for prefix in prefixes if has(columns, f"{prefix}probability")]


def _as_on_other_dates(field: T.StructField, earlier: T.StructField) -> Column:
    """Give a column the name and type that it has on the output's other dates."""
    now, then = field.dataType.simpleString(), earlier.dataType.simpleString()
    message = (
        f"Column {shown(field.name)} is {now} in this run and {then} on the output's other dates, "
        "and Spark could not read them together.\n"
        f"Cast the feed's column to {then}, leave it out, or start a new output."
    )
    return _cast_or_refuse(field, earlier.dataType, message).alias(earlier.name)


def _cast_or_refuse(field: T.StructField, wanted: T.DataType, message: str) -> Column:
    """Cast a column to another type. A value that would change stops the job with `message`."""
    column = named(field.name)
    now, then = nullable(field.dataType), nullable(wanted)
    if now.simpleString() == then.simpleString():
        return column
    is_number, wants_number = isinstance(now, T.NumericType), isinstance(then, T.NumericType)
    cast = f"try_cast({quoted(field.name)} AS {then.simpleString()})"
    value = F.expr(cast)
    if is_number and wants_number:
        back = F.expr(f"try_cast({cast} AS {now.simpleString()})")
        is_same = back.eqNullSafe(column) | F.isnan(column)
    elif is_number and isinstance(then, T.StringType):
        whole = F.expr(f"try_cast({quoted(field.name)} AS decimal(38,0))")
        value = F.when(whole == column, whole.cast("string")).otherwise(value)  # 7, and not 7.0
        is_same = F.lit(True)
    elif isinstance(now, T.StringType) and wants_number:  # as a CSV feed's amount of 20.50 is
        exact = F.expr(f"try_cast({quoted(field.name)} AS decimal(38,18))")
        back = F.expr(f"try_cast(CAST({cast} AS string) AS decimal(38,18))")
        is_same = matches(column, _PLAIN_NUMBER) & back.eqNullSafe(exact)
    elif widening.common_type([now, then]) == then:
        return widening.widened(column, field.name, now, then)
    else:
        value, is_same = F.lit(None).cast(then), F.lit(False)
    return F.when(column.isNotNull() & ~is_same, refusal(message)).otherwise(value)


def fitted(rows: DataFrame, table: T.StructType, output: str) -> DataFrame:
    """Give rows the columns of a table, in its order and types. Those that they lack are null."""
    lacking = [field for field in rows.schema if not has(table.names, field.name)]
    if lacking:
        raise InputError(
            f"The output {output} has other columns than these scores.\n"
            "Keep the same --id, --keep, --prefix and --run-date; or add what it lacks, with "
            f"ALTER TABLE ... ADD COLUMNS ({as_ddl(T.StructType(lacking))})."
        )
    fields = _by_name(rows.schema)
    columns = []
    for wanted in table:
        field = fields.get(folded(wanted.name))
        if field is not None:
            columns.append(_as_in_table(field, wanted, output).alias(wanted.name))
        elif wanted.nullable:
            columns.append(F.lit(None).cast(wanted.dataType).alias(wanted.name))
        else:
            raise InputError(
                f"The output {output} needs a value in column {shown(wanted.name)}, which these "
                "scores lack.\nAdd it with --keep, or let it be null."
            )
    return rows.select(*columns)


def _as_in_table(field: T.StructField, wanted: T.StructField, output: str) -> Column:
    """Give a column the type that it has in the output's table."""
    now, then = nullable(field.dataType), nullable(wanted.dataType)
    is_date_as_text = (field.name, now, then) == ("run_date", T.DateType(), T.StringType())
    if now == then or is_date_as_text:
        return named(field.name).cast(then)
    message = (
        f"Column {shown(field.name)} is {now.simpleString()} in this run and {then.simpleString()} "
        f"in {output}, which cannot hold its values.\nChange the table's type, or the feed's."
    )
    if field.name.endswith(("score", "probability")) and isinstance(now, T.DoubleType):
        raise InputError(message)  # before the scan, as no other type holds them all
    return _cast_or_refuse(field, then, message)
