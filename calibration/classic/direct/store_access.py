"""Give the workers Hadoop's way to a store, and have one prove that it sees the same files.

Workers write only under settings that are known to be harmless. Any other has Spark write.
"""

import logging
import os
import re

import pyarrow as pa
from pyspark.sql import SparkSession

from calibration.classic import jvm
from calibration.classic.direct.buckets import Buckets, S3Bucket, locate, redacted
from calibration.classic.direct.parquet_files import NotDirectError
from calibration.classic.hadoop import HadoopFiles
from calibration.classic.jvm import JavaObject
from calibration.classic.shipping import share

_COMPARED_BYTES = 2**12
# The providers that take keys from the settings, the environment or the machine, as pyarrow can.
_PLAIN_PROVIDERS = re.compile(
    "Simple|Temporary|Anonymous|EnvironmentVariable|InstanceProfile|IAMInstance|Container|Default"
    "|WebIdentity"
)
# The settings that may shape the files that Spark writes.
_SHAPING = r"^(spark\.hadoop\.)?parquet\.|^spark\.sql\.(parquet\.|files\.maxRecords)|umask-mode$"
# How the names of the harmless ones go on, after each prefix. They concern reading, committing,
# what workers follow too, or how S3 is reached and how quickly.
_HARMLESS = {
    "parquet.": "read. filter.",
    "spark.sql.parquet.": (
        "aggregatePushdown binaryAsString columnarReader compression.codec datetimeRebase "
        "enableNested enableVectorized fieldId. filterPushdown fs.optimized.committer "
        "inferTimestamp int96 mergeSchema output.committer outputTimestampType pushdown. "
        "recordLevelFilter respectSummary"
    ),
    "fs.s3a.": (
        "access.key analytics attempts audit aws.credentials. block bucket. buffer change "
        "committer connection directory downgrade endpoint executor experimental fast impl input "
        "list max multiobjectdelete multipart paging path.style prefetch readahead retry "
        "secret.key session.token socket ssl threads user.agent vectored"
    ),
}
_HARMLESS_STARTS = tuple(
    prefix + word for prefix, words in _HARMLESS.items() for word in words.split()
)
_log = logging.getLogger("leafcal")


def buckets_for_reading(
    session: SparkSession, path: str, size: int, *, is_asked_for: bool
) -> Buckets:
    """Give the S3 settings with which workers can read a file, or raise `NotDirectError`.

    For a remote file, one Spark task proves that a worker sees the same bytes as Hadoop. On stores
    other than S3 and HDFS, pyarrow must use its own endpoints and keys, which needs `is_asked_for`.
    """
    if path.startswith(("file:", "/")):
        return {}
    files = HadoopFiles(path)
    bucket = _s3_bucket(files, path)
    if not (bucket or path.startswith("hdfs:") or is_asked_for):
        raise NotDirectError(
            f"pyarrow cannot be given Hadoop's way to {path}; "
            "to let it find its own, use --route direct"
        )
    buckets = {bucket.name: bucket} if bucket else {}
    count = min(size, _COMPARED_BYTES)
    fault = _compare_in_a_worker(
        session, buckets, path, size, files.read_part(path, size - count, count)
    )
    if fault:
        raise NotDirectError(f"a worker does not see the same {path} as Hadoop: {fault}")
    return buckets


def _compare_in_a_worker(
    session: SparkSession, buckets: Buckets, path: str, size: int, ending: bytes
) -> str | None:
    """Have a worker check a file's size and its last bytes. Say what went wrong, if anything."""
    shared = share(session, buckets)

    def compare(path: str) -> str | None:
        try:
            inner_path, system = locate(path, shared.value)
            with system.open_input_file(inner_path) as file:
                if file.size() == size and file.read_at(len(ending), size - len(ending)) == ending:
                    return None
        except (OSError, ValueError, pa.ArrowException) as error:
            return f"pyarrow says: {redacted(error, shared.value)}"
        return "it finds other content"

    return session.sparkContext.parallelize([path], 1).map(compare).collect()[0]


