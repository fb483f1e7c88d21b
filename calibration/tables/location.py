"""Where a table is, in which format, and what a job expects of it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from pyspark.sql import DataFrame

from calibration.features import Feature
from calibration.names import has
from calibration.storage.buckets import plain_path

_ENDING = re.compile(r"\.(\w+?)(\.(gz|bz2|zst|zstd|lz4|snappy|deflate))?/*$", re.IGNORECASE)
_CSV = {
    "header": "true",
    "escape": '"',
    "ignoreLeadingWhiteSpace": "false",
    "ignoreTrailingWhiteSpace": "false",
}


def table_name(location: str) -> str | None:
    return location.removeprefix("table:") if location.startswith("table:") else None


def files_of(frame: DataFrame) -> list[str]:
    """The files that Spark reads for a frame, as plain paths with their scheme."""
    return sorted(map(plain_path, frame.inputFiles()))


def literal(path: str) -> str:
    """A path that Spark will not read as a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


@dataclass(frozen=True)
class Location:
    """A path, URI, glob or `table:db.name`, and how to read or write it."""

    path: str
    format: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    skip_rows: int | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()
    exact_text: bool = False

    def option(self, *aliases: str) -> str | None:
        """One of Spark's options, whose names know no letter case."""
        given = {name.lower(): value for name, value in self.options.items()}
        return next((given[name.lower()] for name in aliases if name.lower() in given), None)

    def is_on(self, option: str) -> bool:
        return (self.option(option) or "").lower() == "true"


@dataclass(frozen=True)
class ExpectedColumns:
    """What a command will ask of a table. A CSV file is read in this light.

    `names` find the header row. `verbatim` columns are ids or categories: 1.10 is not 1.1 there.
    With `reads_all`, columns that are not named matter too. With `keeps_spaces`, a model knows
    categories by their exact text, and some have spaces round them.

    `kept` columns are written out again, and so with `keeps_all` is each that is not named. A file
    may lack a column of `may_lack`, which the job then judges itself.
    """

    names: tuple[str, ...] = ()
    verbatim: tuple[str, ...] = ()
    reads_all: bool = False
    keeps_spaces: bool = False
    kept: tuple[str, ...] = ()
    keeps_all: bool = False
    may_lack: tuple[str, ...] = ()

    def needs(self, name: str) -> bool:
        return self.reads_all or self.keeps_all or has(self.names, name)

    def only_keeps(self, name: str) -> bool:
        """Whether a column is written out again, and nothing is computed from it."""
        return has(self.kept, name) or (self.keeps_all and not has(self.names, name))

    @classmethod
    def of(
        cls,
        features: Sequence[Feature],
        texts: Sequence[str],
        others: Sequence[str],
        *,
        reads_all: bool = False,
    ) -> Self:
        """`texts` are ids, keys and segments. A model's number stays a number."""
        categories = [feature.name for feature in features if feature.kind == "category"]
        parsed = [feature.name for feature in features if feature.kind != "category"]
        verbatim = tuple(name for name in (*texts, *categories) if not has(parsed, name))
        exact = (text for feature in features if feature.hashed for text in feature.categories)
        keeps_spaces = any(text != text.strip() for text in exact)
        return cls((*others, *verbatim, *parsed), verbatim, reads_all, keeps_spaces)

    @classmethod
    def for_scores(
        cls, features: Sequence[Feature], ids: Sequence[str], keep: Sequence[str], *texts: str
    ) -> Self:
        """Give what scoring expects. With no ids and nothing to `keep`, it keeps every column."""
        read = [feature.name for feature in features]
        kept = tuple(name for name in keep if not has(read, name))
        expected = cls.of(features, [*ids, *texts], keep)
        return replace(expected, kept=kept, keeps_all=not ids and not keep)


@dataclass(frozen=True)
class FileFormat:
    """`write_options` make Spark write files that read back unchanged."""

    name_in_spark: str
    other_names: tuple[str, ...] = ()
    write_options: Mapping[str, str] = field(default_factory=dict)
    stores_types: bool = False


FORMATS = {
    "parquet": FileFormat("parquet", stores_types=True),
    "orc": FileFormat("orc", stores_types=True),
    "json": FileFormat("json", ("jsonl", "ndjson"), {"ignoreNullFields": "false"}),
    "csv": FileFormat("csv", (), _CSV),
    "tsv": FileFormat("csv", (), _CSV | {"sep": "\t"}),
}


def usual_name(name: str) -> str:
    known = (usual for usual, form in FORMATS.items() if name.lower() in form.other_names)
    return next(known, name.lower())


def format_of(path: str) -> str | None:
    """The format that a name's ending gives. Parquet is the default, and is not looked for.

    >>> [format_of(name) for name in ("a.csv.gz", "a.JSONL", "s3a://b/a.tsv/", "a")]
    ['csv', 'json', 'tsv', None]
    """
    ending = _ENDING.search(path)
    name = usual_name(ending[1]) if ending else None
    return name if name in FORMATS and name != "parquet" else None
