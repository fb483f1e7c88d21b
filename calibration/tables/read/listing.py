"""One look at every file of an input: where it lies, and whether a `--where` wants it.

Spark passes over a file that lies deeper than it expects, and says nothing. Here each file is
either read or refused by name.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import types as T

from calibration.checks import FailedCheck
from calibration.classic.disk import files_at
from calibration.classic.hadoop import Entry, HadoopFiles
from calibration.errors import InputError, listed
from calibration.spark.columns import named
from calibration.spark.settings import overriding
from calibration.storage import is_hidden
from calibration.tables.location import Location, files_of, format_of, literal
from calibration.tables.read import partitions
from calibration.tables.read.file_system.refusals import refuse_backups
from calibration.tables.read.file_system.completeness import InputFolders
from calibration.tables.read.partitions import PartitionColumn

# A cluster may be set to skip what it cannot read. Only the user's own options may ask for that.
STRICT = {"ignoreCorruptFiles": "false", "ignoreMissingFiles": "false"}
_FILTERS = ("pathGlobFilter", "modifiedBefore", "modifiedAfter")
_LISTING_TASKS = "spark.sql.sources.parallelPartitionDiscovery.parallelism"
_JOBS_MARKS = ("_temporary", "_SUCCESS")
_MARKS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_WAYS_OUT = {
    "Delta": "Name that folder, leave out input.format, and choose partitions with --where.",
    "Hudi": "Set input.format=hudi, and give Spark the Hudi package.",
    "Iceberg": "Name it in its catalog, as table:catalog.db.name.",
}


@dataclass(frozen=True)
class Listing:
    """`files` may hold rows that pass `where`. If none does, one stands in for the columns.

    `partial` is that check, where it fails. With `holds_scores`, leafcal has written the files.
    """

    session: SparkSession
    location: Location
    system: HadoopFiles
    files: Sequence[Entry]
    values: Mapping[str, Mapping[str, object]]  # of the partition columns, for each chosen file
    columns: Sequence[PartitionColumn]
    table_folder: str | None  # that holds the partitions
    row_filter: str | None
    places: Sequence[str]
    partial: FailedCheck | None
    holds_scores: bool
    visible_in_folder: Counter[str]

    def reader(self, **defaults: str) -> DataFrameReader:
        reader = self.session.read.options(**STRICT, **defaults).options(**self.location.options)
        return reader.option("basePath", self.table_folder) if self.table_folder else reader

    def load(
        self,
        reader: DataFrameReader,
        paths: Sequence[str],
        fields: Sequence[T.StructField],
        more: Sequence[Column] = (),
    ) -> DataFrame:
        """These fields of these files, and then the partition columns and any `more`."""
        in_path = [T.StructField(column.name_in_spark, T.StringType()) for column in self.columns]
        rows = self.open(reader.schema(T.StructType([*fields, *in_path])), paths)
        if not self.columns and not more:
            return rows
        stored = (named(field.name) for field in fields)
        return rows.select(*stored, *(column.value() for column in self.columns), *more)

    def head(self, path: str, most: int) -> bytes:
        """A text file's first bytes. Hadoop's own zstd needs a native library that Spark lacks."""
        if not path.endswith((".zst", ".zstd")):
            return self.system.read(path, most, decompress=True)
        packed = pa.BufferReader(self.system.read_part(path, 0, 8 * most + 2**18))
        return bytes(pa.CompressedInputStream(packed, "zstd").read(most))

    def open(self, reader: DataFrameReader, paths: Sequence[str]) -> DataFrame:
        """Name a folder in place of its files where that is the same: Spark checks each name."""
        folders = [path.rpartition("/")[0] for path in paths]
        wanted = Counter(folders)
        fewest = {
            folder if wanted[folder] == self.visible_in_folder[folder] else path
            for folder, path in zip(folders, paths, strict=True)
        }
        tasks = 4 * self.session.sparkContext.defaultParallelism  # and not one for each name
        with overriding(self.session, {_LISTING_TASKS: str(tasks)}):
            return reader.load(sorted(map(literal, fewest)))


class _Place(NamedTuple):
    """The partition folders above a file, and the folder above those."""

    table_folder: str | None = None
    keys: tuple[str, ...] = ()
    values: partitions.Values = ()


def list_files(session: SparkSession, location: Location, where: str | None) -> Listing:
    """The format comes from the names if it is not given."""
    system = files_at(location.path)
    pattern, roots, hidden = _roots(system, location.path)
    below = system.walk([root.path for root in roots if root.is_folder])
    visible = [entry for entry in below if not is_hidden(entry.name)]
    files = sorted((e for e in (*roots, *visible) if not e.is_folder), key=lambda file: file.path)
    hidden += [entry for entry in below if is_hidden(entry.name)]
    if not files:
        only = f", only {listed(entry.name for entry in hidden)}" if hidden else ""
        raise InputError(
            f"The input {location.path} holds no data files{only}.\n"
            "Check the feed that writes it, and whether it has finished."
        )
    if files[0].name.lower().endswith((".xls", ".xlsx", ".ods", ".zip")):
        raise InputError(f"{files[0].path} is a workbook or an archive.\nSave its table as CSV.")
    kind = location.format or format_of(location.path) or format_of(files[0].name) or "parquet"
    if kind in ("parquet", "orc"):
        refuse(system, roots, below)
    location = replace(location, path=pattern, format=kind)
    files = _that_options_allow(session, location, roots, files, below)

    places = _places(system, location, roots, files)
    first = places[files[0].folder]
    distinct = sorted({place.values for place in places.values()})
    infer_type = (
        session.conf.get("spark.sql.sources.partitionColumnTypeInference.enabled") == "true"
    )
    columns = [
        PartitionColumn.of(key, {values[n] for values in distinct}, infer_type=infer_type)
        for n, key in enumerate(first.keys)
    ]
    chosen, row_filter = partitions.choose(session, columns, distinct, where)
    wanted = [file for file in files if places[file.folder].values in chosen]
    is_one_file = roots == files and len(files) == 1
    if not is_one_file:
        refuse_backups(wanted)
    unwanted = places.keys() - {file.folder for file in wanted}
    unread = [entry for entry in hidden if entry.folder not in unwanted]
    # Files of no bytes are among the damaged ones that the user may have asked to skip.
    read = [file for file in wanted if file.size or not location.is_on("ignoreCorruptFiles")]
    folders = InputFolders(session, system, kind, read, unread, columns, where)
    return Listing(
        session=session,
        location=location,
        system=system,
        files=wanted or files[-1:],
        values={file.path: chosen[places[file.folder].values] for file in wanted},
        columns=columns,
        table_folder=first.table_folder,
        row_filter=row_filter,
        places=[root.path for root in roots],
        partial=folders.failed_check(),
        holds_scores=any(entry.name == "_LEAFCAL" for entry in hidden),
        visible_in_folder=Counter(entry.folder for entry in visible),
    )


def _roots(system: HadoopFiles, path: str) -> tuple[str, list[Entry], list[Entry]]:
    """Give a path as a pattern, the entries that it names, and the hidden ones among or by them.

    A name that exists is meant as it stands, though it may hold brackets.
    """
    if system.exists(path):
        return literal(path), system.matching(literal(path)), []
    matches = system.matching(path)
    roots = [entry for entry in matches if not is_hidden(entry.name)]
    if not roots:
        raise InputError(f"The input {path} does not exist.\nCheck the path.")
    hidden = {entry.path: entry for entry in matches if is_hidden(entry.name)}
    # A glob such as *.parquet does not match the folder of a job that is still writing there.
    folders = sorted({root.folder for root in roots if not root.is_folder})
    for entries in system.each(system.entries, folders):
        hidden |= {entry.path: entry for entry in entries if entry.name in _JOBS_MARKS}
    return path, roots, [*hidden.values()]


def _that_options_allow(
    session: SparkSession,
    location: Location,
    roots: list[Entry],
    files: list[Entry],
    below: list[Entry],
) -> list[Entry]:
    """Spark knows which files its own filters keep, and which a stream has committed."""
    is_a_streams = (
        any(entry.path == f"{roots[0].path}/_spark_metadata" for entry in below) and len(roots) == 1
    )
    if not is_a_streams and not location.option(*_FILTERS):
        return files
    reader = session.read.format("text").options(**location.options)
    kept = set(files_of(reader.option("recursiveFileLookup", not is_a_streams).load(location.path)))
    if allowed := [file for file in files if file.path in kept]:
        return allowed
    raise InputError(f"No file of {location.path} is left to read.\nCheck input.options.")


def _places(
    system: HadoopFiles, location: Location, roots: list[Entry], files: list[Entry]
) -> dict[str, _Place]:
    """For each folder that holds files. All must lie alike."""
    examples = {file.folder: file for file in reversed(files)}
    if location.is_on("recursiveFileLookup"):
        return dict.fromkeys(examples, _Place())
    tops = {root.path if root.is_folder else root.folder for root in roots}
    base_path = location.option("basePath")
    bases = {system.qualified(base_path).rstrip("/")} if base_path else tops
    places = {folder: _place(folder, bases) for folder in examples}

    def shape(place: _Place) -> tuple[str | None, list[str]]:
        return place.table_folder, [key.lower() for key in place.keys]

    # The odd one out is then a file beside the partitions, or in another folder among them.
    usual = min(
        places.values(), key=lambda place: (-len(place.keys), len(place.table_folder or ""))
    )
    for folder, place in places.items():
        if shape(place) != shape(usual) or not (place.keys or folder in tops):
            among = f"among the partitions by {', '.join(usual.keys)}" if usual.keys else "directly"
            raise InputError(
                f"{examples[folder].path} does not lie {among} in "
                f"{usual.table_folder or location.path}, so Spark would pass over it.\n"
                "Move it, name the files with a glob, or read every folder, "
                "with no partition columns, by input.options.recursiveFileLookup=true."
            )
    return places


def _place(folder: str, bases: set[str]) -> _Place:
    """As Spark finds them: the lowest run of folders named `key=value` that lies below a base."""
    pairs: list[tuple[str, str]] = []
    while folder not in bases and "/" in folder:
        above, _, name = folder.rpartition("/")
        if pair := re.fullmatch("([^=]+)=(.*)", name, re.DOTALL):
            pairs.insert(0, (pair[1], pair[2]))
        elif pairs:
            break
        folder = above
    return _Place(folder, *zip(*pairs, strict=True)) if pairs else _Place()


def refuse(system: HadoopFiles, roots: Sequence[Entry], below: Sequence[Entry]) -> None:
    """Refuse an input that holds a Delta, Iceberg or Hudi table, or that is part of one."""
    for folder, kind in _tables(system, roots, below):
        raise InputError(
            f"{folder} is a table in the {kind} format: read as plain files, it would show rows "
            f"that were deleted or replaced.\n{_WAYS_OUT[kind]}"
        )


def _tables(
    system: HadoopFiles, roots: Sequence[Entry], below: Sequence[Entry]
) -> Iterator[tuple[str, str]]:
    for entry in below:
        if entry.name in _MARKS:
            yield entry.folder, _MARKS[entry.name]
        elif entry.folder.endswith("/metadata") and _is_icebergs(entry):
            yield entry.folder.removesuffix("/metadata"), "Iceberg"
    # A glob may match thousands of folders, which seldom lie in different tables.
    for path in {roots[0].path, roots[-1].path}:
        folder, _, name = path.rpartition("/")
        while "/" in folder.replace("://", ""):
            with suppress(OSError):  # a user may well not be allowed to look above the input
                for mark, kind in _MARKS.items():
                    if system.exists(f"{folder}/{mark}"):
                        yield folder, kind
                if name == "data" and any(map(_is_icebergs, system.entries(f"{folder}/metadata"))):
                    yield folder, "Iceberg"
            folder, _, name = folder.rpartition("/")


def _is_icebergs(entry: Entry) -> bool:
    return entry.name.endswith((".metadata.json", ".metadata.json.gz"))
