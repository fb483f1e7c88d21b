"""Give the workers Hadoop's way to a store, and have one prove that it sees the same files.

So the lists here name what is harmless. A setting that nobody thought of has Spark write.
"""

import logging
import os
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession

from calibration.classic import jvm
from calibration.classic.disk import files_at
from calibration.classic.hadoop import HadoopFiles
from calibration.routes.shipping import ship_code
from calibration.storage import buckets as stores
from calibration.storage.buckets import Buckets, S3Bucket
from calibration.tables.read.source import NotDirectError

# The providers that take keys from the settings, the environment or the machine, as pyarrow can.
_PLAIN_PROVIDERS = re.compile(
    "Simple|Temporary|Anonymous|EnvironmentVariable|InstanceProfile|IAMInstance|Container|Default|WebIdentity"
)
_SHAPING = r"^(spark\.hadoop\.)?parquet\.|^spark\.sql\.(parquet\.|files\.maxRecords)|umask-mode$"
_HARMLESS = re.compile(
    r"parquet\.(read|filter)\.[\w.-]+"
    r"|spark\.sql\.parquet\.(\w*(Read|Reader|VectorizedReader)\b.*|filterPushdown.*|pushdown\..*"
    r"|compression\.codec|outputTimestampType|\w+RebaseModeInWrite|(merge|respect)\w+|fieldId\..*"
    r"|aggregatePushdown|recordLevelFilter\.enabled"
    r"|binaryAsString|int96\w+|inferTimestampNTZ\.enabled|columnarReader\w+|.*committer.*)"
    # How S3 is reached, and how quickly.
    r"|fs\.s3a\.(bucket\..*|(access|secret)\.key|session\.token|aws\.credentials\..*|impl.*"
    r"|endpoint.*|path\.style\.access|(connection|threads|retry|attempts|executor|paging|list"
    r"|multipart|fast|buffer|block|committer|vectored|readahead|experimental|prefetch|input|ssl"
    r"|max|directory|change|downgrade|user\.agent|audit|socket|multiobjectdelete|analytics)\b.*)"
)
_log = logging.getLogger("leafcal")


def buckets_for(session: SparkSession, path: str, size: int, *, is_asked_for: bool) -> Buckets:
    """What workers need to read this file and its neighbours. Raise if they cannot be trusted to.

    pyarrow has its own endpoints and keys for other stores, so those must be asked for.
    """
    if path.startswith(("file:", "/")):
        return {}
    files = files_at(path)
    bucket = _s3_bucket(files, path)
    if not bucket and files.scheme != "hdfs" and not is_asked_for:
        raise NotDirectError(
            f"pyarrow cannot be given Hadoop's way to {path}; "
            "to let it find its own, use --route direct"
        )
    buckets = {bucket.name: bucket} if bucket else {}
    expected = stores.proof(size, files.read_part(path, *stores.proof_range(size)))
    if (seen := _proof_from_a_worker(session, path, buckets)) != expected:
        cause = "it finds other content" if seen[:1].isdigit() else seen
        raise NotDirectError(f"a worker does not see the same {path} as Hadoop: {cause}")
    return buckets


def buckets_for_writing(session: SparkSession, folder: str, proven: Buckets) -> Buckets | None:
    """None where Spark must write. `proven` are the buckets that workers are known to reach."""
    if setting := _unknown_setting(session, folder):
        _log.info("Spark writes the files, as workers would not follow %s", setting)
        return None
    if folder.startswith("file:"):
        return {}
    files = files_at(folder)
    if not (bucket := _s3_bucket(files, folder)):
        return None
    if proven.get(bucket.name) == bucket:
        return proven
    probe, content = f"{folder}-probe", os.urandom(16)
    files.create(probe, content)
    try:
        return buckets_for(session, probe, len(content), is_asked_for=False)
    except NotDirectError:
        return None


def _s3_bucket(files: HadoopFiles, path: str) -> S3Bucket | None:
    if not files.class_name.endswith(".S3AFileSystem") or files.setting("fs.s3a.proxy.host"):
        return None
    providers = re.findall(r"[\w.$]+", files.setting("fs.s3a.aws.credentials.provider") or "Simple")
    if not all(map(_PLAIN_PROVIDERS.search, providers)):
        return None
    takes_keys = any(re.search("Simple|Temporary", provider) for provider in providers)
    access_key, secret_key, token = (
        files.secret(f"fs.s3a.{name}") if takes_keys else None
        for name in ("access.key", "secret.key", "session.token")
    )
    scheme, _, endpoint = (files.setting("fs.s3a.endpoint") or "").rpartition("://")
    is_plain_http = files.setting("fs.s3a.connection.ssl.enabled") == "false"
    is_elsewhere = endpoint not in ("", "s3.amazonaws.com")
    is_by_path = files.setting("fs.s3a.path.style.access") == "true" or re.match(
        r"[\d.]+(:|$)", endpoint
    )
    is_anonymous = "Anonymous" in providers[0]
    has_keys = bool(access_key and secret_key) and not is_anonymous
    return S3Bucket(
        name=path.split("/")[2],
        endpoint=endpoint.rstrip("/") if is_elsewhere else None,
        region=files.setting("fs.s3a.endpoint.region") or _region_of(endpoint),
        scheme=scheme or ("http" if is_plain_http else "https"),
        is_virtual_host=is_elsewhere and not is_by_path,
        is_anonymous=is_anonymous,
        access_key=access_key if has_keys else None,
        secret_key=secret_key if has_keys else None,
        session_token=token if has_keys else None,
    )


def _region_of(endpoint: str) -> str | None:
    named = re.search(r"\b[a-z]{2}(-[a-z]+)+-\d\b", endpoint)
    return named[0] if named else None


def _proof_from_a_worker(session: SparkSession, path: str, buckets: Buckets) -> str:
    """Or else what went wrong there."""
    ship_code(session)
    # In a broadcast the keys are in no query plan.
    shared = session.sparkContext.broadcast(buckets)

    def look(path: str) -> str:
        try:
            return stores.proof_of(path, shared.value)
        except (OSError, ValueError, pa.ArrowException) as error:
            return f"pyarrow says: {stores.told(error, shared.value)}"

    (seen,) = session.sparkContext.parallelize([path], 1).map(look).collect()
    return seen


def _unknown_setting(session: SparkSession, folder: str) -> str | None:
    """The first such setting that is not at Hadoop's default, and that workers would not follow."""
    defaults = jvm.java().org.apache.hadoop.conf.Configuration(False)
    defaults.addResource("core-default.xml")

    def changed(conf: Any, pattern: str) -> Iterator[str]:
        for key in conf.getValByRegex(pattern):
            if not _HARMLESS.fullmatch(key) and conf.get(key) != defaults.get(key):
                yield key

    found = [*changed(jvm.state_of(session).newHadoopConf(), _SHAPING)]
    if (files := files_at(folder)).class_name.endswith(".S3AFileSystem"):
        found += changed(files.settings, r"^fs\.s3a\.")
    return min(found, default=None)
