"""The formats of files that leafcal reads and writes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

_ENDING = re.compile(r"\.(\w+?)(\.(gz|bz2|zst|zstd|lz4|snappy|deflate))?/*$", re.IGNORECASE)
_CSV = {
    "header": "true",
    "escape": '"',
    "ignoreLeadingWhiteSpace": "false",
    "ignoreTrailingWhiteSpace": "false",
}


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