def buckets_for_writing(session: SparkSession, folder: str, proven: Buckets) -> Buckets | None:
    """Give what workers need to write in a folder, or None if Spark must write there.

    `proven` are the buckets that workers are known to reach. Another is tried with a small file.
    """
    files = HadoopFiles(folder)
    unknown = _unknown_settings(jvm.state_of(session).newHadoopConf(), _SHAPING)
    if _is_s3a(files):
        unknown += _unknown_settings(files.java.getConf(), r"^fs\.s3a\.")
    if unknown:
        _log.info("Spark writes the files, as workers would not follow %s", min(unknown))
        return None
    if folder.startswith("file:"):
        return {}
    bucket = _s3_bucket(files, folder)
    if bucket is None:
        return None
    if proven.get(bucket.name) == bucket:
        return proven
    probe, content = f"{folder}-probe", os.urandom(16)
    files.create(probe, content)
    buckets = {bucket.name: bucket}
    fault = _compare_in_a_worker(session, buckets, probe, len(content), content)
    return None if fault else buckets


def _unknown_settings(conf: JavaObject, pattern: str) -> list[str]:
    """Name the settings that match a pattern, and are neither harmless nor at Hadoop's default."""
    defaults = jvm.java().org.apache.hadoop.conf.Configuration(False)
    defaults.addResource("core-default.xml")
    return [
        key
        for key in conf.getValByRegex(pattern)
        if not key.startswith(_HARMLESS_STARTS) and conf.get(key) != defaults.get(key)
    ]


def _is_s3a(files: HadoopFiles) -> bool:
    """Whether Hadoop reaches these files through its S3A connector."""
    return files.java.getClass().getName().endswith(".S3AFileSystem")


def _s3_bucket(files: HadoopFiles, path: str) -> S3Bucket | None:
    """Translate Hadoop's S3A settings for a path's bucket into pyarrow's.

    Give None if the path is not on S3, or Hadoop uses a proxy or credentials that pyarrow cannot.
    """
    conf = files.java.getConf()  # in which a bucket's own settings have won

    def setting(name: str) -> str:
        return conf.getTrimmed(f"fs.s3a.{name}") or ""

    def secret(name: str) -> str | None:  # which may lie in a credential store
        return "".join(conf.getPassword(f"fs.s3a.{name}") or ()).strip() or None

    if not _is_s3a(files) or setting("proxy.host"):
        return None
    providers = re.findall(r"[\w.$]+", setting("aws.credentials.provider")) or ["Simple"]
    if not all(map(_PLAIN_PROVIDERS.search, providers)):
        return None
    is_anonymous = "Anonymous" in providers[0]
    takes_keys = re.search("Simple|Temporary", " ".join(providers)) and not is_anonymous
    keys: list[str | None] = [None, None, None]
    if takes_keys and secret("access.key") and secret("secret.key"):
        keys = [secret("access.key"), secret("secret.key"), secret("session.token")]
    scheme, _, endpoint = setting("endpoint").rpartition("://")
    default_scheme = "http" if setting("connection.ssl.enabled") == "false" else "https"
    is_amazons = endpoint in ("", "s3.amazonaws.com")
    is_by_path = setting("path.style.access") == "true" or re.match(r"[\d.]+(:|$)", endpoint)
    return S3Bucket(
        name=path.split("/")[2],
        endpoint=None if is_amazons else endpoint.rstrip("/"),
        region=setting("endpoint.region") or _region_in(endpoint),
        scheme=scheme or default_scheme,
        is_virtual_host=not (is_amazons or is_by_path),
        is_anonymous=is_anonymous,
        access_key=keys[0],
        secret_key=keys[1],
        session_token=keys[2],
    )


def _region_in(endpoint: str) -> str | None:
    """Find the region that an endpoint's name holds.

    >>> _region_in("s3.eu-west-1.amazonaws.com")
    'eu-west-1'
    """
    region = re.search(r"\b[a-z]{2}(-[a-z]+)+-\d\b", endpoint)
    return region[0] if region else None
