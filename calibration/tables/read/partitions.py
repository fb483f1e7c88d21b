"""The columns that folders such as `day=2024-01-31` give their files, and which pass a `--where`.

Spark's own guess at their types turns 01234 into 1234 and 1D into 1.0, and it decodes a name's
accents byte by byte. So Spark is asked for the text, and a type is chosen only if it loses nothing.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self
from urllib.parse import unquote

from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from calibration.classic import jvm
from calibration.names import has
from calibration.spark.columns import named
from calibration.spark.compat import to_arrow

Values = tuple[str, ...]  # as they stand in a path, one for each column
NULL = "__HIVE_DEFAULT_PARTITION__"
_NUMBER = "__leafcal_partition"


@dataclass(frozen=True)
class PartitionColumn:
    """`misread` maps what Spark makes of a folder's name to what was written."""

    name: str
    name_in_spark: str
    kind: T.DataType
    misread: dict[str, str]

    @classmethod
    def of(cls, key: str, values: Iterable[str], *, infer_type: bool) -> Self:
        texts = {_as_spark_reads(value): _as_written(value) for value in values if value != NULL}
        kind = _lossless_type(list(texts.values())) if infer_type and texts else T.StringType()
        misread = {read: written for read, written in texts.items() if read != written}
        return cls(_as_written(key), _as_spark_reads(key), kind, misread)

    def value(self) -> Column:
        """The column, from Spark's text for it."""
        text = named(self.name_in_spark)
        if self.misread:
            corrections = F.from_json(F.lit(json.dumps(self.misread)), "map<string,string>")
            text = F.coalesce(F.try_element_at(corrections, text), text)
        return text.cast(self.kind).alias(self.name)


def choose(
    session: SparkSession,
    columns: Sequence[PartitionColumn],
    partitions: Sequence[Values],
    where: str | None,
) -> tuple[dict[Values, dict[str, object]], str | None]:
    """The partitions that `where` may want, with their values; and `where` if it says more."""
    if not columns:
        return {(): {}}, where
    texts = [[None if value == NULL else _as_written(value) for value in row] for row in partitions]
    listed = F.from_json(F.lit(json.dumps(texts)), "array<array<string>>")
    table = session.range(1, numPartitions=1).select(F.posexplode(listed).alias(_NUMBER, "texts"))
    typed = (
        _cast(f"texts[{n}]", column.kind).alias(column.name) for n, column in enumerate(columns)
    )
    table, is_settled = filtered(table.select(_NUMBER, *typed), where)
    chosen = {partitions[row.pop(_NUMBER)]: row for row in to_arrow(table).to_pylist()}
    return chosen, None if is_settled else where


def _cast(text: str, kind: T.DataType) -> Column:
    """Give null for a value of another type, as a partition that is being written may have."""
    return F.expr(f"try_cast({text} AS {kind.simpleString()})")


def filtered(partitions: DataFrame, where: str | None) -> tuple[DataFrame, bool]:
    """Apply the parts of a condition that these columns can answer, and say if that was all."""
    is_settled = True
    for condition in _conjuncts(partitions.sparkSession, where) if where else ():
        try:
            fewer = partitions.where(condition) if _reads_only(partitions, condition) else None
        except AnalysisException:
            fewer = None
        if fewer is not None and jvm.plan_of(fewer).deterministic():
            partitions = fewer
        else:
            is_settled = False
    return partitions, is_settled


def _parser(session: SparkSession) -> Any:
    return jvm.state_of(session).sqlParser().parseExpression


def _reads_only(partitions: DataFrame, condition: str) -> bool:
    """Spark would take a data column named `id` or `user` for something else that it knows."""
    try:
        leaves = _parser(partitions.sparkSession)(condition).collectLeaves()
    except ParseException:
        return False
    known = [*partitions.columns, "current_date", "current_timestamp"]
    for leaf in map(leaves.apply, range(leaves.size())):
        kind = leaf.nodeName()
        is_known_name = kind == "UnresolvedAttribute" and has(known, leaf.name().strip("`"))
        if not is_known_name and kind not in ("Literal", "UnresolvedFunction"):
            return False
    return True


def _conjuncts(session: SparkSession, where: str) -> list[str]:
    """The conditions that AND joins. Spark's parser decides which of those words really do."""
    parse = _parser(session)
    parts: list[str] = []
    unfinished = ""
    for piece in re.split(r"(?i)(?=\band\b)", where):
        unfinished += piece if unfinished or not parts else piece[len("and") :]
        try:
            parse(unfinished)
        except ParseException:
            continue
        parts.append(unfinished)
        unfinished = ""
    if unfinished or len(parts) < 2:
        return [where]
    rejoined = " AND ".join(f"({part}\n)" for part in parts)
    return parts if parse(rejoined).equals(parse(where)) else [where]


def _as_spark_reads(text: str) -> str:
    return unquote(text, encoding="latin-1")


def _as_written(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return _as_spark_reads(text)


def _lossless_type(texts: list[str]) -> T.DataType:
    """
    >>> [_lossless_type([text]).simpleString() for text in ("7", "07", "1.5", "1.50", "2024-01-31")]
    ['int', 'string', 'double', 'string', 'date']
    """

    def all_are(pattern: str, parse: Callable[[str], object] = bool) -> bool:
        try:
            return all(re.fullmatch(pattern, text, re.ASCII) and parse(text) for text in texts)
        except ValueError:
            return False

    if all_are(r"0|-?[1-9]\d{0,37}"):
        bits = max(int(text).bit_length() for text in texts)
        if bits < 64:
            return T.IntegerType() if bits < 32 else T.LongType()
        return T.DecimalType(max(len(text.lstrip("-")) for text in texts))
    are_distinct_numbers = len({text.removesuffix(".0") for text in texts}) == len(texts)
    if are_distinct_numbers and all_are(
        r"-?\d+(\.\d+)?", lambda text: repr(float(text)) in (text, f"{text}.0")
    ):
        return T.DoubleType()
    if all_are(r"\d{4}-\d\d-\d\d", datetime.fromisoformat):
        return T.DateType()
    if all_are(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d)?)?", datetime.fromisoformat):
        return T.TimestampType()
    return T.StringType()
